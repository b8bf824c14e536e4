//! `walfeed.read_chunk`: the next rows of a table in the order of its key, through the stream's
//! plans. Its events are `chunk_begin`, a `relation`, a `read` for each row, and `chunk_end`.
//!
//! The rows are read under a snapshot that sees every commit that was in the log at the call. The
//! table's definition is that of the query's own, earlier snapshot, and must not have changed since.

use std::collections::VecDeque;

use walfeed_core::options::Partitions;
use walfeed_core::token::Cursor;
use walfeed_core::{Error, Oid, Result, SqlState};

use crate::extension::arguments::{self, number};
use crate::extension::row_writer::RowWriter;
use crate::extension::snapshot::tables::{Table, open_unchanged};
use crate::format::native::incremental::{self, ChunkBegin};
use crate::format::native::{Native, Template, table};
use crate::format::{Format, Tag};
use crate::pg::catalog::{self, Catalogs, KeyIndex, relation};
use crate::pg::guard;
use crate::pg::row::{Draft, Key};
use crate::pg::sql::{self, Call, Keys, Output, RowSource, Scan, commits};
use crate::plan::Planner;

/// A chunk ends with the row that brings its events to this size.
const MAX_BYTES: usize = 8 << 20;

pub struct Chunk {
    /// The reported table. `None` if none is selected under the name.
    table_id: Option<Oid>,
    /// What is left to read: one table with its index, or all that a table without one consists of.
    parts: VecDeque<Table>,
    index: Option<KeyIndex>,
    after: Key,
    /// Whether the cursor or the partition that was asked for was of no use.
    restarts: bool,
    next_partition: Option<Oid>,
    /// Set once the chunk is full.
    cursor: Option<String>,
    max_rows: u64,
    scanned: u64,
    bytes: usize,
    stage: Stage,
    writer: RowWriter,
}

#[derive(Clone, Copy)]
enum Stage {
    Begin,
    Describe,
    Read,
    End,
    Done,
}

impl RowSource for Chunk {
    fn start(_: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let (Some([schema, name, partition, cursor, max_rows]), options) =
            (arguments.first_chunk(), &arguments[5..])
        else {
            unreachable!("the function has five arguments before the options")
        };
        let (options, mut planner) = arguments::read_again(options, catalogs)?;
        let [schema, name] = [schema, name].map(|name| name.as_deref().unwrap_or_default());
        let table = catalog::relation_by_name(schema, name);
        planner.check_names_for(table)?;
        let format = Native::new(&options, planner.charset.clone()).for_chunks();
        let mut chunk = Self {
            table_id: None,
            parts: VecDeque::new(),
            index: None,
            after: Key::default(),
            restarts: false,
            next_partition: None,
            cursor: None,
            max_rows: number(max_rows)?.unwrap_or(u64::MAX),
            scanned: 0,
            bytes: 0,
            stage: Stage::Begin,
            writer: RowWriter::new(format, &options, planner.charset.clone()),
        };
        if let Some(table) = table.and_then(|table| Reported::find(table, &planner, catalogs)) {
            chunk.table_id = Some(table.oid);
            chunk.choose(&table, number(partition)?, cursor.as_deref())?;
        } else if table.is_some_and(|table| catalogs.lineage(table) != Catalogs::NOW.lineage(table))
        {
            return Err(Error::new(SqlState::SERIALIZATION_FAILURE, "the table has just changed"));
        }
        Ok(chunk)
    }

    fn next(&mut self, scan: &mut Scan) -> Result<Option<Output<'_>>> {
        self.writer.clear();
        while self.writer.out.is_empty() {
            guard::check_for_interrupts();
            self.stage = match self.stage {
                Stage::Begin => self.begin(scan),
                Stage::Describe => self.describe(scan),
                Stage::Read => self.read(scan)?,
                Stage::End => self.end(),
                Stage::Done => return Ok(None),
            };
        }
        Ok(Some(Output::Text(self.writer.out.bytes())))
    }
}

impl Chunk {
    /// Finds, locks and plans what is to be read.
    fn choose(&mut self, table: &Reported, only: Option<Oid>, token: Option<&[u8]>) -> Result<()> {
        if (only.is_some() || token.is_some()) && self.resume(table, only, token)? {
            return Ok(());
        }
        self.restarts = only.is_some() || token.is_some();
        let holders: Vec<_> = table.holders(0).collect();
        let mut is_ordered = true;
        for &holder in &holders {
            guard::check_for_interrupts();
            is_ordered = is_ordered && table.has_order(holder)?;
        }
        match holders.split_first() {
            // It is only described, so that a reader can create it.
            None => self.parts.push_back(table.open(table.oid)?),
            Some((&first, others)) if is_ordered => {
                self.parts.push_back(table.open(first)?);
                (self.index, self.next_partition) =
                    (relation::key_index(first)?, others.first().copied());
            }
            Some(_) => {
                self.parts = holders.iter().map(|&each| table.open(each)).collect::<Result<_>>()?;
            }
        }
        Ok(())
    }

