//! Writes rows. Changes wait here so that one statement can make many of them, which is far quicker
//! than one each. They keep their order wherever the target could tell the difference.

mod batch;
mod binary;
mod checks;
mod queue;
mod statement;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::rc::Rc;

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::{Op, Relation, TableName, TextRow};

use crate::session::Session;
use crate::target::Target;
use batch::{Action, Cell, Row};
pub use binary::Encoder;
use queue::Queue;
use table::Table;

/// Changes gather for as long as the target is busy, between these two sizes. The longer they do, the more
/// of them are to the same rows, and become one.
const WAITING_BYTES: RangeInclusive<usize> = 64 << 10..=8 << 20;

#[derive(Default)]
pub struct Writer {
    /// By schema and table.
    routes: HashMap<String, HashMap<String, Route>>,
    queues: Vec<Queue>,
    /// The indexes of the queues that are not empty, in the order of their first changes.
    busy: Vec<usize>,
    /// Those that have sent anything since [`Self::finish`].
    written: BTreeSet<usize>,
    waiting_bytes: usize,
}

/// How a table takes its rows.
#[derive(Default)]
pub struct Mode {
    pub upserts: bool,
    /// Whether a row that lacks values is one that a later event deletes or moves.
    pub is_unsettled: bool,
    /// A table that gets the key of each row that is written.
    pub written_keys: Option<Rc<Relation>>,
}

#[derive(Clone, Copy)]
pub enum Route {
    Skip,
    /// An index into the writer's queues.
    Table(usize),
}

impl Writer {
    /// `None` until the table is opened or skipped.
    pub fn route(&self, schema: &str, table: &str) -> Option<Route> {
        self.routes.get(schema)?.get(table).copied()
    }

    pub fn relation(&self, table: usize) -> &Rc<Relation> {
        &self.queues[table].table.relation
    }

    pub fn open(
        &mut self,
        target: &mut Target,
        relation: &Rc<Relation>,
        Mode { upserts, is_unsettled, written_keys }: Mode,
    ) -> Result<Route> {
        let mut table = Table::new(relation.clone(), target, upserts)?;
        // An upsert must not overwrite another source's row. Without upserts, that is a conflict
        // anyway.
        if upserts {
            table.other_sources_rows = target.other_sources_rows(&relation.name)?;
        }
        if let Some(keys) = written_keys {
            table.written_keys = Some(self.queues.len());
            self.queues.push(Queue::new(Table::new(keys, target, false)?));
        }
        table.is_unsettled = is_unsettled;
        self.queues.push(Queue::new(table));
        Ok(self.set_route(&relation.name, Route::Table(self.queues.len() - 1)))
    }

    pub fn skip(&mut self, name: &TableName) -> Route {
        self.set_route(name, Route::Skip)
    }

    fn set_route(&mut self, name: &TableName, route: Route) -> Route {
        self.routes.entry(name.schema.clone()).or_default().insert(name.table.clone(), route);
        route
    }

    /// Sends the queued changes and forgets every table. Call it before altering one.
    pub fn close_all(&mut self, session: &mut Session) -> Result<()> {
        self.finish(session)?;
        *self = Self::default();
        Ok(())
    }

    /// Sends the queued changes, for a commit.
    pub fn finish(&mut self, session: &mut Session) -> Result<()> {
        self.send(session)?;
        let mut written = std::mem::take(&mut self.written).into_iter();
        written.try_for_each(|table| self.queues[table].check_definition(session))
    }

    pub fn send(&mut self, session: &mut Session) -> Result<()> {
        self.waiting_bytes = 0;
        self.written.extend(&self.busy);
        self.busy.drain(..).try_for_each(|table| self.queues[table].send(session))
    }

    /// Returns false if the row needs values that only a reload can get.
    pub fn write(
        &mut self,
        target: &mut Target,
        queue: usize,
        op: Op,
        change: &TextRow,
    ) -> Result<bool> {
        let table = &self.queues[queue].table;
        let values = table.cells(&change.new)?;
        if let Some(written_keys) = table.written_keys.filter(|_| op != Op::Delete) {
            let key: Vec<_> = values
                .iter()
                .filter(|cell| table.is_key(cell))
                .map(|cell| cell.1)
                .enumerate()
                .collect();
            let row = Row { action: Action::Insert, key: &[], values: &key };
            self.add(&mut target.session, written_keys, row, false)?;
        }
        let table = &self.queues[queue].table;
        let is_fleeting = table.is_unsettled && !change.unchanged.is_empty();
        if matches!(op, Op::Insert | Op::Read) {
            if is_fleeting {
                return Ok(true);
            }
            return self.write_whole_row(target, queue, op, None, values, &change.unchanged);
        }
        let identity = if table.has_key() { &change.key } else { &change.old };
        let Some(identity) = identity else { return Err(no_identity(target, &table.relation)?) };
        let key = table.cells(identity)?;
        if op == Op::Delete || !table.keeps_key(&key, &values) {
            target.refuse_cascade_into_copy(&table.relation.name, &table.target)?;
        }
        if op == Op::Delete || (is_fleeting && !table.keeps_key(&key, &values)) {
            let row = Row { action: Action::Delete, key: &key, values: &[] };
            return self.add(&mut target.session, queue, row, !table.has_key()).map(|()| true);
        }
        // If the key changes, the target's unchanged values cannot be trusted: they may have been
        // fetched from a later row that had taken the old key. So fetch them again.
        let must_fetch_again = || {
            let entry = target.metadata.get(&table.relation.name);
            let may_have_fetched = table.upserts || entry.is_some_and(|e| e.row_filter.is_some());
            may_have_fetched && !table.keeps_key(&key, &values)
        };
        if change.unchanged.is_empty() || must_fetch_again() {
            return self.write_whole_row(target, queue, op, Some(&key), values, &change.unchanged);
        }
        let upserts = table.upserts && !is_fleeting;
        self.update(&mut target.session, queue, Action::Update, &key, values.clone())?;
        if upserts && !target.session.found_its_rows()? {
            return self.write_whole_row(target, queue, op, None, values, &change.unchanged);
        }
        Ok(true)
    }

