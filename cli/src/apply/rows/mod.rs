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
        self.tables.push(Table::new(shape.clone(), target.layout(&shape.name)?, upserts)?);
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
        let mut values = table.cells(&change.new)?;
        if matches!(op, Op::Insert | Op::Read) {
            return self.insert(target, at, values, &change.unchanged);
        }
        let identity = if table.has_key() { &change.key } else { &change.old };
        let key = table.cells(identity.as_ref().ok_or_else(|| no_identity(&table.shape.name))?)?;
        let link = &mut target.link;
        if op == Op::Delete {
            let row = Row { action: Action::Delete, key: &key, values: &[] };
            return self.add(link, at, row, !table.has_key()).map(|()| true);
        }
        let new_key = || values.iter().filter(|cell| table.is_key(cell));
        let keeps_key = table.has_key() && new_key().eq(&key);
        let is_partial = table.upserts && !change.unchanged.is_empty();
        let action = if table.upserts && !is_partial { Action::Upsert } else { Action::Update };
        let whole = is_partial.then(|| values.clone());
        if table.upserts && table.has_key() && !keeps_key {
            let new_key: Vec<_> = new_key().copied().collect();
            self.add(link, at, Row { action: Action::Delete, key: &new_key, values: &[] }, true)?;
        }
        let table = &self.tables[at];
        values.retain(|cell| {
            !(table.columns[cell.0].is_generated || keeps_key && table.is_key(cell))
        });
        self.add(link, at, Row { action, key: &key, values: &values }, !keeps_key || is_partial)?;
        match whole {
            Some(whole) if !link.found_its_rows()? => {
                self.insert(target, at, whole, &change.unchanged)
            }
            _ => Ok(true),
        }
    }

    fn insert(
        &mut self,
        target: &mut Target,
        at: usize,
        values: Vec<Cell>,
        unchanged: &[String],
    ) -> Result<bool> {
        let table = &self.tables[at];
        let fetched;
        let mut values = values;
        if !unchanged.is_empty() {
            let key = values.iter().filter(|cell| table.is_key(cell)).filter_map(|cell| cell.1);
            let columns = table.shape.columns.iter().enumerate();
            let (places, wanted): (Vec<_>, Vec<_>) =
                columns.filter(|(_, column)| unchanged.contains(&column.name)).unzip();
            match target.upstream.fetch(&table.shape, &key.collect::<Vec<_>>(), &wanted)? {
                Some(found) => fetched = found,
                None => return Ok(false),
            }
            values.extend(places.into_iter().zip(fetched.iter().map(Option::as_deref)));
            values.sort_by_key(|&(place, _)| place);
        }
        let mut key = Vec::new();
        if table.upserts {
            key.extend(values.extract_if(.., |cell| table.is_key(cell)));
        }
        // The hash of an insert's key needs every part of it.
        let lacks_key =
            values.iter().any(|cell| table.columns[cell.0].is_generated && table.is_key(cell));
        values.retain(|&(place, _)| !table.columns[place].is_generated);
        let action = if key.is_empty() { Action::Insert } else { Action::Upsert };
        self.add(&mut target.link, at, Row { action, key: &key, values: &values }, lacks_key)?;
        Ok(true)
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
        if goes_alone || self.waiting_bytes >= MAX_WAITING_BYTES { self.send(link) } else { Ok(()) }
    }
}

fn no_identity(table: &Name) -> Error {
    Error::new(format!("a change to table {table} does not say which row it is for")).hint(
        "Give the table a primary key or REPLICA IDENTITY FULL at the source, and run once with \
         --reload for it.",
    )
}
