//! What a DDL statement means for the tables that the reader knows.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::placement::{Member, Placement};
use super::publications::Listings;
use super::{Plan, PlanCache, Reported};
use crate::ddl_record::{Changed, Former, Record};
use crate::error::Result;
use crate::options::{Partitions, TableName};
use crate::pg::Oid;
use crate::pg::catalog::View;
use crate::pg::charset::Charset;
use crate::value::Values;

pub enum DdlTable {
    Selected {
        plan: Rc<Plan>,
        previous: Option<Reported>,
    },
    /// Still there, but its changes are no longer sent.
    Left {
        now: Reported,
        previous: Option<Reported>,
    },
    Dropped(Reported),
}

#[derive(Default)]
pub struct DdlEffect {
    pub tables: Vec<DdlTable>,
    /// The tables whose rows changed without events, and why.
    pub resyncs: Vec<(Reported, &'static str)>,
    /// Whether the statement's text could show what the selection hides.
    pub is_private: bool,
    listed: FxHashSet<Oid>,
}

impl DdlEffect {
    fn list(&mut self, table: Oid, entry: DdlTable) {
        if self.listed.insert(table) {
            self.tables.push(entry);
        }
    }

    fn resync(&mut self, table: &Reported, reason: &'static str) {
        if self.resyncs.iter().all(|(known, _)| known.oid != table.oid) {
            self.resyncs.push((table.clone(), reason));
        }
    }
}

impl PlanCache {
    pub fn ddl_effect(&mut self, record: &Record, values: &mut Values) -> Result<DdlEffect> {
        let is_private = record.has_query && self.planner.selection.narrows();
        let mut effect = DdlEffect { is_private, ..DdlEffect::default() };
        // A partition goes first, since it knows more than its parent: the key, and old rows' values.
        let mut changed: Vec<_> = record.changed.iter().collect();
        changed
            .sort_by_key(|table| table.before.first().is_some_and(|former| former.is_partitioned));
        for table in changed {
            self.add_effect(&mut effect, table, record, values)?;
        }
        for &table in &record.used {
            effect.is_private |=
                self.get(table.into(), values)?.is_none_or(|plan| plan.is_restricted);
        }
        Ok(effect)
    }

    fn add_effect(
        &mut self,
        effect: &mut DdlEffect,
        changed: &Changed,
        record: &Record,
        values: &mut Values,
    ) -> Result<()> {
        let table = Oid::from(changed.table);
        let now = self.get(table, values)?;
        let lineage = View::NOW.lineage(table);
        let entry = lineage.first();
        let before = self.former(&changed.before, &values.charset);
        let rules_differ = before
            .as_ref()
            .zip(self.planner.place(&lineage, View::NOW, &values.charset).as_ref())
            .is_some_and(|(before, now)| !before.has_rules_of(now));
        effect.is_private |=
            now.as_ref().map_or(entry.is_some() || before.is_none(), |plan| plan.is_restricted)
                || before.as_ref().is_some_and(Placement::is_restricted);

        let under_leaves = self.planner.selection.partitions == Partitions::Leaf;
        let holds_rows = |reported: &Reported| !(under_leaves && reported.is_partitioned);
        let now = now.filter(|plan| holds_rows(&plan.reported));
        let before = before.map(|before| before.reported(&values.charset)).filter(holds_rows);
        let has_moved = before.as_ref().map(|reported| reported.oid)
            != now.as_ref().map(|plan| plan.reported.oid);
        let reason = match changed.before.len().cmp(&lineage.len()) {
            _ if entry.is_none() => "drop",
            _ if changed.rewritten => "rewrite",
            std::cmp::Ordering::Less => "attach",
            std::cmp::Ordering::Greater => "detach",
            std::cmp::Ordering::Equal => "rename",
        };

        if let Some(plan) = &now {
            let previous = previous_name(record, &plan.reported, &values.charset);
            effect.list(plan.reported.oid, DdlTable::Selected { plan: plan.clone(), previous });
            if changed.rewritten || ((has_moved || rules_differ) && !changed.before.is_empty()) {
                effect.resync(&plan.reported, reason);
            }
        }
        match (before.filter(|_| has_moved), entry) {
            (None, _) => {}
            (Some(ancestor), _) if ancestor.oid != table => {
                // It lost these rows. If it is gone itself, its own entry says so.
                if let Some(plan) =
                    self.get(ancestor.oid, values)?.filter(|plan| plan.reported.oid == ancestor.oid)
                {
                    effect.resync(&plan.reported, reason);
                    effect.list(ancestor.oid, DdlTable::Selected { plan, previous: None });
                }
            }
            (Some(own), None) => effect.list(table, DdlTable::Dropped(own)),
            (Some(_), Some(entry)) => {
                let now = Reported::new(&Member::of(entry, &values.charset), &values.charset);
                let previous = previous_name(record, &now, &values.charset);
                effect.list(table, DdlTable::Left { now, previous });
            }
        }
        Ok(())
    }

    /// How a table was selected before the statement.
    fn former(&self, lineage: &[Former], charset: &Charset) -> Option<Placement<'_>> {
        let members = lineage.iter().map(|former| member(former, charset)).collect();
        let listings =
            |place: usize| Listings::of(lineage[place].publications.iter().map(|&oid| oid.into()));
        self.planner.selector().place(members, listings)
    }
}

fn member(former: &Former, charset: &Charset) -> Member {
    Member {
        oid: former.oid.into(),
        name: TableName::decode(&former.schema, &former.name, charset),
        is_partitioned: former.is_partitioned,
        is_partition: former.is_partition,
    }
}

/// The table's name before the statement, if that was another.
fn previous_name(record: &Record, table: &Reported, charset: &Charset) -> Option<Reported> {
    let place =
        record.changed.binary_search_by_key(&table.oid.to_u32(), |changed| changed.table).ok()?;
    let former = member(record.changed[place].before.first()?, charset);
    (former.name != table.name).then(|| Reported::new(&former, charset))
}
