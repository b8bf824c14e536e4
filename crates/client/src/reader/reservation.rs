//! Keeps a standby from creating the slot too. During a first load the slot does not exist yet, and so
//! cannot do that itself.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::pq::{Connection, literal, unless_refused};

/// It lasts as long as the connection. Returns false if another has it.
pub fn reserve(connection: &mut Connection, slot: &str) -> Result<bool> {
    connection.have_server_probe_us()?;
    let name = literal(&format!("walfeed slot {slot}"));
    let lock =
        format!("SELECT pg_catalog.pg_try_advisory_lock(pg_catalog.hashtextextended({name}, 0))");
    let locked = unless_refused(connection.execute(&lock))?;
    locked.map_or(Ok(true), |rows| Ok(rows.one()?.is_true(0)))
}

/// Runs `work`, and has the server end the reservation if this process falls silent for `timeout`
/// meanwhile, as it would end a stream. `work` gets a function that fails from then on.
pub fn renew_during(
    connection: &mut Connection,
    timeout: Option<Duration>,
    work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let Some(timeout) = timeout else { return work(&|| Ok(())) };
    connection.execute(&format!("SET idle_session_timeout = {}", timeout.as_millis()))?;
    let (loss, (working, work_ended)) = (&OnceLock::<Error>::new(), mpsc::channel::<()>());
    let renewing = &mut *connection;
    thread::scope(move |scope| {
        scope.spawn(move || {
            while work_ended.recv_timeout(timeout / 4) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = renewing.execute("SELECT") {
                    _ = loss.set(error.about("another instance may have taken over").transient());
                    return;
                }
            }
        });
        let _working = working;
        work(&|| loss.get().cloned().map_or(Ok(()), Err))
    })?;
    connection.execute("SET idle_session_timeout = 0").map(drop)
}
