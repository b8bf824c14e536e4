//! Writes rows. Changes wait here so that one statement can make many of them, which is far quicker
//! than one each. They keep their order wherever the target could tell the difference.

mod run;
mod statement;
mod table;

use std::collections::HashMap;
use std::rc::Rc;

use super::events::{Change, Name, Shape};
use super::link::Link;
use super::target::Target;
use crate::error::{Error, Result};
use crate::reader::Op;
use run::{Action, Cell, Row};
use table::Table;

const MAX_WAITING_BYTES: usize = 1 << 20;
/// What a value takes besides its text.
const CELL_BYTES: usize = 24;

#[derive(Default)]
pub struct Writer {
    /// By schema and table.
    routes: HashMap<String, HashMap<String, Route>>,
    tables: Vec<Table>,
    /// The tables with changes that wait, in the order of their first.
    busy: Vec<usize>,
    waiting_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Route {
    Skip,
    Table(usize),
}

impl Writer {
    /// `None` until the table is opened or skipped.
    pub fn route(&self, schema: &str, table: &str) -> Option<Route> {
        self.routes.get(schema)?.get(table).copied()
    }

    pub fn shape(&self, table: usize) -> &Rc<Shape> {
        &self.tables[table].shape
    }

    pub fn open(&mut self, target: &mut Target, shape: &Rc<Shape>, upserts: bool) -> Result<Route> {
        let mut table = Table::new(shape.clone(), target.layout(&shape.name)?, upserts)?;
        // Otherwise a key that another source holds is a conflict already.
        if upserts {
            table.others_rows = target.others_rows(&shape.name)?;
        }
        self.tables.push(table);
        Ok(self.set_route(&shape.name, Route::Table(self.tables.len() - 1)))
    }

    pub fn skip(&mut self, name: &Name) -> Route {
        self.set_route(name, Route::Skip)
    }

    fn set_route(&mut self, name: &Name, route: Route) -> Route {
        self.routes.entry(name.schema.clone()).or_default().insert(name.table.clone(), route);
        route
    }

    /// Comes before anything that may change a table.
    pub fn close_all(&mut self, link: &mut Link) -> Result<()> {
        self.send(link)?;
        *self = Self::default();
        Ok(())
    }

    pub fn send(&mut self, link: &mut Link) -> Result<()> {
        self.waiting_bytes = 0;
        self.busy.drain(..).try_for_each(|table| self.tables[table].send(link))
    }

    /// Returns false if the row needs values that only a reload can get.
    pub fn write(
        &mut self,
        target: &mut Target,
        at: usize,
        op: Op,
        change: &Change,
    ) -> Result<bool> {
        let table = &self.tables[at];
        let values = table.cells(&change.new)?;
        if matches!(op, Op::Insert | Op::Read) {
            return self.put_whole(target, at, None, values, &change.unchanged);
        }
        let identity = if table.has_key() { &change.key } else { &change.old };
        let key = table.cells(identity.as_ref().ok_or_else(|| no_identity(&table.shape.name))?)?;
        if op == Op::Delete {
            let row = Row { action: Action::Delete, key: &key, values: &[] };
            return self.add(&mut target.link, at, row, !table.has_key()).map(|()| true);
        }
        // A value that was fetched earlier may be that of a later row with the old key.
        let doubts_old_values = || {
            let entry = target.ledger.get(&table.shape.name);
            let may_have_fetched = table.upserts || entry.is_some_and(|e| e.row_filter.is_some());
            may_have_fetched && !table.keeps_key(&key, &values)
        };
        if change.unchanged.is_empty() || doubts_old_values() {
            return self.put_whole(target, at, Some(&key), values, &change.unchanged);
        }
        let upserts = table.upserts;
        self.update(&mut target.link, at, Action::Update, &key, values.clone())?;
        if upserts && !target.link.found_its_rows()? {
            return self.put_whole(target, at, None, values, &change.unchanged);
        }
        Ok(true)
    }

