//! Asking the server. The queries are the extension's own, so the extension is not needed.

use serde::de::DeserializeOwned;

use super::limits::Limits;
use super::report::{Report, Slot};
use crate::error::{Context, Result};
use crate::pq::{Connection, Database};

const SLOT_HEALTH: &str = include_str!("../../../sql/health/slot_health.sql");
const WATCH: &str = include_str!("../../../sql/health/watch.sql");
const FINDINGS: &str = include_str!("../../../sql/health/findings.sql");

pub fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.connect()?;
    connection.execute("SET search_path = pg_catalog, pg_temp; SET jit = off")?;
    Ok(connection)
}

pub fn examine(connection: &mut Connection, limits: &Limits) -> Result<Report> {
    let diagnose = format!(
        "WITH limits AS MATERIALIZED ({}), watched AS MATERIALIZED ({WATCH}),
              slot_health AS ({SLOT_HEALTH})
         SELECT to_json(findings) FROM ({FINDINGS}) AS findings",
        Limits::QUERY
    );
    let findings = json_rows(connection, &diagnose, &limits.parameters())?;

    let health = format!(
        "SELECT to_json(slot)
         FROM (SELECT *, extract(epoch FROM clock_timestamp() - reply_time) AS reply_age_seconds
               FROM ({SLOT_HEALTH}) AS slot_health) AS slot
         ORDER BY slot_name"
    );
    let slots = json_rows(connection, &health, &[])?;

    let unchecked = unchecked_codes(connection, &slots)?;
    Ok(Report::new(slots, findings, unchecked))
}

/// The codes that this role's privileges hide, at least in part.
fn unchecked_codes(connection: &mut Connection, slots: &[Slot]) -> Result<Vec<&'static str>> {
    if slots.is_empty() {
        return Ok(Vec::new());
    }
    let rows = connection.execute(
        "SELECT pg_has_role('pg_read_all_stats', 'USAGE'),
                pg_has_role('pg_read_all_settings', 'USAGE')",
    )?;
    let roles = rows.one()?;
    let is_known = |column| slots.iter().all(|slot| slot.number(column).is_some());
    let needs: [(bool, &[&str]); 4] = [
        (is_known("missing_wal_files"), &["wal_missing"]),
        (is_known("spill_files"), &["orphan_spill_files"]),
        (roles.is_true(0), &["not_confirming", "long_transaction"]),
        (roles.is_true(1), &["plugin_not_allowed"]),
    ];
    Ok(needs.iter().filter(|(is_met, _)| !is_met).flat_map(|(_, codes)| *codes).copied().collect())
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
