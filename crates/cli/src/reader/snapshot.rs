//! The existing rows, as of the position where a new slot's stream begins.
//!
//! The slot is temporary until the sink holds the rows durably, and only then gets its name. So a
//! slot that exists has had its snapshot, and an interrupted snapshot leaves nothing on the server.

use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::slot::{creation_failed, prepare_creation};
use super::{Arguments, Event, Op, Sink};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pq::{Connection, Database, Received, literal, literal_pairs, wait_for_input};
use crate::stop;

const TICK: Duration = Duration::from_millis(100);

pub struct Snapshot {
    /// In a read-only transaction that sees just what committed before `position`.
    pub connection: Connection,
    pub position: Lsn,
    slot_owner: Connection,
    slot: String,
}

/// Returns false if a signal came first.
pub(super) fn send_and_create_slot(arguments: &Arguments, sink: &mut impl Sink) -> Result<bool> {
    let mut snapshot = Snapshot::take(&arguments.database)?;
    snapshot.check_room_for_slot()?;
    sink.begin_snapshot(&mut snapshot)?;
    if !snapshot.read(&arguments.options, |event| sink.write(event))? {
        return Ok(false);
    }
    sink.end_unit(snapshot.position)?;
    while sink.sync()? < snapshot.position {
        thread::sleep(TICK / 10);
    }
    snapshot.keep_slot(&arguments.slot)?;
    Ok(true)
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
        slot_owner.switch_off_timeouts()?;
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
        // Any replication command ends the exporting transaction, and makes room for SQL.
        slot_owner.execute("IDENTIFY_SYSTEM")?;
        Ok(Self { connection, position: created.parse(1)?, slot_owner, slot })
    }

    /// Gives the events of `walfeed.snapshot`, under a progress bar. Returns false if a signal came
    /// first.
    pub fn read(
        &mut self,
        options: &[(String, String)],
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<bool> {
        // Binary, because the text format would double every backslash.
        self.connection.execute(&format!(
            "COPY (SELECT walfeed.snapshot({})) TO STDOUT (FORMAT binary)",
            literal_pairs(options)
        ))?;
        let (socket, bar) = (self.connection.socket()?, progress_bar());
        while !stop::is_requested() {
            match self.connection.receive()? {
                Received::Data(row) => {
                    let Some(json) = only_value(&row) else { continue };
                    let event = Event::new(json)?;
                    match event.op {
                        Op::SnapshotBegin if !bar.is_hidden() => {
                            bar.set_length(self.estimate(event)?)
                        }
                        Op::Read => bar.inc(1),
                        _ => {}
                    }
                    each(event)?;
                }
                Received::NothingYet => {
                    let _awaiting = self.connection.awaiting();
                    while !(wait_for_input(&socket, TICK) || stop::is_requested()) {}
                }
                Received::End => return self.connection.finish_copy().map(|()| true),
            }
        }
        Ok(false)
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
            literal(&String::from_utf8_lossy(snapshot_begin.json))
        ))?;
        rows.one()?.parse(0)
    }

    /// Better known now than after hours of reading.
    fn check_room_for_slot(&mut self) -> Result<()> {
        let has_room = "SELECT count(*) < current_setting('max_replication_slots')::int
                        FROM pg_catalog.pg_replication_slots";
        if self.slot_owner.execute(has_room)?.one()?.is_true(0) {
            return Ok(());
        }
        Err(Error::new("a snapshot needs two free replication slots, one of them only briefly")
            .hint("Drop an unused slot, or raise max_replication_slots."))
    }

    fn keep_slot(mut self, name: &str) -> Result<()> {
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

/// It shows only if standard error is a terminal.
fn progress_bar() -> ProgressBar {
    let template = "snapshot {wide_bar} {human_pos} of about {human_len} rows, {elapsed}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::Abandon)
}
