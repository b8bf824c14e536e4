//! `walfeed.snapshot`: the existing rows, through the stream's plans and encoders.

mod tables;

use tables::{Table, open_all};

use crate::error::Result;
use crate::format::native::row::{Row, RowWriter};
use crate::format::native::{Tag, snapshot, table};
use crate::json::Buffer;
use crate::pg::datum::Cell;
use crate::pg::decoding::Action;
use crate::pg::guard;
use crate::pg::sql::{Call, Output, RowSource, TableScan};
use crate::value::Values;

pub struct Snapshot {
    tables: Vec<Table>,
    stage: Stage,
    scan: Option<TableScan>,
    relations: bool,
    described: Option<[u8; 32]>,
    rows: u64,
    writer: RowWriter,
    values: Values,
    out: Buffer,
}

#[derive(Clone, Copy)]
enum Stage {
    Begin,
    /// By the table's place.
    Describe(usize),
    Read(usize),
    Done,
}

impl RowSource for Snapshot {
    fn start(call: &Call) -> Result<Self> {
        let (options, mut planner, charset) = super::start_planner(call)?;
        planner.check_names(&charset)?;
        Ok(Self {
            tables: open_all(&planner, call.view(), &charset)?,
            stage: Stage::Begin,
            scan: None,
            relations: options.relations,
            described: None,
            rows: 0,
            writer: RowWriter::new(&options),
            values: Values::new(charset, options.values),
            out: Buffer::default(),
        })
    }

    fn next(&mut self, call: &Call) -> Result<Option<Output<'_>>> {
        const KEEP: usize = 4 << 20;
        self.out.reset(KEEP);
        while self.out.len() == 0 {
            guard::check_for_interrupts();
            self.stage = match self.stage {
                Stage::Begin => {
                    let groups = self
                        .tables
                        .chunk_by(|one, other| one.plan.reported.oid == other.plan.reported.oid);
                    snapshot::begin(&mut self.out, groups.map(|group| &group[0].plan.reported));
                    Stage::Describe(0)
                }
                Stage::Describe(place) if place == self.tables.len() => {
                    snapshot::end(&mut self.out, self.rows);
                    Stage::Done
                }
                Stage::Describe(place) => self.describe(place, call)?,
                Stage::Read(place) => self.read(place)?,
                Stage::Done => return Ok(None),
            };
        }
        Ok(Some(Output::Text(self.out.bytes())))
    }

    fn close(&mut self) {
        if let Some(scan) = self.scan.take() {
            scan.close();
        }
    }
}

impl Snapshot {
    /// An empty table is described too, so that a reader can create it.
    fn describe(&mut self, place: usize, call: &Call) -> Result<Stage> {
        let Table { oid, is_partitioned, definition, plan } = &self.tables[place];
        // The lock does not stop the caller's own transaction, between two fetches of a cursor.
        definition.check_unchanged(&self.values.charset)?;
        if self.relations {
            let description = table::description(plan, &self.values.charset);
            if self.described.replace(description.digest) != Some(description.digest) {
                table::relation(&mut self.out, &Tag::default(), &description.bytes);
            }
        }
        self.scan = (!is_partitioned).then(|| TableScan::open(*oid, call));
        Ok(Stage::Read(place))
    }

    /// Reads one row, and writes it if it passes.
    #[inline]
    fn read(&mut self, place: usize) -> Result<Stage> {
        let plan = &self.tables[place].plan;
        let write = |cells: &[Cell]| {
            if let Some(action) =
                plan.filters.judge(Action::Read, None, Some(cells), &mut self.values.labels)?
            {
                let row = Row { plan, action, old: None, new: Some(cells), only: None };
                self.writer.write(&mut self.out, &Tag::default(), &row, &mut self.values)?;
                self.rows += 1;
            }
            Ok(Stage::Read(place))
        };
        self.scan.as_mut().and_then(|scan| scan.next(&plan.layout, write)).unwrap_or_else(|| {
            self.close();
            Ok(Stage::Describe(place + 1))
        })
    }
}
