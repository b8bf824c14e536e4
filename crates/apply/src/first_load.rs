//! The load of every table, from the snapshot of a new slot.

use std::collections::HashMap;
use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Body, Event, Op, Relation, TableName};

use crate::replica::Replica;
use crate::rows::{Mode, Route};

/// A transaction holds a few locks for each table, and a server has some thousands in all.
const TABLES_PER_TRANSACTION: usize = 200;

#[derive(Default)]
pub struct FirstLoad {
    /// Each table's first `relation` event, and whether to upsert because the target has rows.
    begun: HashMap<TableName, (Rc<Relation>, bool)>,
    committed: usize,
}

impl FirstLoad {
    /// Whether to commit before this event.
    pub fn is_commit_due(&mut self, event: Event) -> bool {
        let is_due = event.op() == Op::Relation
            && self.begun.len() >= self.committed + TABLES_PER_TRANSACTION;
        if is_due {
            self.committed = self.begun.len();
        }
        is_due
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
            Body::SnapshotBegin => {
                let (target, mut names) = (&mut replica.target, Vec::new());
                for name in event.tables()? {
                    names.extend(target.is_copied(&name)?.then_some(name));
                }
                target.refuse_unsafe_first_load(&names)
            }
            Body::SnapshotEnd => self.unselect_absent(replica),
            _ => Ok(()),
        }
    }

    fn begin_table(&mut self, replica: &mut Replica, relation: Rc<Relation>) -> Result<()> {
        let (name, target) = (&relation.name, &mut replica.target);
        let upserts = if let Some((first, upserts)) = self.begun.get(name) {
            // Another partition, whose rows need not be unique by the first one's key.
            target.drop_outdated_key(first, &relation)?;
            *upserts
        } else if target.is_copied(name)? {
            let prepared = target.prepare_first_load(&relation);
            prepared.map_err(|error| error.about(format_args!("could not load table {name}")))?;
            let upserts = replica.upserts && target.has_rows(name)?;
            self.begun.insert(name.clone(), (relation.clone(), upserts));
            upserts
        } else {
            return Ok(());
        };
        replica.writer.open(target, &relation, Mode { upserts, ..Mode::default() }).map(drop)
    }

    /// A table that did not come is no longer selected, or has since been dropped.
    fn unselect_absent(&self, replica: &mut Replica) -> Result<()> {
        let known = replica.target.metadata.entries().map(|(name, _)| name);
        let absent: Vec<_> = known.filter(|name| !self.begun.contains_key(name)).cloned().collect();
        absent.iter().try_for_each(|name| replica.target.omit(name))
    }
}
