//! Creating the slot, and making it a failover slot.

use super::{Arguments, Source};
use crate::error::{Error, Result};
use crate::pq::{Connection, identifier, literal, unless_refused};

/// Through SQL, because PostgreSQL 14 has no other way to make a two-phase slot.
pub(super) fn create(connection: &mut Connection, arguments: &Arguments) -> Result<()> {
    let (slot, two_phase) = (literal(&arguments.slot), arguments.is_on("two-phase"));
    let create = format!(
        "SELECT pg_catalog.pg_create_logical_replication_slot({slot}, 'walfeed', false, {two_phase})"
    );
    let purpose = prepare_creation(connection)?;
    connection.execute_for(purpose, &create).map(drop).map_err(creation_failed)
}

/// A creation waits for the open transactions. Returns the words for that wait.
pub(super) fn prepare_creation(connection: &mut Connection) -> Result<&'static str> {
    // Otherwise a command that is stopped meanwhile leaves a slot behind. Some platforms refuse it.
    unless_refused(connection.execute("SET client_connection_check_interval = '1s'"))?;
    Ok(match connection.execute("SELECT pg_catalog.pg_is_in_recovery()")?.one()?.is_true(0) {
        false => "to create a slot",
        true => {
            "to create a slot, which on a standby needs the primary to end its open transactions \
             and to log a snapshot, as SELECT pg_log_standby_snapshot() does"
        }
    })
}

pub(super) fn creation_failed(mut error: Error) -> Error {
    error.hint.get_or_insert_with(|| "`walfeed setup` checks what the server needs.".into());
    error.about("could not create the slot")
}

/// Comes before the slot is created, so that a refusal leaves none.
pub(super) fn check_failover_is_possible(connection: &Connection, source: &Source) -> Result<()> {
    if connection.server_version() < 170_000 {
        return Err(Error::new("--failover needs PostgreSQL 17 or later")
            .hint("Leave it out. After a failover, load the destination again from a new slot."));
    }
    if source.is_standby {
        return Err(Error::new("--failover needs a slot on the primary, and this is a standby")
            .hint("Add the primary to the hosts of -d, or leave the flag out."));
    }
    Ok(())
}

pub(super) fn make_failover(connection: &mut Connection, slot: &str) -> Result<()> {
    let alter = format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", identifier(slot));
    connection.execute(&alter).map(drop).map_err(|error| error.about("--failover"))
}
