//! What each event does to the copy. It lasts as long as one connection to the target.

mod load;

use std::collections::HashMap;
use std::rc::Rc;

use super::events::{Change, Ddl, Name, Shape, Truncate};
use super::rows::{Route, Writer};
use super::target::{LEDGER_SCHEMA, Target};
use super::{Arguments, OnConflict};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::reader::{Event, Op};
pub use load::Load;

pub struct Replica<'a> {
    pub target: Target<'a>,
    arguments: &'a Arguments,
    writer: Writer,
    /// The tables as the stream last described them.
    described: HashMap<Name, Rc<Shape>>,
    /// A `ddl` event waits for the `resync` events after it, which say whether old values are kept.
    ddl: Option<(Ddl, Vec<Name>)>,
}

impl<'a> Replica<'a> {
    pub fn new(target: Target<'a>, arguments: &'a Arguments) -> Self {
        Self { target, arguments, writer: Writer::default(), described: HashMap::new(), ddl: None }
    }

    /// For the events between `begin` and `commit`.
    pub fn apply(&mut self, event: Event) -> Result<()> {
        if event.op != Op::Resync {
            self.follow_ddl()?;
        }
        match event.op {
            Op::Insert | Op::Update | Op::Delete => self.change(event.op, &event.parse()?),
            Op::Relation => self.describe(event),
            Op::Truncate => {
                self.writer.close_all(&mut self.target.link)?;
                let Truncate { tables } = event.parse()?;
                tables
                    .iter()
                    .filter(|name| is_data(name))
                    .try_for_each(|name| self.target.truncate(name))
            }
            Op::Ddl => {
                self.ddl = Some((event.parse()?, Vec::new()));
                Ok(())
            }
            Op::Resync => {
                let name: Name = event.parse()?;
                if let Some((_, resynced)) = &mut self.ddl {
                    resynced.push(name);
                    return Ok(());
                }
                self.mark_stale(&name)
            }
            _ => Err(Error::new("the plugin sent a kind of event that this command does not know")
                .hint("Use the walfeed command of the plugin's release.")),
        }
    }

    pub fn describe(&mut self, relation: Event) -> Result<()> {
        let shape: Shape = relation.parse()?;
        if self.writer.route(&shape.name.schema, &shape.name.table).is_some() {
            self.writer.close_all(&mut self.target.link)?;
        }
        self.described.insert(shape.name.clone(), shape.into());
        Ok(())
    }

    pub fn end_transaction(&mut self) -> Result<()> {
        self.follow_ddl()?;
        match self.target.newborn.take() {
            Some(_) => self.writer.close_all(&mut self.target.link),
            None => Ok(()),
        }
    }

    pub fn commit(&mut self, timeline: u32, position: Lsn, time: &str) -> Result<()> {
        self.writer.send(&mut self.target.link)?;
        self.target.commit(timeline, position, time)
    }

    pub fn mark_stale(&mut self, name: &Name) -> Result<()> {
        self.writer.close_all(&mut self.target.link)?;
        if is_data(name) { self.target.mark_stale(name, None) } else { Ok(()) }
    }

    /// As [`Target::follow_labels`].
    pub fn follow_labels(&mut self, also: Option<&Shape>) -> Result<bool> {
        self.writer.close_all(&mut self.target.link)?;
        self.target.follow_labels(also)
    }

    /// As [`Target::follow_composites`].
    pub fn follow_composites(&mut self) -> Result<bool> {
        let has_made_stale = self.target.follow_composites()?;
        if has_made_stale {
            self.writer.close_all(&mut self.target.link)?;
        }
        Ok(has_made_stale)
    }

    fn upserts(&self) -> bool {
        self.arguments.on_conflict == Some(OnConflict::Upsert)
    }

    fn change(&mut self, op: Op, change: &Change) -> Result<()> {
        let name = || Name::new(&change.schema.0, &change.table.0);
        let route = match self.writer.route(&change.schema.0, &change.table.0) {
            Some(route) => route,
            None => self.open(&name())?,
        };
        let Route::Table(at) = route else { return Ok(()) };
        let is_newborn = self.target.newborn == Some(self.writer.shape(at).table_id);
        if is_newborn && op != Op::Insert || !self.writer.write(&mut self.target, at, op, change)? {
            self.mark_stale(&name())?;
        }
        Ok(())
    }

    fn open(&mut self, name: &Name) -> Result<Route> {
        if !is_data(name) {
            return Ok(self.writer.skip(name));
        }
        let shape = self.described.get(name).cloned();
        let shape = shape.ok_or_else(|| Error::new(format!("table {name} was not described")))?;
        // Unless the ledger agrees with the event, tables may be renamed or replaced.
        if self.target.ledger.name_of(shape.table_id) != Some(name) {
            self.writer.close_all(&mut self.target.link)?;
        }
        let upserts = self.upserts();
        match self.target.admit(&shape)? {
            true => self.writer.open(&mut self.target, &shape, upserts),
            false => Ok(self.writer.skip(name)),
        }
    }

    fn follow_ddl(&mut self) -> Result<()> {
        let Some((Ddl { tag, mut tables }, resynced)) = self.ddl.take() else { return Ok(()) };
        self.writer.close_all(&mut self.target.link)?;
        tables.retain(|table| is_data(&table.shape.name));
        // What goes frees its name for what comes.
        tables.sort_by_key(|table| !table.dropped);
        for table in tables {
            let (shape, previous) = (Rc::new(table.shape), table.previous.as_ref());
            self.described.remove(previous.unwrap_or(&shape.name));
            let name = &shape.name;
            let followed = if table.dropped {
                self.target.drop_table(&shape)
            } else if table.selected == Some(false) {
                self.target.unselect(&shape, previous)
            } else {
                self.described.insert(name.clone(), shape.clone());
                self.target.follow(&shape, previous, &tag, resynced.contains(name))
            };
            followed.map_err(|error| error.about(format_args!("could not follow {tag} {name}")))?;
        }
        resynced.iter().try_for_each(|name| self.mark_stale(name))
    }
}

/// The source may have become a copy itself, with a ledger, since the command started.
fn is_data(name: &Name) -> bool {
    name.schema != LEDGER_SCHEMA
}
