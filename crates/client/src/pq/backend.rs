//! The server process behind a connection, as a second connection sees it in `pg_stat_activity`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::address::Address;
use super::connection::Connection;
use super::failure::{is_unreachable, unless_refused};
use super::open::connect_timeout;
use super::quote::literal;
use super::watchdog::{Activity, Backend, BackendState, Probe, SharedTimeout};
use crate::control::Control;
use crate::error::Result;
use crate::mutex::lock;

/// `pg_stat_activity` shows details only for backends of the current role, and they are listed
/// under the role that logged in. So undo any `SET ROLE`.
const AS_LOGIN_ROLE: &str = "SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL client_min_messages = error;";

/// The wait event of the backend `waiter`, the lock that it wants, who blocks it, and whether
/// replay is paused.
const ACTIVITY: &str = "
    SELECT waiter.wait_event_type, waiter.wait_event,
           CASE locktype WHEN 'relation' THEN 'a lock on ' || relation::regclass
                         WHEN 'transactionid' THEN 'the end of transaction ' || transactionid
                         ELSE 'a lock (' || locktype || ')' END,
           (SELECT string_agg(CASE
                WHEN blocker.pid = 0 THEN coalesce(
                    (SELECT 'prepared transaction ' || quote_literal(gid)
                     FROM pg_prepared_xacts WHERE transaction = transactionid),
                    'a prepared transaction')
                ELSE format('process %s (%s)', blocker.pid, concat_ws(', ',
                    'user ' || usename, 'application ' || nullif(application_name, ''), state))
                END, ' and ')
            FROM (SELECT DISTINCT unnest(pg_blocking_pids(waiter.pid)) AS pid LIMIT 5) AS blocker
            LEFT JOIN pg_stat_activity USING (pid)),
           CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END
    FROM pg_stat_activity AS waiter
    LEFT JOIN pg_locks ON pg_locks.pid = waiter.pid AND NOT granted";

/// The start time is part of it because process ids are reused.
#[derive(Clone)]
struct BackendId {
    pid: u32,
    started: String,
}

impl BackendId {
    fn condition(&self, table: &str) -> String {
        format!(
            "{table}.pid = {} AND extract(epoch FROM {table}.backend_start) = {}",
            self.pid,
            literal(&self.started)
        )
    }
}

#[derive(Clone)]
pub struct ServerBackend {
    dbname: Option<String>,
    address: Address,
    /// `None` if the role may not read `pg_stat_activity`.
    id: Option<BackendId>,
    abandoned: AbandonedBackends,
    control: Control,
}

impl Backend for ServerBackend {
    fn probe(&self) -> Probe {
        let (backend, mut kept) = (self.clone(), None);
        Box::new(move |timeout| backend.ask(&mut kept, timeout))
    }

    fn disconnect(&self, was_lost: bool) {
        if let Some(id) = self.id.clone() {
            lock(&self.abandoned.0).push(Abandoned { id, dropped: Instant::now(), was_lost });
        }
    }
}

impl ServerBackend {
    pub fn of(
        connection: &mut Connection,
        dbname: Option<&str>,
        abandoned: &AbandonedBackends,
    ) -> Result<Self> {
        let own = unless_refused(connection.execute(&format!(
            "{AS_LOGIN_ROLE} SELECT pid, extract(epoch FROM backend_start)
             FROM pg_stat_activity WHERE pid = pg_backend_pid()"
        )))?;
        let id = own.and_then(|rows| {
            let row = rows.one().ok()?;
            Some(BackendId { pid: row.parse(0).ok()?, started: row.parse(1).ok()? })
        });
        Ok(Self {
            dbname: dbname.map(String::from),
            address: connection.address(),
            id,
            abandoned: abandoned.clone(),
            control: connection.control().clone(),
        })
    }

    /// `kept` holds the second connection from one call to the next.
    fn ask(&self, kept: &mut Option<Connection>, timeout: Duration) -> Activity {
        self.try_to_ask(kept, timeout).unwrap_or_else(|error| Activity {
            state: if is_unreachable(&error) {
                BackendState::Unreachable
            } else {
                BackendState::Unknown
            },
            description: format!("a second connection could not learn why: {}", error.first_line()),
        })
    }

