//! `walfeed.snapshot`: the existing rows, through the stream's plans and encoders.

pub(super) mod tables;

use rustc_hash::FxHashSet;
use tables::{Table, open_all};
use walfeed_core::{Action, Buffer, Lsn, Result, TableName};

use super::arguments::{self, Rights};
use crate::format::native::{Native, Template, table};
use crate::format::{Change, Format, Tag};
use crate::pg::catalog::Catalogs;
use crate::pg::guard;
use crate::pg::sql::{Call, Output, RowSource, Scan};
use crate::value::Values;

pub struct Snapshot {
    tables: Vec<Table>,
    stage: Stage,
    /// The digest of the last `relation` event.
    described: Option<[u8; 32]>,
    rows: u64,
    format: Native,
    /// Of the table that is being read.
    template: Template,
    values: Values,
    out: Buffer,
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
        const KEEP: usize = 4 << 20;
        self.out.reset(KEEP);
        while self.out.is_empty() {
            guard::check_for_interrupts();
            self.stage = match self.stage {
                Stage::Begin => {
                    let plans = self.tables.iter().map(|table| &table.plan);
                    self.format.snapshot_begin(&mut self.out, plans, scan.own_snapshot());
                    Stage::Describe(0)
                }
                Stage::Describe(index) if index == self.tables.len() => {
                    table::snapshot_end(&mut self.out, self.rows);
                    Stage::Done
                }
                Stage::Describe(index) => self.describe(index, scan)?,
                Stage::Read(index) => self.read(index, scan)?,
                Stage::Done => return Ok(None),
            };
        }
        Ok(Some(Output::Text(self.out.bytes())))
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
        Ok(Self {
            tables: open_all(&planner, rights, only, catalogs)?,
            stage: Stage::Begin,
            described: None,
            rows: 0,
            format: Native::new(&options, planner.charset.clone()),
            template: Template::default(),
            values: Values::new(planner.charset, options.values),
            out: Buffer::default(),
        })
    }

    /// An empty table is described too, so that a reader can create it.
    fn describe(&mut self, index: usize, scan: &mut Scan) -> Result<Stage> {
        let Table { is_partitioned, definition, plan, .. } = &self.tables[index];
        // The lock does not stop the caller's own transaction, between two fetches of a cursor.
        definition.check_unchanged(&self.values.charset)?;
        self.template = Template::default();
        if let Some(description) = self.format.description(plan, &self.template)
            && self.described.replace(description.digest) != Some(description.digest)
        {
            table::relation(&mut self.out, &Tag::default(), description);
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
        let (plan, action, values) = (&self.tables[index].plan, Action::Read, &mut self.values);
        if plan.filters.all.is_empty()
            || plan.judge(action, [None, Some(row)], row, values)?.is_some()
        {
            let new = Some(row.cells());
            let change = Change { plan, action, lsn: Lsn(0), old: None, new, only: None };
            self.format.row(&mut self.out, &Tag::default(), &change, &self.template, values)?;
            self.rows += 1;
        }
        Ok(Stage::Read(index))
    }
}
