//! A snapshot that a temporary slot has exported, and reading the selected rows through it.

use std::time::Duration;

use serde_json::json;
use walfeed_core::Lsn;

use crate::error::{Error, Result};
use crate::event::{Event, Op, TableName};
use crate::options::PluginOptions;
use crate::pq::{Connection, Database, Received, literal, literal_pairs, wait_for_input};
use crate::sink::Scope;
use crate::slot::{creation_failed, prepare_creation};

const TICK: Duration = Duration::from_millis(100);

/// The names of the tables with the OIDs in `$1`, except those related by inheritance or
/// partitioning to one named in `$2`: to exclude such a relative could hide rows that are wanted.
const UNRELATED_TABLES: &str = "
    WITH RECURSIVE named AS (
        SELECT c.oid, nspname, relname
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    ), family (oid) AS (
        SELECT oid FROM named JOIN json_to_recordset($2) AS wanted (schema name, \"table\" name)
        ON nspname = wanted.schema AND relname = wanted.table
        UNION
        SELECT CASE family.oid WHEN inhrelid THEN inhparent ELSE inhrelid END
        FROM family JOIN pg_catalog.pg_inherits ON family.oid IN (inhrelid, inhparent))
    SELECT format('%I.%I', nspname, relname) FROM named
    WHERE oid IN (SELECT json_array_elements_text($1)::oid) AND oid NOT IN (TABLE family)";

pub struct Snapshot {
    /// In a read-only transaction that has imported the snapshot.
    connection: Connection,
    /// The slot's consistent point.
    pub position: Lsn,
    /// The temporary slot lasts as long as this connection.
    slot_owner: Connection,
    slot: String,
}

impl Snapshot {
    /// Waits for the transactions that are writing now.
    pub fn take(database: &Database) -> Result<Self> {
        let mut connection = database.connect()?;
        connection.switch_off_timeouts()?;
        let has_extension = "SELECT FROM pg_catalog.pg_extension WHERE extname = $1";
        if connection.query(has_extension, &["walfeed"])?.one().is_err() {
            return Err(Error::new("a snapshot needs the extension walfeed")
                .hint("Run CREATE EXTENSION walfeed in this database."));
        }
        let mut slot_owner = database.connect_for_replication()?;
        let pid: u32 = slot_owner.execute("SELECT pg_catalog.pg_backend_pid()")?.one()?.parse(0)?;
        let slot = format!("walfeed_snapshot_{pid}");
        let create = format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL walfeed");
        let purpose = prepare_creation(&mut slot_owner)?;
        let created = slot_owner.execute_for(purpose, &create).map_err(creation_failed)?;
        let created = created.one()?;
        connection.execute(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}",
            literal(created.get(2).unwrap_or_default())
        ))?;
        // The next replication command ends the exporting transaction, after which SQL is allowed.
        slot_owner.execute("IDENTIFY_SYSTEM")?;
        Ok(Self { connection, position: created.parse(1)?, slot_owner, slot })
    }

    /// The options under which [`Snapshot::read`] skips what is outside the scope.
    pub fn narrow(&mut self, options: &PluginOptions, scope: &Scope) -> Result<PluginOptions> {
        let mut options = options.clone();
        if let Scope::Partial { wanted, unwanted, excluded } = scope {
            let lists = [json!(unwanted).to_string(), json!(wanted).to_string()];
            let rows = self.connection.query(UNRELATED_TABLES, &[&lists[0], &lists[1]])?;
            let unrelated = rows.iter().filter_map(|row| row.get(0).map(String::from));
            let names: Vec<_> = unrelated.chain(excluded.iter().map(TableName::sql)).collect();
            if !names.is_empty() {
                options.exclude_tables(&names.join(", "));
            }
        }
        Ok(options)
    }

    /// Gives the events of `walfeed.snapshot`, and reports the progress.
    pub fn read(
        &mut self,
        options: &PluginOptions,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        // Binary, because the text format would double every backslash.
        self.connection.execute(&format!(
            "COPY (SELECT walfeed.snapshot({})) TO STDOUT (FORMAT binary)",
            literal_pairs(options.iter())
        ))?;
        let (socket, control) = (self.connection.socket()?, self.connection.control().clone());
        let mut progress = control.reporter().begin_load();
        loop {
            control.stop.check()?;
            match self.connection.receive()? {
                Received::Data(row) => {
                    let Some(json) = only_value(&row) else { continue };
                    let event = Event::new(json)?;
                    match (event.op(), &mut progress) {
                        (Op::SnapshotBegin, Some(progress)) => {
                            progress.set_estimated_rows(self.estimate(event)?);
                        }
                        (Op::Read, Some(progress)) => progress.count_row(),
                        _ => {}
                    }
                    each(event)?;
                }
                Received::NothingYet => {
                    let _awaiting = self.connection.awaiting();
                    while !(wait_for_input(&socket, TICK) || control.stop.is_requested()) {}
                }
                Received::End => return self.connection.finish_copy(),
            }
        }
    }

    /// The planner's count of the rows in the listed tables, before any filter.
    fn estimate(&mut self, snapshot_begin: Event) -> Result<u64> {
        let rows = self.slot_owner.execute(&format!(
            "SELECT coalesce(sum(greatest(leaf.reltuples, 0)), 0)::bigint
             FROM json_to_recordset({}::json -> 'tables') AS listed (schema name, \"table\" name)
             JOIN pg_namespace ON nspname = listed.schema
             JOIN pg_class root ON relnamespace = pg_namespace.oid AND relname = listed.table
             LEFT JOIN pg_partition_tree(root.oid) tree ON isleaf
             JOIN pg_class leaf ON leaf.oid = coalesce(tree.relid, root.oid)",
            literal(&String::from_utf8_lossy(snapshot_begin.json()))
        ))?;
        rows.one()?.parse(0)
    }

    /// [`Snapshot::copy_slot`] needs a second slot, and would otherwise fail after hours of
    /// reading.
    pub fn check_room_for_slot(&mut self) -> Result<()> {
        let has_room = "SELECT count(*) < current_setting('max_replication_slots')::int
                        FROM pg_catalog.pg_replication_slots";
        if self.slot_owner.execute(has_room)?.one()?.is_true(0) {
            return Ok(());
        }
        Err(Error::new("a snapshot needs two free replication slots, one of them only briefly")
            .hint("Drop an unused slot, or raise max_replication_slots."))
    }

    /// Creates a permanent slot at the snapshot's position.
    pub fn copy_slot(mut self, name: &str) -> Result<()> {
        let (from, to) = (literal(&self.slot), literal(name));
        let copy =
            format!("SELECT pg_catalog.pg_copy_logical_replication_slot({from}, {to}, false)");
        self.slot_owner.execute(&copy).map(drop).map_err(creation_failed)
    }
}

/// In binary COPY a row is a count of columns, a length and the value. The first row follows the
/// header in one message, and the trailer has no value.
fn only_value(message: &[u8]) -> Option<&[u8]> {
    const HEADER_BYTES: usize = 19;
    message.get(if message.starts_with(b"PGCOPY") { HEADER_BYTES + 6 } else { 6 }..)
}
