//! What each event does to the copy. It lasts as long as one connection to the target.

use std::collections::HashMap;
use std::rc::Rc;

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Body, Ddl, DdlTable, Event, Op, Relation, Resync, TableName, TextRow};

use crate::load::Loads;
use crate::rows::{Route, Writer};
use crate::schema::columns::{has_another_key, takes_more};
use crate::target::Target;

pub struct Replica<'a> {
    pub target: Target<'a>,
    pub upserts: bool,
    pub writer: Writer,
    pub loads: Loads,
    /// During a step of a load, the table as the chunk describes it.
    chunk: Option<Rc<Relation>>,
    /// The tables as the stream last described them.
    described: HashMap<TableName, Rc<Relation>>,
    /// A `ddl` event is held until the `resync` events after it have come, since those say which of
    /// its tables need a reload instead of an ALTER.
    ddl: Option<(Ddl, Vec<Resync>)>,
    /// Set at each `ddl` event, for whoever wants to look at the source's catalogs after one.
    pub has_followed_ddl: bool,
}

impl<'a> Replica<'a> {
    pub fn new(target: Target<'a>, upserts: bool) -> Self {
        let (writer, loads, chunk, described, ddl, has_followed_ddl) = Default::default();
        Self { target, upserts, writer, loads, chunk, described, ddl, has_followed_ddl }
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
                let mut names = Vec::new();
                for name in truncate.parse()?.tables {
                    match self.loads.is_aside(&name) {
                        true => self.mark_stale(&name)?,
                        false => names.extend(self.target.is_copied(&name)?.then_some(name)),
                    }
                }
                self.target.truncate(&names)
            }
            Body::Ddl(ddl) => {
                self.ddl = Some((ddl.parse()?, Vec::new()));
                Ok(())
            }
            Body::Resync(resync) => {
                let resync = resync.parse()?;
                if let Some((_, resynced)) = &mut self.ddl {
                    resynced.push(resync);
                    return Ok(());
                }
                self.resync(&resync)
            }
            _ => Err(Error::new("the plugin sent a kind of event that this command does not know")
                .hint("Use the walfeed command of the plugin's release.")),
        }
    }

    /// For the events of a step of a load.
    pub fn apply_step(&mut self, event: Event) -> Result<()> {
        match event.body() {
            Body::Row(row) => return self.change(Op::Read, &row.text()?),
            Body::Relation(relation) => {
                self.close_tables()?;
                self.chunk = Some(Rc::new(relation.parse()?));
            }
            Body::LoadBegin(name) => {
                let name = name.parse()?;
                self.loads.side.iter_mut().for_each(|side| side.has_begun |= *side.name() == name);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn end_step(&mut self) -> Result<()> {
        self.chunk = None;
        self.close_tables()
    }

    /// For a new connection to the source, whose loader knows only what is stored.
    pub fn forget_loads(&mut self) -> Result<()> {
        self.close_tables()?;
        self.loads.give_up_side(&mut self.target)?;
        self.loads = Loads::default();
        Ok(())
    }

    pub fn describe(&mut self, relation: Relation) -> Result<()> {
        let name = &relation.name;
        if self.writer.route(&name.schema, &name.table).is_some() || self.loads.is_aside(name) {
            self.close_tables()?;
        }
        self.described.insert(relation.name.clone(), relation.into());
        Ok(())
    }

    pub fn end_transaction(&mut self) -> Result<()> {
        self.follow_ddl()?;
        let unconfirmed = self.target.created_before_ddl.take();
        let name = unconfirmed.and_then(|table_id| self.target.metadata.name_of(table_id).cloned());
        name.map_or(Ok(()), |name| self.mark_stale(&name))
    }

    pub fn commit(
        &mut self,
        timeline: u32,
        position: Lsn,
        last: Option<(Lsn, &str)>,
    ) -> Result<()> {
        self.loads
            .side
            .iter_mut()
            .filter(|side| side.has_begun)
            .try_for_each(|side| side.flush(&mut self.target))?;
        self.writer.finish(&mut self.target.session)?;
        self.target.commit(timeline, position, last)
    }

    pub fn mark_stale(&mut self, name: &TableName) -> Result<()> {
        self.close_tables()?;
        self.loads.give_up(&mut self.target, name)?;
        if self.target.is_copied(name)? { self.target.mark_stale(name, None) } else { Ok(()) }
    }

    /// The loader brings the rows of the partitions that were added.
    fn resync(&mut self, Resync { name, reason, partial }: &Resync) -> Result<()> {
        let takes_changes =
            self.target.metadata.get(name).is_some_and(|entry| entry.state.takes_changes());
        match partial {
            Some(partial) if takes_changes => {
                self.close_tables()?;
                self.target.remove_partitions(name, &partial.removed)
            }
            Some(partial)
                if *partial == Default::default() && self.target.metadata.is_stale(name) =>
            {
                Ok(())
            }
            _ => {
                if matches!(&**reason, "feed" | "publication" | "rename") {
                    self.target.source.outdate_filter(name);
                }
                self.mark_stale(name)
            }
        }
    }

    /// As [`Target::add_labels_early`].
    pub fn add_labels_early(&mut self, relation: &Relation) -> Result<bool> {
        if self.target.would_alter_types(relation) {
            self.make_way()?;
        }
        self.target.add_labels_early(relation)
    }

    /// Comes before anything that a second connection could hold a lock on, or would not see, is altered.
    pub fn make_way(&mut self) -> Result<()> {
        self.close_tables()?;
        let loaded = self.loads.side.as_ref().map(|side| side.name().clone());
        loaded.map_or(Ok(()), |name| self.mark_stale(&name))
    }

    /// As [`Writer::close_all`].
    pub fn close_tables(&mut self) -> Result<()> {
        if let Some(side) = &mut self.loads.side {
            side.with(&mut self.target, |writer, target| writer.close_all(&mut target.session))?;
        }
        self.writer.close_all(&mut self.target.session)
    }

    fn change(&mut self, op: Op, change: &TextRow) -> Result<()> {
        let name = || TableName::new(&change.schema.0, &change.table.0);
        let is_aside =
            |aside: &TableName| aside.table == change.table.0 && aside.schema == change.schema.0;
        if self.loads.side.as_ref().is_some_and(|side| side.has_begun && is_aside(side.name())) {
            return if self.change_aside(op, change)? { Ok(()) } else { self.mark_stale(&name()) };
        }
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

    /// Returns false if the load must start over.
    fn change_aside(&mut self, op: Op, change: &TextRow) -> Result<bool> {
        let Some(side) = &mut self.loads.side else { return Ok(false) };
        let route = side.with(&mut self.target, |writer, _| {
            Ok(writer.route(&change.schema.0, &change.table.0))
        })?;
        let mut opening = None;
        if route.is_none() {
            let loaded = side.relation.clone();
            let relation = self.description(&loaded.name)?;
            if relation.table_id != loaded.table_id
                || !relation.has_same_columns(&loaded)
                || self.target.would_alter_types(&relation)
            {
                return Ok(false);
            }
            // Partitions can have different keys, and the second connection holds the table's lock.
            if self.target.has_outdated_key(&loaded, &relation)? {
                self.loads.give_up_side(&mut self.target)?;
                return self.target.drop_outdated_key(&loaded, &relation).map(|()| false);
            }
            let mode =
                self.loads.mode(&mut self.target, &relation, self.upserts, self.chunk.is_some())?;
            opening = mode.map(|mode| (relation, mode));
        }
        let Some(side) = &mut self.loads.side else { return Ok(false) };
        side.with(&mut self.target, |writer, target| {
            let opened = opening.map(|(relation, mode)| writer.open(target, &relation, mode));
            let Some(Route::Table(queue)) = opened.transpose()?.or(route) else { return Ok(false) };
            writer.write(target, queue, op, change)
        })
    }

    fn description(&self, name: &TableName) -> Result<Rc<Relation>> {
        let relation = self.chunk.as_ref().or_else(|| self.described.get(name)).cloned();
        relation.ok_or_else(|| Error::new(format!("table {name} was not described")))
    }

    fn open(&mut self, name: &TableName) -> Result<Route> {
        if !self.target.is_copied(name)? {
            return Ok(self.writer.skip(name));
        }
        let relation = self.description(name)?;
        if !self.target.metadata.is_stale(name) && self.target.would_alter_types(&relation) {
            self.make_way()?;
        }
        // Unless the metadata agrees with the event, a table is about to be renamed or replaced.
        if self.target.metadata.name_of(relation.table_id) != Some(name) {
            self.close_tables()?;
            self.give_up_side_of(&relation)?;
        }
        let mode = match self.target.follow_relation(&relation)? {
            true => {
                self.loads.mode(&mut self.target, &relation, self.upserts, self.chunk.is_some())?
            }
            false => None,
        };
        match mode {
            Some(mode) => self.writer.open(&mut self.target, &relation, mode),
            None => Ok(self.writer.skip(name)),
        }
    }

    /// For before the first connection alters a table that the second may have locked.
    fn give_up_side_of(&mut self, relation: &Relation) -> Result<()> {
        let loaded = self.loads.side.as_ref().map(|side| side.relation.clone());
        let loaded =
            loaded.filter(|each| each.table_id == relation.table_id || each.name == relation.name);
        loaded.map_or(Ok(()), |loaded| self.mark_stale(&loaded.name))
    }

    /// Whether a statement leaves the target's table as it is. One that moves partitions describes
    /// the table by any of them, and the key of each comes with its rows.
    fn is_unaltered(&self, table: &DdlTable, resync: Option<&Resync>) -> bool {
        let stored = self
            .target
            .metadata
            .get(&table.relation.name)
            .and_then(|entry| entry.relation.as_ref());
        let new = &table.relation;
        let is_same = |old: &Rc<Relation>| {
            old.table_id == new.table_id && old.has_same_columns(new) && !takes_more(old, new)
        };
        match resync {
            _ if !stored.is_some_and(is_same) || table.dropped || table.selected.is_some() => false,
            Some(resync) => resync.partial.is_some(),
            None => {
                self.loads.is_aside(&new.name)
                    && stored.is_some_and(|old| !has_another_key(old, new))
            }
        }
    }

    fn follow_ddl(&mut self) -> Result<()> {
        let Some((Ddl { tag, tables, partitions }, resynced)) = self.ddl.take() else {
            return Ok(());
        };
        self.close_tables()?;
        self.loads.forget_sweeps();
        self.has_followed_ddl = true;
        let about = |name: &TableName| {
            let subject = format!("could not follow {tag} {name}");
            move |error: Error| error.about(subject)
        };
        let mut changed = Vec::new();
        for table in tables {
            let resync = resynced.iter().find(|resync| resync.name == table.relation.name);
            if self.target.is_copied(&table.relation.name)? && !self.is_unaltered(&table, resync) {
                self.give_up_side_of(&table.relation)?;
                self.described.remove(table.previous.as_ref().unwrap_or(&table.relation.name));
                changed.push((table, resync.is_some_and(|resync| resync.partial.is_none())));
            }
        }
        // Drops come first, since another table may take a dropped one's name.
        let dropped: Vec<_> =
            changed.iter().filter(|(it, _)| it.dropped).map(|(it, _)| &it.relation).collect();
        if let Some(first) = dropped.first() {
            self.target.drop_tables(&dropped).map_err(about(&first.name))?;
        }
        let (is_attach, mut absorbed) =
            (resynced.iter().any(|it| it.reason == "attach"), Vec::new());
        for (table, needs_reload) in changed.into_iter().filter(|(table, _)| !table.dropped) {
            let (relation, previous) = (Rc::new(table.relation), table.previous.as_ref());
            let followed = match table.selected {
                Some(false) if is_attach => {
                    self.target.absorb(&relation).map(|name| absorbed.extend(name))
                }
                Some(false) => self.target.unselect(&relation, previous),
                _ => {
                    if self.target.would_alter_types(&relation) {
                        self.make_way()?;
                    }
                    self.described.insert(relation.name.clone(), relation.clone());
                    self.target.follow_ddl(&relation, previous, &tag, needs_reload)
                }
            };
            followed.map_err(about(&relation.name))?;
        }
        for partition in &partitions {
            if self.target.mirrors_partition(partition)? {
                self.make_way()?;
                self.target.follow_partition(partition).map_err(about(&partition.name))?;
            }
        }
        absorbed.iter().try_for_each(|name| self.target.drop_unless_attached(name))?;
        resynced.iter().try_for_each(|resync| self.resync(resync))
    }
}
