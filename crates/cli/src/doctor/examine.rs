//! Asking the server.

use serde::de::DeserializeOwned;

use super::limits::Limits;
use super::queries;
use super::report::{Report, Slot};
use crate::error::{Context, Result};
use crate::pq::{Connection, Database};

pub fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.watched_by_default().connect()?;
    connection.execute("SET search_path = pg_catalog, pg_temp; SET jit = off")?;
    Ok(connection)
}

pub fn examine(connection: &mut Connection, limits: &Limits) -> Result<Report> {
    let diagnose = format!("SELECT to_json(findings) FROM ({}) AS findings", queries::diagnosis());
    let findings = json_rows(connection, &diagnose, &limits.parameters())?;
    let logical = slots(connection, queries::SLOT_HEALTH)?;
    let physical = slots(connection, queries::PHYSICAL_SLOTS)?;
    let unchecked = unchecked_codes(connection, &logical, &physical)?;
    Ok(Report::new(logical, physical, findings, unchecked))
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

/// The codes that could apply here and that this role's privileges hide, at least in part.
fn unchecked_codes(
    connection: &mut Connection,
    logical: &[Slot],
    physical: &[Slot],
) -> Result<Vec<&'static str>> {
    let rows = connection.execute(
        "SELECT pg_has_role('pg_read_all_stats', 'USAGE'),
                pg_has_role('pg_read_all_settings', 'USAGE'),
                has_function_privilege('pg_ls_waldir()', 'EXECUTE'),
                has_function_privilege('pg_ls_archive_statusdir()', 'EXECUTE'),
                current_setting('archive_mode') <> 'off',
                pg_is_in_recovery()",
    )?;
    let row = rows.one()?;
    let [sees_stats, sees_settings, sees_wal, sees_archive, archives, is_standby] =
        std::array::from_fn(|column| row.is_true(column));
    let has_logical = !logical.is_empty();
    let has_copies = is_standby && logical.iter().any(|slot| slot.is("synced"));
    let hidden: [(bool, &[&str]); 7] = [
        (has_logical && !sees_wal, &["wal_missing"]),
        (logical.iter().any(|slot| slot.number("spill_files").is_none()), &["orphan_spill_files"]),
        (has_logical && !sees_stats, &["not_confirming", "long_transaction"]),
        (has_logical && !sees_settings, &["plugin_not_allowed"]),
        (has_copies && !sees_wal, &["not_syncing"]),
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
    parameters: &[&str],
) -> Result<Vec<T>> {
    let rows = connection.query(sql, parameters)?;
    rows.iter()
        .map(|row| serde_json::from_str(row.get(0).unwrap_or_default()))
        .map(|parsed| parsed.context(|| "unexpected answer from the server"))
        .collect()
}
