//! What each event does to the copy. It lasts as long as one connection to the target.

use std::collections::HashMap;
use std::rc::Rc;

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Body, Ddl, Event, Op, Relation, TableName, TextRow};

use crate::rows::{Route, Writer};
use crate::target::{METADATA_SCHEMA, Target};

pub struct Replica<'a> {
    pub target: Target<'a>,
    pub upserts: bool,
    pub writer: Writer,
    /// The tables as the stream last described them.
    described: HashMap<TableName, Rc<Relation>>,
    /// A `ddl` event is held until the `resync` events after it have come, since those say which of
    /// its tables need a reload instead of an ALTER.
    ddl: Option<(Ddl, Vec<TableName>)>,
}

impl<'a> Replica<'a> {
    pub fn new(target: Target<'a>, upserts: bool) -> Self {
        Self { target, upserts, writer: Writer::default(), described: HashMap::new(), ddl: None }
    }

    /// For the events between `begin` and `commit`.
    pub fn apply(&mut self, event: Event) -> Result<()> {
        if event.op() != Op::Resync {
            self.follow_ddl()?;
        }
        match event.body() {
            Body::Row(row) if row.op() != Op::Read => self.change(row.op(), &row.text()?),
            Body::Relation(relation) => self.describe(relation.parse()?),
            Body::Truncate(truncate) => {
                self.close_tables()?;
                let mut tables = truncate.parse()?.tables.into_iter().filter(is_data);
                tables.try_for_each(|name| self.target.truncate(&name))
            }
            Body::Ddl(ddl) => {
                self.ddl = Some((ddl.parse()?, Vec::new()));
                Ok(())
            }
            Body::Resync(resync) => {
                let name = resync.parse()?;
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

    pub fn describe(&mut self, relation: Relation) -> Result<()> {
        if self.writer.route(&relation.name.schema, &relation.name.table).is_some() {
            self.close_tables()?;
        }
        self.described.insert(relation.name.clone(), relation.into());
        Ok(())
    }

    pub fn end_transaction(&mut self) -> Result<()> {
        self.follow_ddl()?;
        match self.target.created_before_ddl.take() {
            Some(_) => self.close_tables(),
            None => Ok(()),
        }
    }

    pub fn commit(&mut self, timeline: u32, position: Lsn, time: &str) -> Result<()> {
        self.writer.send(&mut self.target.session)?;
        self.target.commit(timeline, position, time)
    }

    pub fn mark_stale(&mut self, name: &TableName) -> Result<()> {
        self.close_tables()?;
        if is_data(name) { self.target.mark_stale(name, None) } else { Ok(()) }
    }

    /// As [`Target::follow_labels`].
    pub fn follow_labels(&mut self, also: Option<&Relation>) -> Result<bool> {
        self.close_tables()?;
        self.target.follow_labels(also)
    }

    /// As [`Target::follow_composites`].
    pub fn follow_composites(&mut self) -> Result<bool> {
        let has_made_stale = self.target.follow_composites()?;
        if has_made_stale {
            self.close_tables()?;
        }
        Ok(has_made_stale)
    }

    /// As [`Writer::close_all`].
    pub fn close_tables(&mut self) -> Result<()> {
        self.writer.close_all(&mut self.target.session)
    }

    fn change(&mut self, op: Op, change: &TextRow) -> Result<()> {
        let name = || TableName::new(&change.schema.0, &change.table.0);
        let route = match self.writer.route(&change.schema.0, &change.table.0) {
            Some(route) => route,
            None => self.open(&name())?,
        };
        let Route::Table(queue) = route else { return Ok(()) };
        // An update or a delete before any `ddl` event means that the table is not new after all.
        let awaits_ddl =
            self.target.created_before_ddl == Some(self.writer.relation(queue).table_id);
        let had_rows = awaits_ddl && op != Op::Insert;
        if had_rows || !self.writer.write(&mut self.target, queue, op, change)? {
            self.mark_stale(&name())?;
        }
        Ok(())
    }

    fn open(&mut self, name: &TableName) -> Result<Route> {
        if !is_data(name) {
            return Ok(self.writer.skip(name));
        }
        let relation = self.described.get(name).cloned();
        let relation =
            relation.ok_or_else(|| Error::new(format!("table {name} was not described")))?;
        // Unless the metadata agrees with the event, a table is about to be renamed or replaced.
        if self.target.metadata.name_of(relation.table_id) != Some(name) {
            self.close_tables()?;
        }
        match self.target.follow_relation(&relation)? {
            true => self.writer.open(&mut self.target, &relation, self.upserts),
            false => Ok(self.writer.skip(name)),
        }
    }

    fn follow_ddl(&mut self) -> Result<()> {
        let Some((Ddl { tag, mut tables }, resynced)) = self.ddl.take() else { return Ok(()) };
        self.close_tables()?;
        tables.retain(|table| is_data(&table.relation.name));
        // Drops come first, since another table may take the dropped one's name.
        tables.sort_by_key(|table| !table.dropped);
        for table in tables {
            let (relation, previous) = (Rc::new(table.relation), table.previous.as_ref());
            self.described.remove(previous.unwrap_or(&relation.name));
            let name = &relation.name;
            let followed = if table.dropped {
                self.target.drop_table(&relation)
            } else if table.selected == Some(false) {
                self.target.unselect(&relation, previous)
            } else {
                self.described.insert(name.clone(), relation.clone());
                self.target.follow_ddl(&relation, previous, &tag, resynced.contains(name))
            };
            followed.map_err(|error| error.about(format_args!("could not follow {tag} {name}")))?;
        }
        resynced.iter().try_for_each(|name| self.mark_stale(name))
    }
}

/// False for `apply`'s own metadata tables. The source may have got them since the start, by
/// becoming a target itself.
pub fn is_data(name: &TableName) -> bool {
    name.schema != METADATA_SCHEMA
}
