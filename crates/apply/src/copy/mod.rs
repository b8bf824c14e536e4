//! A copy as `verify` and `cutover` see it: from outside, whether or not `apply` is running.

mod backlog;
mod lag;

use std::time::Duration;

use walfeed_client::error::{Context, Error, Result};
use walfeed_client::event::TableName;
use walfeed_client::pq::{Connection, Database, OBJECT_IN_USE, unless_refused};
use walfeed_client::settings::{Settings, SnapshotMode};
use walfeed_client::{Control, Lsn};

use crate::job::Apply;
use crate::run::Run;
use crate::settings::{ApplySettings, OnConflict};
use crate::target::origin_name;
use backlog::Backlog;

/// So that equal values have equal text on both servers.
const SETTINGS: &str = "
    SET search_path = pg_catalog; SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres; SET TimeZone = UTC;
    SET extra_float_digits = 1; SET bytea_output = hex; SET quote_all_identifiers = off; SET array_nulls = on;
    SET standard_conforming_strings = on; SET transform_null_equals = off; SET lc_monetary = 'C';
    SET row_security = off; SET client_min_messages = error; SET jit = off; SET work_mem = '32MB';
    SET cursor_tuple_fraction = 1; SET default_transaction_isolation = 'read committed'";

pub struct Copy {
    pub(crate) source: Connection,
    pub(crate) target: Connection,
    /// As it was last run, but until it has caught up.
    pub(crate) apply: Apply,
    pub(crate) origin: String,
    /// The target's own, in which `apply` reads a timestamp that has none.
    pub(crate) time_zone: String,
    /// How long to wait for a target that stands still, or for rows that keep changing.
    pub(crate) timeout: Duration,
    backlog: Backlog,
}

impl Copy {
    /// `reader` names the source and the slot. Its options come from the target.
    pub fn open(
        mut reader: Settings,
        target_name: String,
        timeout: Duration,
        control: &Control,
    ) -> Result<Self> {
        let connect = |dbname, name| {
            let connection = Database::new(dbname, name, reader.receive_timeout, control).connect();
            connection.map_err(|error| error.about(format_args!("could not connect to {name}")))
        };
        let mut source = connect(reader.dbname.clone(), "the source")?;
        let mut target = connect(Some(target_name.clone()), "the target")?;
        let system: i64 = source
            .execute("SELECT system_identifier FROM pg_catalog.pg_control_system()")?
            .one()?
            .parse(0)?;
        let origin = origin_name(system as u64, &reader.slot);
        let run = stored_run(&mut target, &origin, &reader.slot)?;
        if source.execute("SELECT pg_catalog.current_database()")?.one()?.get(0)
            != Some(&run.database)
        {
            return Err(Error::new(format!(
                "slot \"{}\" feeds the target from database \"{}\"",
                reader.slot, run.database
            ))
            .hint(
                "Name that database with [[dbname]]. If it was renamed, run walfeed apply once.",
            ));
        }
        walfeed_client::load::require_functions(&mut source, "a comparison")?;
        let time_zone = target.execute("SHOW TimeZone")?.one()?.parse(0)?;
        let money: String = source.execute("SHOW lc_monetary")?.one()?.parse(0)?;
        let timeout_ms = timeout.as_millis().to_string();
        let set = |to: &mut Connection, name, value| {
            unless_refused(to.query("SELECT set_config($1, $2, false)", &[name, value]))
        };
        for connection in [&mut source, &mut target] {
            connection.switch_off_timeouts()?;
            connection.execute(SETTINGS)?;
            set(connection, "client_connection_check_interval", "1s")?;
        }
        set(&mut source, "lock_timeout", &timeout_ms)?;
        // A masked amount is masked as it is written there.
        if set(&mut target, "lc_monetary", &money)?.is_some() {
            set(&mut source, "lc_monetary", &money)?;
        }
        reader.options = run.options.into_iter().collect();
        (reader.until_caught_up, reader.snapshot) =
            (true, run.is_incremental.then_some(SnapshotMode::Incremental));
        let settings = ApplySettings {
            target: target_name,
            on_conflict: run.upserts.then_some(OnConflict::Upsert),
        };
        let apply = Apply::prepare(reader, settings, control)?;
        Ok(Self { source, target, apply, origin, time_zone, timeout, backlog: Backlog::default() })
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.apply.client.settings
    }

    pub(crate) fn control(&self) -> &Control {
        &self.apply.client.control
    }

    /// Past every commit that a query on the source has seen, and all before it can be seen.
    pub(crate) fn source_position(&mut self) -> Result<Lsn> {
        let query = "SELECT walfeed.visible_position(true)";
        self.source.execute_for("to make its commits visible", query)?.one()?.parse(0)
    }

    pub(crate) fn target_position(&mut self) -> Result<Lsn> {
        let query = "SELECT position FROM walfeed_apply.sources WHERE origin = $1";
        self.target.query(query, &[&self.origin])?.one()?.parse(0)
    }

    /// Marks the tables as stale. Returns whether it has loaded them too, as it does if the slot is free.
    pub fn repair(&mut self, tables: &[TableName]) -> Result<bool> {
        self.target.query(
            "INSERT INTO walfeed_apply.tables (origin, schema_name, table_name, state, repair)
             SELECT $1, schema, \"table\", 'stale', true FROM json_to_recordset($2) AS listed (schema text, \"table\" text)
             ON CONFLICT (schema_name, table_name, origin) DO UPDATE SET state = 'stale', repair = true",
            &[&self.origin, &serde_json::json!(tables).to_string()],
        )?;
        self.apply_if_free()
    }

    /// Returns false if another has the slot.
    fn apply_if_free(&mut self) -> Result<bool> {
        match self.is_slot_in_use()? {
            Some(true) => Ok(false),
            Some(false) => match self.apply.run() {
                Err(error) if error.is(OBJECT_IN_USE) => Ok(false),
                outcome => outcome.map(|()| true),
            },
            None => Err(Error::new(format!("slot \"{}\" is lost, so the target cannot catch up", self.settings().slot))
                .hint("Drop it if it exists, and load the target again by walfeed apply with [[snapshot]].")),
        }
    }

    /// `None` if it is gone, or was invalidated.
    fn is_slot_in_use(&mut self) -> Result<Option<bool>> {
        let query = "SELECT active FROM pg_replication_slots WHERE slot_name = $1 AND wal_status IS DISTINCT FROM 'lost'";
        let slots = self.source.query(query, &[&self.apply.client.settings.slot])?;
        Ok(slots.iter().next().map(|slot| slot.is_true(0)))
    }
}

fn stored_run(target: &mut Connection, origin: &str, slot: &str) -> Result<Run> {
    let unfed = || {
        Error::new(format!("the target has no copy from slot \"{slot}\" of this server"))
            .hint("Check the names; walfeed_apply.sources in the target lists its sources. A first load must have ended.")
    };
    if target
        .execute("SELECT pg_catalog.to_regclass('walfeed_apply.sources')")?
        .one()?
        .get(0)
        .is_none()
    {
        return Err(unfed());
    }
    let query = "SELECT to_jsonb(own) ->> 'run' FROM walfeed_apply.sources own WHERE origin = $1 AND position > '0/0'";
    let rows = target.query(query, &[origin])?;
    let run = rows.iter().next().ok_or_else(unfed)?.get(0).ok_or_else(|| {
        Error::new(format!("the target has not stored the options of slot \"{slot}\""))
            .hint("Run walfeed apply of this release once, with its usual options.")
    })?;
    serde_json::from_str(run).context(|| "could not read the options in walfeed_apply.sources")
}
