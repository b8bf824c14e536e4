//! A snapshot that a temporary slot has exported, and reading the selected rows through it.

use walfeed_core::Lsn;

use super::extension::require_extension;
use crate::error::{Error, Result};
use crate::event::{Event, Op};
use crate::options::PluginOptions;
use crate::pq::{Connection, Database, literal, literal_pairs};
use crate::slot::{creation_failed, prepare_creation};

pub struct Snapshot {
    /// In a read-only transaction that has imported the snapshot.
    pub connection: Connection,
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
        require_extension(&mut connection)?;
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

    /// Gives the events of `walfeed.snapshot`, and reports the progress.
    pub fn read(
        &mut self,
        options: &PluginOptions,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        const ROWS_PER_REPORT: u64 = 1000;
        let query = format!("SELECT walfeed.snapshot({})", literal_pairs(options.iter()));
        let mut progress =
            self.connection.control().reporter().begin_rows("loading", "the snapshot", 0);
        let mut rows = 0;
        self.connection.copy_events("", &query, |event| {
            match event.op() {
                Op::SnapshotBegin => {
                    progress.set_estimated_rows(estimate(&mut self.slot_owner, event)?)
                }
                Op::Read => rows += 1,
                _ => {}
            }
            if rows == ROWS_PER_REPORT || event.op() == Op::SnapshotEnd {
                progress.count_rows(std::mem::take(&mut rows));
            }
            each(event)
        })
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

/// The planner's count of the rows in the listed tables and their partitions, before any filter.
fn estimate(connection: &mut Connection, snapshot_begin: Event) -> Result<u64> {
    let tables = format!(
        "SELECT pg_class.oid
         FROM json_to_recordset({}::json -> 'tables') AS listed (schema name, \"table\" name)
         JOIN pg_catalog.pg_namespace ON nspname = listed.schema
         JOIN pg_catalog.pg_class ON relnamespace = pg_namespace.oid AND relname = listed.table",
        literal(&String::from_utf8_lossy(snapshot_begin.json()))
    );
    super::extension::estimate(connection, &tables)
}