    /// Returns false if the whole table must be read from its start.
    fn resume(
        &mut self,
        table: &Reported,
        only: Option<Oid>,
        token: Option<&[u8]>,
    ) -> Result<bool> {
        let (key, cursor) = match token.map(Key::open::<Cursor>) {
            Some(Some((key, cursor))) if cursor.table == table.oid => (key, cursor),
            Some(_) => return Ok(false),
            None => {
                let partition = only.unwrap_or_default();
                (Key::default(), Cursor { table: table.oid, partition, order: Vec::new() })
            }
        };
        let holders = table.holders(cursor.partition);
        let mut holders = holders.take_while(|&each| only.is_none_or(|only| each == only));
        let Some(holder) = holders.next() else { return Ok(true) };
        let (part, index) = (table.open(holder)?, relation::key_index(holder)?);
        let Some(index) = index.filter(|_| part.plan.key.is_some()) else { return Ok(false) };
        if holder == cursor.partition && !key.is_empty() {
            if index.order != cursor.order {
                return Ok(false);
            }
            self.after = key;
        }
        self.parts.push_back(part);
        (self.index, self.next_partition) = (Some(index), holders.next());
        Ok(true)
    }

    fn begin(&mut self, scan: &mut Scan) -> Stage {
        commits::await_visibility();
        let snapshot = scan.read_latest();
        let is_whole = self.index.is_none() && self.parts.iter().any(|part| !part.is_partitioned);
        let (table_id, restarts, lsn) = (self.table_id, self.restarts, commits::flush_visible());
        incremental::chunk_begin(
            &mut self.writer.out,
            ChunkBegin {
                snapshot,
                lsn,
                next_xid: commits::next_xid(),
                table_id,
                is_whole,
                restarts,
            },
        );
        Stage::Describe
    }

    fn describe(&mut self, scan: &mut Scan) -> Stage {
        let Some(Table { plan, is_partitioned, .. }) = self.parts.front() else {
            return Stage::End;
        };
        self.writer.template = Template::default();
        if let Some(description) = self.writer.format.description(plan, &self.writer.template) {
            table::relation(&mut self.writer.out, &Tag::default(), description);
        }
        match &self.index {
            Some(index) => {
                let keys = if self.after.is_empty() { Keys::All } else { Keys::After(&self.after) };
                let fits = scan.open_by_key(plan.table.clone(), index, keys);
                assert!(fits, "an index's order includes the types of its columns");
            }
            None if *is_partitioned => {}
            None => scan.open(plan.table.clone()),
        }
        Stage::Read
    }

    /// A row counts towards the chunk's size even if a filter holds it back.
    #[inline]
    fn read(&mut self, scan: &mut Scan) -> Result<Stage> {
        let Some(row) = scan.next_row() else {
            scan.close();
            self.parts.pop_front();
            return Ok(Stage::Describe);
        };
        let Table { oid, plan, .. } = &self.parts[0];
        self.writer.row(plan, row)?;
        (self.scanned, self.bytes) = (self.scanned + 1, self.bytes + self.writer.out.len());
        let is_full = self.scanned >= self.max_rows || self.bytes >= MAX_BYTES;
        let Some(index) = self.index.as_ref().filter(|_| is_full) else { return Ok(Stage::Read) };
        let key = plan.key_of(row.cells()).expect("a key has no nulls");
        let cursor =
            Cursor { table: plan.reported.oid, partition: *oid, order: index.order.clone() };
        self.cursor = Some(key.seal(&cursor));
        Ok(Stage::End)
    }

    fn end(&mut self) -> Stage {
        let at_next_partition = self.table_id.zip(self.next_partition).map(|(table, partition)| {
            Key::default().seal(&Cursor { table, partition, order: Vec::new() })
        });
        let next = self.cursor.take().or(at_next_partition);
        incremental::chunk_end(&mut self.writer.out, self.scanned, next.as_deref());
        Stage::Done
    }
}

/// A table that events are sent under.
struct Reported<'a> {
    oid: Oid,
    family: Vec<Oid>,
    planner: &'a Planner,
    catalogs: Catalogs<'a>,
}

impl<'a> Reported<'a> {
    fn find(oid: Oid, planner: &'a Planner, catalogs: Catalogs<'a>) -> Option<Self> {
        let selected = planner.select(&catalogs.lineage(oid), catalogs)?;
        let family = match (planner.selection.partitions, selected.reported().is_partitioned) {
            _ if selected.level > 0 => return None,
            (Partitions::Leaf, true) => return None,
            (Partitions::Inherited, _) | (_, true) => catalogs.family(oid).into_iter().collect(),
            _ => vec![oid],
        };
        Some(Self { oid, family, planner, catalogs })
    }

    /// The tables that hold its rows, in the order of their oids, from this one on.
    fn holders(&self, from: Oid) -> impl Iterator<Item = Oid> {
        self.family.iter().copied().filter(move |&member| {
            member >= from && {
                let selected = self.planner.select(&self.catalogs.lineage(member), self.catalogs);
                selected.is_some_and(|each| {
                    each.reported().oid == self.oid && !each.lineage[0].is_partitioned
                })
            }
        })
    }

    /// Whether its events have a key, with an index to read by. This takes no lock, since a table can
    /// have more partitions than the server has locks.
    fn has_order(&self, holder: Oid) -> Result<bool> {
        let lineage = self.catalogs.lineage(holder);
        let plan = self.planner.plan(&Draft::new(holder), &lineage, self.catalogs)?;
        Ok(plan.is_some_and(|plan| plan.key.is_some()) && relation::key_index(holder)?.is_some())
    }

    /// It does not wait for a lock, since the reader's stream waits for it.
    fn open(&self, member: Oid) -> Result<Table> {
        let lineage = self.catalogs.lineage(member);
        if let Some(locked) = lineage.iter().rev().find(|each| !sql::try_lock(each.oid)) {
            let message = format!("table {} is locked", locked.named(&self.planner.charset).name);
            return Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, message));
        }
        let table = open_unchanged(member, self.planner, self.catalogs)?;
        Ok(table.expect("it was selected under the same snapshot"))
    }
}
