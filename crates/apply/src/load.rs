//! What the events of a load do to the copy.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Body, Event, Op, Relation, TableName};
use walfeed_client::sink::{Load, Scope};

use crate::replica::{Replica, is_data};
use crate::rows::Route;

/// A first load takes every table, and a reload those that are stale.
pub struct Loading {
    is_reload: bool,
    /// The tables that are left out, because the source cannot load them.
    held: HashSet<TableName>,
    /// Each table's first `relation` event, and whether to upsert because the target has rows.
    begun: HashMap<TableName, (Rc<Relation>, bool)>,
}

impl Loading {
    pub fn begin(load: Load, held: HashSet<TableName>, replica: &mut Replica) -> (Self, Scope) {
        let excluded = held.iter().cloned().collect();
        let loading = Self { is_reload: load.is_reload, held, begun: HashMap::new() };
        if !load.is_reload {
            return (loading, Scope::All);
        }
        replica.target.source.forget_filters();
        let (metadata, mut wanted, mut unwanted) = (&replica.target.metadata, vec![], vec![]);
        for (name, entry) in metadata.entries() {
            match metadata.is_stale(name) {
                true => wanted.push(name.clone()),
                false => unwanted.extend(entry.table_id),
            }
        }
        (loading, Scope::Partial { wanted, unwanted, excluded })
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.begun.keys()
    }

    pub fn apply(&mut self, replica: &mut Replica, event: Event) -> Result<()> {
        if let Body::Row(row) = event.body() {
            let row = row.text()?;
            if let Some(Route::Table(queue)) = replica.writer.route(&row.schema.0, &row.table.0) {
                replica.writer.write(&mut replica.target, queue, Op::Read, &row)?;
            }
            return Ok(());
        }
        replica.close_tables()?;
        match event.body() {
            Body::Relation(relation) => self.begin_table(replica, Rc::new(relation.parse()?)),
            Body::SnapshotEnd => self.unselect_absent(replica),
            _ => Ok(()),
        }
    }

    fn begin_table(&mut self, replica: &mut Replica, relation: Rc<Relation>) -> Result<()> {
        let (name, target) = (&relation.name, &mut replica.target);
        let metadata = &target.metadata;
        let is_stale = metadata.is_stale(name)
            || metadata.name_of(relation.table_id).is_some_and(|known| metadata.is_stale(known));
        let upserts = if let Some((first, upserts)) = self.begun.get(name) {
            // Another partition, whose rows need not be unique by the first one's key.
            target.drop_outdated_key(first, &relation)?;
            *upserts
        } else if is_data(name) && (is_stale || !self.is_reload) {
            let prepared = target.prepare_load(&relation);
            prepared.map_err(|error| error.about(format_args!("could not load table {name}")))?;
            let any_row = format!("SELECT FROM {} LIMIT 1", name.sql());
            let upserts = replica.upserts && target.session.finds(&any_row, &[])?;
            self.begun.insert(name.clone(), (relation.clone(), upserts));
            upserts
        } else {
            return Ok(());
        };
        replica.writer.open(target, &relation, upserts).map(drop)
    }

    /// A table that was wanted and did not come is no longer selected, or has since been dropped.
    fn unselect_absent(&self, replica: &mut Replica) -> Result<()> {
        let (target, metadata) = (&replica.target, &replica.target.metadata);
        let control = target.session.control().clone();
        let is_absent = |name: &&TableName| {
            !self.begun.contains_key(name)
                && !self.held.contains(name)
                && (metadata.is_stale(name) || !self.is_reload)
        };
        let absent: Vec<_> =
            metadata.entries().map(|(name, _)| name).filter(is_absent).cloned().collect();
        for name in absent {
            control.info(format!("the source selects no table {name}; any copy stays as it is"));
            replica.target.mark_unselected(&name)?;
        }
        Ok(())
    }
}
