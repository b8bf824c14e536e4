//! A target table that is taking rows, and the changes that wait for it.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::rc::Rc;

use super::run::{Action, Cell, Row, Run};
use super::statement;
use crate::apply::events::{Fields, Shape};
use crate::apply::link::{Link, Missing};
use crate::apply::target::{Layout, TargetColumn};
use crate::error::{Error, Result};

/// COPY is the quickest way in, but to begin one means waiting for all that came before.
const BYTES_WORTH_A_COPY: usize = 64 << 10;

pub struct Table {
    pub shape: Rc<Shape>,
    /// One for each of the shape's.
    pub columns: Vec<TargetColumn>,
    pub own_rows: String,
    /// A condition for the rows that another source has put there, which must be left alone.
    pub others_rows: Option<String>,
    pub upserts: bool,
    pub minds_order: bool,
    key_width: usize,
    runs: Vec<Run>,
    /// Each row's last change, as a run and a number in it, by a hash of the key.
    waiting: HashMap<u64, (usize, usize)>,
}

impl Table {
    pub fn new(shape: Rc<Shape>, layout: Layout, upserts: bool) -> Result<Self> {
        let columns = shape.columns.iter().map(|column| {
            layout.column(&column.name).cloned().ok_or_else(|| {
                let (column, table) = (&column.name, &shape.name);
                Error::new(format!("column \"{column}\" of table {table} is not in the target"))
                    .hint("Add it there, have it added and loaded with --reload, or add -o ddl=on.")
            })
        });
        let key: Vec<_> = shape.key().map(|column| &*column.name).collect();
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            minds_order: layout.minds_order(&key),
            key_width: key.len(),
            own_rows: layout.own_rows,
            others_rows: None,
            shape,
            upserts,
            runs: Vec::new(),
            waiting: HashMap::new(),
        })
    }

    pub fn has_key(&self) -> bool {
        self.key_width > 0
    }

    pub fn is_key(&self, &(place, _): &Cell) -> bool {
        self.shape.columns[place].key
    }

    pub fn is_generated(&self, &(place, _): &Cell) -> bool {
        self.columns[place].is_generated
    }

    pub fn keeps_key(&self, old_key: &[Cell], values: &[Cell]) -> bool {
        self.has_key() && values.iter().filter(|cell| self.is_key(cell)).eq(old_key)
    }

    pub fn cells<'a>(&self, fields: &'a Fields) -> Result<Vec<Cell<'a>>> {
        let mut columns = self.shape.columns.iter();
        let mut cells = Vec::with_capacity(fields.0.len());
        for (name, value) in &fields.0 {
            if !columns.any(|column| column.name == name.0) {
                let table = &self.shape.name;
                return Err(Error::new(format!("a row does not fit the description of {table}")));
            }
            let place = self.columns.len() - columns.len() - 1;
            cells.push((place, value.as_ref().map(|text| &*text.0)));
        }
        Ok(cells)
    }

    pub fn has_only_a_copy_waiting(&self) -> bool {
        matches!(&self.runs[..], [run] if is_worth_a_copy(run))
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// Returns false if the change must wait until those before it have been sent.
    pub fn try_add(&mut self, row: Row) -> bool {
        let suitable = self.runs.iter().position(|run| run.suits(row));
        let hash = self.has_key().then(|| self.hash_key(row));
        if let Some(&(run, number)) = hash.and_then(|hash| self.waiting.get(&hash))
            && self.runs[run].action >= row.action
        {
            return suitable == Some(run)
                && matches!(row.action, Action::Update | Action::Upsert)
                && self.runs[run].replace(number, row);
        }
        let run = suitable.unwrap_or_else(|| {
            self.runs.push(Run::new(row));
            self.runs.len() - 1
        });
        let number = self.runs[run].push(row);
        self.waiting.extend(hash.map(|hash| (hash, (run, number))));
        true
    }

    pub fn send(&mut self, link: &mut Link) -> Result<()> {
        self.waiting = HashMap::new();
        let mut runs = std::mem::take(&mut self.runs);
        runs.sort_by_key(|run| run.action);
        for run in &runs {
            let missing = match run.action {
                Action::Insert if is_worth_a_copy(run) => {
                    link.copy(&self.shape, statement::copy(self, run), &run.lines())?;
                    continue;
                }
                Action::Update if !self.upserts => Missing::Conflict { verb: "update" },
                Action::Delete if !self.upserts => Missing::Conflict { verb: "delete" },
                _ => Missing::Harmless,
            };
            link.queue(&self.shape, &statement::change(self, run), &run.arrays(), missing)?;
        }
        Ok(())
    }

    fn hash_key(&self, row: Row) -> u64 {
        let cells = if row.action == Action::Insert { row.values } else { row.key };
        let key = cells.iter().filter(|cell| self.is_key(cell));
        key.fold(0, |hash, (_, value)| self.waiting.hasher().hash_one((hash, value)))
    }
}

fn is_worth_a_copy(run: &Run) -> bool {
    run.action == Action::Insert && run.bytes() >= BYTES_WORTH_A_COPY
}
