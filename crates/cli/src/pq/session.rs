//! The server's end of a connection, as another connection sees it in `pg_stat_activity`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::database::seconds;
use super::watchdog::Timeout;
use super::{Address, Connection, is_out_of_reach, literal, unless_refused};
use crate::error::Result;
use crate::wait::lock;

/// A session sees the details of its login role's other sessions, which `SET ROLE` would hide.
const AS_LOGIN_ROLE: &str = "SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL client_min_messages = error;";

/// The wait event of the session in `waiter`, the lock that it wants, who is in its way, and
/// whether replay is paused.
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

/// Process ids are used again, so the start time is part of it.
#[derive(Clone)]
pub(super) struct Session {
    pid: u32,
    started: String,
}

impl Session {
    fn condition(&self, table: &str) -> String {
        format!(
            "{table}.pid = {} AND extract(epoch FROM {table}.backend_start) = {}",
            self.pid,
            literal(&self.started)
        )
    }
}

/// Finds out what a session that has gone silent is doing.
#[derive(Clone)]
pub struct Probe {
    dbname: Option<String>,
    address: Address,
    /// `None` if the role may not read `pg_stat_activity`.
    pub(super) session: Option<Session>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It is working, or waits for something in the server.
    Busy,
    /// These two are a walsender's. One that is streaming answers meanwhile.
    AwaitsWal,
    /// By a standby that it must not get ahead of, or by a pause in replay.
    HeldBack,
    /// It waits for the network as we do, or has ended, or the server cannot be reached.
    CutOff,
    /// The server answers, but will not say.
    Unknown,
}

pub struct Activity {
    pub state: State,
    pub description: String,
}

impl Probe {
    pub(super) fn new(connection: &mut Connection, dbname: Option<String>) -> Result<Self> {
        let own = unless_refused(connection.execute(&format!(
            "{AS_LOGIN_ROLE} SELECT pid, extract(epoch FROM backend_start)
             FROM pg_stat_activity WHERE pid = pg_backend_pid()"
        )))?;
        let session = own.and_then(|rows| {
            let row = rows.one().ok()?;
            Some(Session { pid: row.parse(0).ok()?, started: row.parse(1).ok()? })
        });
        Ok(Self { dbname, address: connection.address(), session })
    }

    /// Connecting and asking may each take `patience`. `kept` holds the connection for next time.
    pub fn ask(&self, kept: &mut Option<Connection>, patience: Duration) -> Activity {
        self.try_to_ask(kept, patience).unwrap_or_else(|error| Activity {
            state: if is_out_of_reach(&error) { State::CutOff } else { State::Unknown },
            description: format!("a second connection could not learn why: {}", error.first_line()),
        })
    }

    fn try_to_ask(&self, kept: &mut Option<Connection>, patience: Duration) -> Result<Activity> {
        let mut connection = kept.take().map_or_else(|| self.connect(patience), Ok)?;
        let Some(session) = &self.session else {
            let description = "the role may not read pg_stat_activity to learn why".into();
            return Ok(Activity { state: State::Unknown, description });
        };
        let query = format!("{AS_LOGIN_ROLE} {ACTIVITY} WHERE {}", session.condition("waiter"));
        let rows = connection.execute(&query)?;
        *kept = Some(connection);
        let (state, doing) = match rows.iter().next() {
            Some(row) => match describe([0, 1, 2, 3].map(|column| row.get(column))) {
                (state, doing) if row.is_true(4) => (
                    if state == State::AwaitsWal { State::HeldBack } else { state },
                    format!("{doing}, and replay is paused until pg_wal_replay_resume()"),
                ),
                described => described,
            },
            None => (State::CutOff, "has ended".into()),
        };
        Ok(Activity { state, description: format!("server process {} {doing}", session.pid) })
    }

    fn connect(&self, patience: Duration) -> Result<Connection> {
        let timeout = seconds(patience);
        let fixed = [
            ("connect_timeout", &*timeout),
            ("target_session_attrs", "any"),
            ("replication", "false"),
        ];
        let mut connection = Connection::open(&[], self.dbname.as_deref(), &self.address, &fixed)?;
        connection.watch(None, Timeout::new(Some(patience)))?;
        Ok(connection)
    }
}

/// From a row of [`ACTIVITY`].
fn describe([kind, event, lock, blockers]: [Option<&str>; 4]) -> (State, String) {
    if let Some((lock, blockers)) = lock.zip(blockers) {
        return (State::Busy, format!("waits for {lock}, behind {blockers}"));
    }
    // PostgreSQL 17 changed the case of some events.
    let (state, doing) = match (kind, &*event.unwrap_or_default().to_ascii_lowercase()) {
        (_, "walsenderwaitforwal" | "walsendermain") => (State::AwaitsWal, "waits for WAL"),
        (_, "waitforstandbyconfirmation") => {
            (State::HeldBack, "waits for a standby in synchronized_standby_slots")
        }
        (Some("Client"), _) => (State::CutOff, "waits for the network too"),
        (_, "syncrep") => (State::Busy, "waits for a synchronous standby"),
        _ => (State::Busy, "is working"),
    };
    (state, doing.into())
}

/// The sessions whose connections were dropped. Behind a proxy that has stopped forwarding, the
/// server never learns of that, and they keep their slots, origins and locks.
#[derive(Clone, Default)]
pub(super) struct Abandoned(Arc<Mutex<Vec<Former>>>);

struct Former {
    session: Session,
    dropped: Instant,
    was_lost: bool,
}

impl Abandoned {
    pub fn add(&self, session: Session, was_lost: bool) {
        lock(&self.0).push(Former { session, dropped: Instant::now(), was_lost });
    }

    pub fn terminate(&self, connection: &mut Connection) -> Result<()> {
        // On a network that has lost none, a session gets the time to end by itself.
        let has_lost = lock(&self.0).iter().any(|former| former.was_lost);
        let (now, grace) = (Instant::now(), Duration::from_secs(if has_lost { 0 } else { 1 }));
        let is_due = |former: &Former| former.dropped + grace <= now;
        let condition =
            |former: &Former| is_due(former).then(|| former.session.condition("former"));
        let conditions: Vec<_> = lock(&self.0).iter().filter_map(condition).collect();
        if conditions.is_empty() {
            return Ok(());
        }
        let terminate = format!(
            "{AS_LOGIN_ROLE} SELECT pg_terminate_backend(pid, 500)
             FROM pg_stat_activity AS former WHERE {}",
            conditions.join(" OR ")
        );
        // A process whose socket is full blocks as it reports the first signal, and needs another.
        for _ in 0..2 {
            let ended = unless_refused(connection.execute(&terminate))?;
            if ended.is_none_or(|ended| ended.iter().all(|row| row.is_true(0))) {
                lock(&self.0).retain(|former| !is_due(former));
                break;
            }
        }
        Ok(())
    }
}