    fn try_to_ask(&self, kept: &mut Option<Connection>, timeout: Duration) -> Result<Activity> {
        let mut connection = kept.take().map_or_else(|| self.connect(timeout), Ok)?;
        let Some(id) = &self.id else {
            let description = "the role may not read pg_stat_activity to learn why".into();
            return Ok(Activity { state: BackendState::Unknown, description });
        };
        let query = format!("{AS_LOGIN_ROLE} {ACTIVITY} WHERE {}", id.condition("waiter"));
        let rows = connection.execute(&query)?;
        *kept = Some(connection);
        let (state, doing) = match rows.iter().next() {
            Some(row) => match describe([0, 1, 2, 3].map(|column| row.get(column))) {
                (state, doing) if row.is_true(4) => (
                    if state == BackendState::AwaitsWal { BackendState::HeldBack } else { state },
                    format!("{doing}, and replay is paused until pg_wal_replay_resume()"),
                ),
                described => described,
            },
            None => (BackendState::Unreachable, "has ended".into()),
        };
        Ok(Activity { state, description: format!("server process {} {doing}", id.pid) })
    }

    fn connect(&self, timeout: Duration) -> Result<Connection> {
        let seconds = connect_timeout(timeout);
        let fixed = [
            ("connect_timeout", &*seconds),
            ("target_session_attrs", "any"),
            ("replication", "false"),
        ];
        let dbname = self.dbname.as_deref();
        let mut connection = Connection::open(&[], dbname, &self.address, &fixed, &self.control)?;
        connection.watch(None, SharedTimeout::new(Some(timeout)))?;
        Ok(connection)
    }
}

/// From a row of [`ACTIVITY`].
fn describe([kind, event, lock, blockers]: [Option<&str>; 4]) -> (BackendState, String) {
    if let Some((lock, blockers)) = lock.zip(blockers) {
        return (BackendState::Blocked, format!("waits for {lock}, behind {blockers}"));
    }
    // PostgreSQL 17 changed the case of some events.
    let (state, doing) = match (kind, &*event.unwrap_or_default().to_ascii_lowercase()) {
        (_, "walsenderwaitforwal" | "walsendermain") => (BackendState::AwaitsWal, "waits for WAL"),
        (_, "waitforstandbyconfirmation") => {
            (BackendState::HeldBack, "waits for a standby in synchronized_standby_slots")
        }
        (Some("Client"), _) => (BackendState::Unreachable, "waits for the network too"),
        (_, "syncrep") => (BackendState::Blocked, "waits for a synchronous standby"),
        _ => (BackendState::Working, "is working"),
    };
    (state, doing.into())
}

/// The backends whose connections we have dropped. Behind a proxy that has stopped forwarding they
/// never notice, and keep their slots, replication origins and locks. So the next connection
/// terminates them.
#[derive(Clone, Default)]
pub struct AbandonedBackends(Arc<Mutex<Vec<Abandoned>>>);

struct Abandoned {
    id: BackendId,
    dropped: Instant,
    /// The connection had failed, as opposed to being closed in good order.
    was_lost: bool,
}

impl AbandonedBackends {
    pub fn terminate(&self, connection: &mut Connection) -> Result<()> {
        // If no connection was lost, the network works, so a backend gets a second to exit by
        // itself.
        let has_lost = lock(&self.0).iter().any(|old| old.was_lost);
        let (now, grace) = (Instant::now(), Duration::from_secs(if has_lost { 0 } else { 1 }));
        let is_due = |old: &Abandoned| old.dropped + grace <= now;
        let condition = |old: &Abandoned| is_due(old).then(|| old.id.condition("former"));
        let conditions: Vec<_> = lock(&self.0).iter().filter_map(condition).collect();
        if conditions.is_empty() {
            return Ok(());
        }
        let terminate = format!(
            "{AS_LOGIN_ROLE} SELECT pg_terminate_backend(pid, 500)
             FROM pg_stat_activity AS former WHERE {}",
            conditions.join(" OR ")
        );
        // On the first SIGTERM, `ProcessInterrupts` reports FATAL to the client, which blocks if
        // the socket is full. Only a second signal ends that write (all supported versions).
        for _ in 0..2 {
            let ended = unless_refused(connection.execute(&terminate))?;
            if ended.is_none_or(|ended| ended.iter().all(|row| row.is_true(0))) {
                lock(&self.0).retain(|old| !is_due(old));
                break;
            }
        }
        Ok(())
    }
}
