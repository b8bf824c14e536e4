//! Runs the health queries.

use serde::de::DeserializeOwned;

use super::queries::{self, Privileges};
use super::report::{Report, Slot};
use super::thresholds::Thresholds;
use crate::error::{Context, Result};
use crate::pq::{Connection, Database};

pub fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.connect()?;
    connection.execute("SET search_path = pg_catalog, pg_temp; SET jit = off")?;
    Ok(connection)
}

pub fn examine(connection: &mut Connection, thresholds: &Thresholds) -> Result<Report> {
    let privileges = privileges(connection)?;
    let diagnosis = privileges.diagnosis();
    let diagnose = format!("SELECT to_json(findings) FROM ({diagnosis}) AS findings");
    let findings = json_rows(connection, &diagnose, &thresholds.parameters())?;
    let logical = slots(connection, &privileges.slot_health())?;
    let physical = slots(connection, &privileges.physical_slots())?;
    let unchecked = unchecked_codes(connection, &privileges, &logical, &physical)?;
    Ok(Report::new(logical, physical, findings, unchecked))
}

fn privileges(connection: &mut Connection) -> Result<Privileges> {
    let query = format!("SELECT to_json(privileges) FROM ({}) AS privileges", queries::PRIVILEGES);
    let json: String = connection.execute(&query)?.one()?.parse(0)?;
    let mut privileges: Privileges =
        serde_json::from_str(&json).context(|| "unexpected answer from the server")?;
    privileges.can_list_readers = connection.execute(queries::CAN_LIST_READERS)?.one()?.is_true(0);
    Ok(privileges)
}

fn slots(connection: &mut Connection, query: &str) -> Result<Vec<Slot>> {
    let query = format!(
        "SELECT to_json(slot)
         FROM (SELECT *, extract(epoch FROM clock_timestamp() - reply_time) AS reply_age_seconds
               FROM ({query}) AS slots) AS slot
         ORDER BY slot_name"
    );
    json_rows(connection, &query, &[])
}

/// The codes of the findings that could apply here, but that this role lacks the privileges to
/// check.
fn unchecked_codes(
    connection: &mut Connection,
    privileges: &Privileges,
    logical: &[Slot],
    physical: &[Slot],
) -> Result<Vec<&'static str>> {
    let rows = connection.execute(
        "SELECT pg_has_role('pg_read_all_stats', 'USAGE'),
                pg_has_role('pg_read_all_settings', 'USAGE'),
                current_setting('archive_mode') <> 'off',
                pg_is_in_recovery()",
    )?;
    let row = rows.one()?;
    let [sees_stats, sees_settings, archives, is_standby] =
        std::array::from_fn(|column| row.is_true(column));
    let (sees_wal, sees_archive) = (privileges.can_list_wal, privileges.can_list_archive_status);
    let has_logical = !logical.is_empty();
    let has_synced_slots = is_standby && logical.iter().any(|slot| slot.is("synced"));
    let hidden: [(bool, &[&str]); 7] = [
        (has_logical && !sees_wal, &["wal_missing"]),
        (logical.iter().any(|slot| slot.number("spill_files").is_none()), &["orphan_spill_files"]),
        (has_logical && !sees_stats, &["not_confirming", "long_transaction"]),
        (has_logical && !sees_settings, &["plugin_not_allowed"]),
        (has_synced_slots && !sees_wal, &["not_syncing"]),
        (!physical.is_empty() && !sees_wal, &["physical_not_confirming"]),
        (archives && !sees_archive, &["archiver_behind"]),
    ];
    Ok(hidden
        .iter()
        .filter(|(is_hidden, _)| *is_hidden)
        .flat_map(|(_, codes)| *codes)
        .copied()
        .collect())
}

fn json_rows<T: DeserializeOwned>(
    connection: &mut Connection,
    sql: &str,
    parameters: &[Option<&str>],
) -> Result<Vec<T>> {
    let rows = connection.query_with_nulls(sql, parameters)?;
    rows.iter()
        .map(|row| serde_json::from_str(row.get(0).unwrap_or_default()))
        .map(|parsed| parsed.context(|| "unexpected answer from the server"))
        .collect()
}
