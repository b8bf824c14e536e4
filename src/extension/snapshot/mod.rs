//! `walfeed.snapshot`: the existing rows, through the stream's plans and encoders.

pub(super) mod tables;

use rustc_hash::FxHashSet;
use tables::{Table, open_all};
use walfeed_core::{Result, TableName};

use super::arguments::{self, Rights};
use super::row_writer::RowWriter;
use crate::format::native::{Native, Template, table};
use crate::format::{Format, Tag};
use crate::pg::catalog::Catalogs;
use crate::pg::guard;
use crate::pg::sql::{Call, Output, RowSource, Scan};

pub struct Snapshot {
    tables: Vec<Table>,
    stage: Stage,
    /// The digest of the last `relation` event.
    described: Option<[u8; 32]>,
    rows: u64,
    writer: RowWriter,
}

#[derive(Clone, Copy)]
enum Stage {
    Begin,
    /// With the table's index.
    Describe(usize),
    Read(usize),
    Done,
}

impl RowSource for Snapshot {
    fn start(_: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        Self::new(arguments, Rights::Caller, None, catalogs)
    }

    fn next(&mut self, scan: &mut Scan) -> Result<Option<Output<'_>>> {
        self.writer.clear();
        while self.writer.out.is_empty() {
            guard::check_for_interrupts();
            self.stage = match self.stage {
                Stage::Begin => {
                    let plans = self.tables.iter().map(|table| &table.plan);
                    self.writer.format.snapshot_begin(
                        &mut self.writer.out,
                        plans,
                        scan.own_snapshot(),
                    );
                    Stage::Describe(0)
                }
                Stage::Describe(index) if index == self.tables.len() => {
                    table::snapshot_end(&mut self.writer.out, self.rows);
                    Stage::Done
                }
                Stage::Describe(index) => self.describe(index, scan)?,
                Stage::Read(index) => self.read(index, scan)?,
                Stage::Done => return Ok(None),
            };
        }
        Ok(Some(Output::Text(self.writer.out.bytes())))
    }
}

impl Snapshot {
    /// `only` narrows it to the tables that are reported under these names.
    pub(super) fn new(
        arguments: &[Option<Vec<u8>>],
        rights: Rights,
        only: Option<&FxHashSet<TableName>>,
        catalogs: Catalogs,
    ) -> Result<Self> {
        let (options, mut planner) = arguments::read(arguments, rights, catalogs)?;
        planner.check_names()?;
        let format = Native::new(&options, planner.charset.clone());
        Ok(Self {
            tables: open_all(&planner, rights, only, catalogs)?,
            stage: Stage::Begin,
            described: None,
            rows: 0,
            writer: RowWriter::new(format, &options, planner.charset),
        })
    }

    /// An empty table is described too, so that a reader can create it.
    fn describe(&mut self, index: usize, scan: &mut Scan) -> Result<Stage> {
        let Table { is_partitioned, definition, plan, .. } = &self.tables[index];
        // The lock does not stop the caller's own transaction, between two fetches of a cursor.
        definition.check_unchanged(&self.writer.values.charset)?;
        self.writer.template = Template::default();
        if let Some(description) = self.writer.format.description(plan, &self.writer.template)
            && self.described.replace(description.digest) != Some(description.digest)
        {
            table::relation(&mut self.writer.out, &Tag::default(), description);
        }
        if !is_partitioned {
            scan.open(plan.table.clone());
        }
        Ok(Stage::Read(index))
    }

    /// Reads one row, and writes it if it passes the filters.
    #[inline]
    fn read(&mut self, index: usize, scan: &mut Scan) -> Result<Stage> {
        let Some(row) = scan.next_row() else {
            scan.close();
            return Ok(Stage::Describe(index + 1));
        };
        self.rows += u64::from(self.writer.row(&self.tables[index].plan, row)?);
        Ok(Stage::Read(index))
    }
}