    /// Inserts a row, or updates the one with `old_key`, after fetching the columns that it lacks.
    fn write_whole_row(
        &mut self,
        target: &mut Target,
        queue: usize,
        op: Op,
        old_key: Option<&[Cell]>,
        values: Vec<Cell>,
        lacking: &[String],
    ) -> Result<bool> {
        let table = &self.queues[queue].table;
        let fetched;
        let mut values = values;
        if !lacking.is_empty() {
            let key = values.iter().filter(|cell| table.is_key(cell)).filter_map(|cell| cell.1);
            let columns = table.relation.columns.iter().enumerate();
            let (indexes, wanted): (Vec<_>, Vec<_>) =
                columns.filter(|(_, column)| lacking.contains(&column.name)).unzip();
            match target.source.fetch(&table.relation, &key.collect::<Vec<_>>(), &wanted)? {
                Some(found) => fetched = found,
                None => return Ok(false),
            }
            values.extend(indexes.into_iter().zip(fetched.iter().map(Option::as_deref)));
            values.sort_by_key(|&(index, _)| index);
        }
        let action = if table.upserts { Action::Upsert } else { Action::Update };
        match old_key {
            Some(key) => self.update(&mut target.session, queue, action, key, values)?,
            None => self.insert(&mut target.session, queue, op, values)?,
        }
        Ok(true)
    }

    fn insert(
        &mut self,
        session: &mut Session,
        queue: usize,
        op: Op,
        mut values: Vec<Cell>,
    ) -> Result<()> {
        let table = &self.queues[queue].table;
        let mut key = Vec::new();
        if table.upserts {
            key.extend(values.extract_if(.., |cell| table.is_key(cell)));
        }
        // Without its generated key columns, the row could not be matched with later changes to it.
        let lacks_key = values.iter().any(|cell| table.is_generated(cell) && table.is_key(cell));
        values.retain(|cell| !table.is_generated(cell));
        let action = if key.is_empty() { Action::Insert } else { Action::Upsert };
        // A check's function may read the rows that were inserted just before.
        let goes_alone = lacks_key || table.target.has_reading_checks && op == Op::Insert;
        self.add(session, queue, Row { action, key: &key, values: &values }, goes_alone)
    }

    fn update(
        &mut self,
        session: &mut Session,
        queue: usize,
        action: Action,
        key: &[Cell],
        mut values: Vec<Cell>,
    ) -> Result<()> {
        let table = &self.queues[queue].table;
        let keeps_key = table.keeps_key(key, &values);
        if table.upserts && table.has_key() && !keeps_key {
            let new_key: Vec<_> =
                values.iter().filter(|cell| table.is_key(cell)).copied().collect();
            self.add(
                session,
                queue,
                Row { action: Action::Delete, key: &new_key, values: &[] },
                true,
            )?;
        }
        let table = &self.queues[queue].table;
        values.retain(|cell| !(table.is_generated(cell) || keeps_key && table.is_key(cell)));
        // `write` will ask whether this very row was found, so it needs a statement to itself.
        let is_a_probe = table.upserts && action == Action::Update;
        self.add(session, queue, Row { action, key, values: &values }, !keeps_key || is_a_probe)
    }

    /// A change that `goes_alone` is sent at once, after all that came before it.
    fn add(
        &mut self,
        session: &mut Session,
        queue: usize,
        row: Row,
        goes_alone: bool,
    ) -> Result<()> {
        let is_order_sensitive = self.queues[queue].table.is_order_sensitive;
        let goes_alone = goes_alone || is_order_sensitive && row.action != Action::Insert;
        if goes_alone || is_order_sensitive && self.busy != [queue] {
            self.send(session)?;
        }
        loop {
            if self.queues[queue].is_idle() {
                self.busy.push(queue);
            }
            if let Some(bytes) = self.queues[queue].try_add(row) {
                self.waiting_bytes += bytes;
                break;
            }
            self.send(session)?;
        }
        let is_due = self.waiting_bytes > *WAITING_BYTES.end()
            || WAITING_BYTES.contains(&self.waiting_bytes) && session.is_idle();
        if goes_alone || is_due { self.send(session) } else { Ok(()) }
    }
}

fn no_identity(target: &mut Target, Relation { name, table_id, .. }: &Relation) -> Result<Error> {
    let hint = match target.source.has_children(*table_id)? {
        true => one_line(&format!(
            "The key of a partition or a child counts only if it is unique across the table. To copy each \
             by its own key, run with [[snapshot]]=incremental [[options]] partitions=leaf from now on. Or \
             give each REPLICA IDENTITY FULL at the source, and run once with [[reload]] {}.{}",
            name.schema, name.table
        )),
        false => "Give the table a primary key or REPLICA IDENTITY FULL at the source, and run once with \
                  [[reload]] for it."
            .into(),
    };
    Ok(Error::new(format!("a change to table {name} does not say which row it is for")).hint(hint))
}