    /// Inserts a row, or updates the one with `old_key`, after fetching the columns that it lacks.
    fn put_whole(
        &mut self,
        target: &mut Target,
        at: usize,
        old_key: Option<&[Cell]>,
        values: Vec<Cell>,
        lacking: &[String],
    ) -> Result<bool> {
        let table = &self.tables[at];
        let fetched;
        let mut values = values;
        if !lacking.is_empty() {
            let key = values.iter().filter(|cell| table.is_key(cell)).filter_map(|cell| cell.1);
            let columns = table.shape.columns.iter().enumerate();
            let (places, wanted): (Vec<_>, Vec<_>) =
                columns.filter(|(_, column)| lacking.contains(&column.name)).unzip();
            match target.upstream.fetch(&table.shape, &key.collect::<Vec<_>>(), &wanted)? {
                Some(found) => fetched = found,
                None => return Ok(false),
            }
            values.extend(places.into_iter().zip(fetched.iter().map(Option::as_deref)));
            values.sort_by_key(|&(place, _)| place);
        }
        let action = if table.upserts { Action::Upsert } else { Action::Update };
        match old_key {
            Some(key) => self.update(&mut target.link, at, action, key, values)?,
            None => self.insert(&mut target.link, at, values)?,
        }
        Ok(true)
    }

    fn insert(&mut self, link: &mut Link, at: usize, mut values: Vec<Cell>) -> Result<()> {
        let table = &self.tables[at];
        let mut key = Vec::new();
        if table.upserts {
            key.extend(values.extract_if(.., |cell| table.is_key(cell)));
        }
        // Without all of its key, it could not be matched with later changes to the same row.
        let lacks_key = values.iter().any(|cell| table.is_generated(cell) && table.is_key(cell));
        values.retain(|cell| !table.is_generated(cell));
        let action = if key.is_empty() { Action::Insert } else { Action::Upsert };
        self.add(link, at, Row { action, key: &key, values: &values }, lacks_key)
    }

    fn update(
        &mut self,
        link: &mut Link,
        at: usize,
        action: Action,
        key: &[Cell],
        mut values: Vec<Cell>,
    ) -> Result<()> {
        let table = &self.tables[at];
        let keeps_key = table.keeps_key(key, &values);
        if table.upserts && table.has_key() && !keeps_key {
            let new_key: Vec<_> =
                values.iter().filter(|cell| table.is_key(cell)).copied().collect();
            self.add(link, at, Row { action: Action::Delete, key: &new_key, values: &[] }, true)?;
        }
        let table = &self.tables[at];
        values.retain(|cell| !(table.is_generated(cell) || keeps_key && table.is_key(cell)));
        // Its caller asks whether this very row was found.
        let is_a_probe = table.upserts && action == Action::Update;
        self.add(link, at, Row { action, key, values: &values }, !keeps_key || is_a_probe)
    }

    /// A change that `goes_alone` is sent at once, after all that came before it.
    fn add(&mut self, link: &mut Link, at: usize, row: Row, goes_alone: bool) -> Result<()> {
        let minds_order = self.tables[at].minds_order;
        let goes_alone = goes_alone || minds_order && row.action != Action::Insert;
        if goes_alone || minds_order && self.busy != [at] {
            self.send(link)?;
        }
        loop {
            if self.tables[at].is_idle() {
                self.busy.push(at);
            }
            if self.tables[at].try_add(row) {
                break;
            }
            self.send(link)?;
        }
        let bytes = |(_, value): &Cell| CELL_BYTES + value.map_or(0, str::len);
        self.waiting_bytes += row.key.iter().chain(row.values).map(bytes).sum::<usize>();
        // Pieces that fit the socket's buffer keep the target at work while the next is prepared.
        let is_due = self.waiting_bytes >= MAX_WAITING_BYTES
            || self.busy.len() == 1 && self.tables[at].has_only_a_copy_waiting();
        if goes_alone || is_due { self.send(link) } else { Ok(()) }
    }
}

fn no_identity(table: &Name) -> Error {
    Error::new(format!("a change to table {table} does not say which row it is for")).hint(
        "Give the table a primary key or REPLICA IDENTITY FULL at the source, and run once with \
         --reload for it.",
    )
}
