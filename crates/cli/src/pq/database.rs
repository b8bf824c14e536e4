//! A connection string, and what the connections that are made from it share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Connection;
use super::session::{Abandoned, Probe};
use super::watchdog::Timeout;
use crate::error::Result;
use crate::wait::{Wait, lock};

const LONGEST_CONNECT: Duration = Duration::from_secs(30);

/// The flag that every command has.
#[derive(clap::Args, Clone, Default)]
pub struct Database {
    /// Database name or libpq connection string; the PG* variables apply
    #[arg(short = 'd', long, value_name = "DSN")]
    pub dbname: Option<String>,

    /// What messages call the server. Without it, connections have no watchdog.
    #[arg(skip)]
    name: Option<&'static str>,
    #[arg(skip)]
    receive_timeout: Timeout,
    #[arg(skip)]
    must_be_writable: bool,
    /// Shared with the clones.
    #[arg(skip)]
    pinned: Arc<Mutex<Option<Address>>>,
    #[arg(skip)]
    abandoned: Abandoned,
}

/// One of the servers that a connection string may name. An empty part is left to the string.
#[derive(Clone, Default)]
pub struct Address {
    pub(super) host: String,
    pub(super) hostaddr: String,
    pub(super) port: String,
}

impl Database {
    /// Its connections say what they wait for, and count as lost after this much silence.
    pub fn watched(dbname: Option<String>, name: &'static str, timeout: Option<Duration>) -> Self {
        Self { dbname, name: Some(name), receive_timeout: Timeout::new(timeout), ..Self::default() }
    }

    /// For a command that has no `--receive-timeout`.
    pub fn watched_by_default(&self) -> Self {
        Self::watched(self.dbname.clone(), "the server", Some(Duration::from_secs(60)))
    }

    /// Among several hosts, this passes over the standbys unless the string says otherwise.
    pub fn writable(self) -> Self {
        Self { must_be_writable: true, ..self }
    }

    /// For the connections that are open too.
    pub fn set_receive_timeout(&self, timeout: Option<Duration>) {
        self.receive_timeout.set(timeout);
    }

    /// From now on, connections go to this server alone; with `None`, wherever the string leads.
    pub fn pin(&self, address: Option<Address>) {
        *lock(&self.pinned) = address;
    }

    pub fn connect(&self) -> Result<Connection> {
        self.open(false)
    }

    /// Such a connection also runs SQL, but not with parameters.
    pub fn connect_for_replication(&self) -> Result<Connection> {
        self.open(true)
    }

    fn open(&self, replication: bool) -> Result<Connection> {
        let address = lock(&self.pinned).clone().unwrap_or_default();
        let patience = self.receive_timeout.get().min(LONGEST_CONNECT);
        let has_own_timeout = std::env::var_os("PGCONNECT_TIMEOUT").is_some();
        let patience = if has_own_timeout { String::new() } else { seconds(patience) };
        let defaults = [
            ("connect_timeout", &*patience),
            // A reader always has a status in flight, which keeps TCP's keepalives from starting.
            ("tcp_user_timeout", if replication { "120000" } else { "" }),
            ("target_session_attrs", if self.must_be_writable { "read-write" } else { "" }),
        ];
        let fixed = [("replication", if replication { "database" } else { "false" })];
        let wait = Wait::begin(format!("a connection to {}", self.name.unwrap_or("the server")));
        let mut connection = Connection::open(&defaults, self.dbname.as_deref(), &address, &fixed)?;
        drop(wait);
        if let Some(name) = self.name {
            let watchdog = connection.watch(Some(name), self.receive_timeout.clone())?;
            let probe = Probe::new(&mut connection, self.dbname.clone())?;
            watchdog.ask_through(probe, self.abandoned.clone());
            self.abandoned.terminate(&mut connection)?;
        }
        Ok(connection)
    }
}

impl Address {
    /// `reached` has all its parts, as libpq reports them.
    pub(super) fn is_same_as(&self, reached: &Self) -> bool {
        let agrees = |given: &str, actual: &str| given.is_empty() || given == actual;
        agrees(&self.host, &reached.host)
            && agrees(&self.hostaddr, &reached.hostaddr)
            && self.port == reached.port
    }

    /// Each server of libpq's lists. One port serves all hosts.
    pub(super) fn each_of(lists: &Self) -> Vec<Self> {
        const DEFAULT_PORT: &str = "5432";
        let count = lists.host.split(',').count().max(lists.hostaddr.split(',').count());
        let item = |list: &str, place| list.split(',').nth(place).unwrap_or_default().to_owned();
        let address = |place| {
            let port = item(&lists.port, if lists.port.contains(',') { place } else { 0 });
            Self {
                host: item(&lists.host, place),
                hostaddr: item(&lists.hostaddr, place),
                port: if port.is_empty() { DEFAULT_PORT.into() } else { port },
            }
        };
        (0..count).map(address).collect()
    }
}

/// As `connect_timeout` takes it, where 0 would mean no limit.
pub(super) fn seconds(time: Duration) -> String {
    time.as_secs().max(2).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(host: &str, port: &str) -> Vec<String> {
        let lists = Address { host: host.into(), hostaddr: String::new(), port: port.into() };
        Address::each_of(&lists).iter().map(|each| format!("{}:{}", each.host, each.port)).collect()
    }

    #[test]
    fn ports_are_matched_to_hosts_as_libpq_matches_them() {
        assert_eq!(servers("a,b", "1"), ["a:1", "b:1"]);
        assert_eq!(servers("a,b,c", "1,,3"), ["a:1", "b:5432", "c:3"]);
    }
}
