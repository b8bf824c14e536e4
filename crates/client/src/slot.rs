//! Creating the slot, and making it a failover slot.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::pq::{Connection, DUPLICATE_OBJECT, OBJECT_IN_USE, identifier, literal, unless_refused};
use crate::settings::Settings;
use crate::source::Source;

/// A walsender keeps its slot for a moment after its client has died. This is how long to wait.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// This uses SQL, because `CREATE_REPLICATION_SLOT` has no `TWO_PHASE` option in PostgreSQL 14.
pub fn create(connection: &mut Connection, settings: &Settings) -> Result<()> {
    let (slot, two_phase) = (literal(&settings.slot), settings.options.is_on("two-phase"));
    let create = format!(
        "SELECT pg_catalog.pg_create_logical_replication_slot({slot}, 'walfeed', false, {two_phase})"
    );
    let purpose = prepare_creation(connection)?;
    connection.execute_for(purpose, &create).map(drop).map_err(creation_failed)
}

/// Creating a slot waits for the open transactions. Returns the purpose to report for that wait.
pub fn prepare_creation(connection: &mut Connection) -> Result<&'static str> {
    // Without this, the backend outlives a client that is stopped meanwhile, and leaves a slot
    // behind. Some platforms do not support the setting.
    unless_refused(connection.execute("SET client_connection_check_interval = '1s'"))?;
    Ok(match connection.execute("SELECT pg_catalog.pg_is_in_recovery()")?.one()?.is_true(0) {
        false => "to create a slot",
        true => {
            "to create a slot, which on a standby needs the primary to end its open transactions \
             and to log a snapshot, as SELECT pg_log_standby_snapshot() does"
        }
    })
}

pub fn creation_failed(mut error: Error) -> Error {
    error.hint.get_or_insert_with(|| "`walfeed setup` checks what the server needs.".into());
    error.about("could not create the slot").taken_if(DUPLICATE_OBJECT)
}

/// Comes before the slot is created, so that a refusal leaves none.
pub fn check_failover_is_possible(connection: &Connection, source: &Source) -> Result<()> {
    if connection.server_version() < 170_000 {
        return Err(Error::new("[[failover]] needs PostgreSQL 17 or later")
            .hint("Leave it out. After a failover, load the destination again from a new slot."));
    }
    if source.is_standby {
        return Err(Error::new("[[failover]] needs a slot on the primary, and this is a standby")
            .hint("Add the primary to the hosts of [[dbname]], or leave the flag out."));
    }
    Ok(())
}

pub fn make_failover(connection: &mut Connection, slot: &str) -> Result<()> {
    let alter = format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", identifier(slot));
    connection
        .execute(&alter)
        .map(drop)
        .map_err(|error| error.about("[[failover]]").taken_if(OBJECT_IN_USE))
}
