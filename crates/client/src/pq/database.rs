//! A connection string, and what the connections that are made from it share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::address::Address;
use super::backend::{AbandonedBackends, ServerBackend};
use super::connection::Connection;
use super::open::connect_timeout;
use super::watchdog::SharedTimeout;
use crate::control::Control;
use crate::error::Result;
use crate::mutex::lock;

const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Each of its connections has a watchdog, which reports long waits and detects a dead network.
pub struct Database {
    dbname: Option<String>,
    /// What messages call the server, such as "the source".
    name: &'static str,
    receive_timeout: SharedTimeout,
    must_be_writable: bool,
    pinned: Arc<Mutex<Option<Address>>>,
    abandoned: AbandonedBackends,
    control: Control,
}

impl Database {
    /// `dbname` may be a whole connection string. A connection counts as lost after
    /// `receive_timeout` of silence.
    pub fn new(
        dbname: Option<String>,
        name: &'static str,
        receive_timeout: Option<Duration>,
        control: &Control,
    ) -> Self {
        Self {
            dbname,
            name,
            receive_timeout: SharedTimeout::new(receive_timeout),
            must_be_writable: false,
            pinned: Arc::default(),
            abandoned: AbandonedBackends::default(),
            control: control.clone(),
        }
    }

    /// Makes `target_session_attrs=read-write` the default, so that libpq skips standbys.
    pub fn writable(self) -> Self {
        Self { must_be_writable: true, ..self }
    }

    /// The same server, wherever this one is pinned, for work that nobody waits for.
    pub(crate) fn silent(&self) -> Self {
        let own = Self::new(self.dbname.clone(), self.name, None, &Control::silent());
        Self { receive_timeout: self.receive_timeout.clone(), pinned: self.pinned.clone(), ..own }
    }

    pub(crate) fn pinned(&self) -> Option<Address> {
        lock(&self.pinned).clone()
    }

    /// Also applies to the connections that are open.
    pub fn set_receive_timeout(&self, timeout: Option<Duration>) {
        self.receive_timeout.set(timeout);
    }

    /// Sends later connections to this host only. With `None`, libpq chooses again.
    pub(crate) fn pin(&self, address: Option<Address>) {
        *lock(&self.pinned) = address;
    }

    pub fn connect(&self) -> Result<Connection> {
        self.open(false)
    }

    /// Connects to a walsender, without the server's timeouts. It also runs SQL, but only in the
    /// simple query protocol, and so without parameters.
    pub(crate) fn connect_for_replication(&self) -> Result<Connection> {
        let mut connection = self.open(true)?;
        connection.switch_off_timeouts().map(|()| connection)
    }

    fn open(&self, replication: bool) -> Result<Connection> {
        let address = self.pinned().unwrap_or_default();
        let timeout = match std::env::var_os("PGCONNECT_TIMEOUT") {
            Some(_) => String::new(),
            None => connect_timeout(self.receive_timeout.get().min(MAX_CONNECT_TIMEOUT)),
        };
        let defaults = [
            ("connect_timeout", &*timeout),
            // A reader always has a status update in flight, so TCP's keepalives never start.
            ("tcp_user_timeout", if replication { "120000" } else { "" }),
            ("target_session_attrs", if self.must_be_writable { "read-write" } else { "" }),
        ];
        let fixed = [("replication", if replication { "database" } else { "false" })];
        let (dbname, control) = (self.dbname.as_deref(), &self.control);
        let wait = control.wait(format!("a connection to {}", self.name));
        let mut connection = Connection::open(&defaults, dbname, &address, &fixed, control)?;
        drop(wait);
        let watchdog = connection.watch(Some(self.name), self.receive_timeout.clone())?;
        let backend = ServerBackend::of(&mut connection, dbname, &self.abandoned)?;
        watchdog.set_backend(Arc::new(backend));
        self.abandoned.terminate(&mut connection)?;
        Ok(connection)
    }
}
