//! What a DDL statement means for the tables that the reader knows.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::ddl_record::{Changed, Detail, Former, Record};
use walfeed_core::options::{Partitions, Style};
use walfeed_core::partial::Partial;
use walfeed_core::plan::select::Selected;
use walfeed_core::{Error, Listings, NamedTable, Oid, Result};

use super::{Plan, PlanCache};
use crate::pg::catalog::{Catalogs, TableEntry, partition_key, relation};
use crate::pg::charset::Charset;
use crate::value::Values;

/// A table that a statement changed, with its previous name if that was another.
pub enum DdlTable {
    Selected(Rc<Plan>, Option<NamedTable>),
    /// Still there, but its changes are no longer sent.
    Left(NamedTable, Option<NamedTable>),
    Dropped(NamedTable),
}

pub struct Resync {
    pub table: NamedTable,
    pub reason: &'static str,
    /// `None` if it concerns the whole table.
    pub partial: Option<Partial>,
}

impl Resync {
    pub fn whole(table: &NamedTable, reason: &'static str) -> Self {
        Self { table: table.clone(), reason, partial: None }
    }
}

/// A partition or a partitioned table that a statement changed, as it is afterwards.
pub struct PartitionChange {
    pub table: NamedTable,
    pub is_dropped: bool,
    pub parent: Option<Oid>,
    /// Whether its bound shows only values of columns that are sent bare.
    pub shows_bound: bool,
}

#[derive(Default)]
pub struct DdlEffect {
    pub tables: Vec<DdlTable>,
    pub partitions: Vec<PartitionChange>,
    /// The tables whose rows changed without events, and why.
    pub resyncs: Vec<Resync>,
    /// Those of `tables` that it created, so that all their rows are in the stream.
    pub created: FxHashSet<Oid>,
    /// Whether the statement's text could show what the selection hides.
    pub is_private: bool,
    /// Of the tables that are left out under `on-table-error=resync`.
    pub errors: Vec<Error>,
    listed: FxHashSet<Oid>,
    /// Indexes in `resyncs`.
    resynced: FxHashMap<Oid, usize>,
}

impl DdlEffect {
    fn list(&mut self, table: Oid, entry: DdlTable) {
        if self.listed.insert(table) {
            self.tables.push(entry);
        }
    }

    fn resync(&mut self, table: &NamedTable, reason: &'static str, partial: Option<Partial>) {
        let index = *self.resynced.entry(table.oid).or_insert(self.resyncs.len());
        match self.resyncs.get_mut(index) {
            Some(known) => Partial::merge(&mut known.partial, partial),
            None => self.resyncs.push(Resync { table: table.clone(), reason, partial }),
        }
    }
}

impl<T: Default> PlanCache<T> {
    pub fn ddl_effect(&mut self, record: &Record, values: &mut Values) -> Result<DdlEffect> {
        let is_private = record.has_query && self.planner.selection.narrows();
        let mut effect = DdlEffect { is_private, ..DdlEffect::default() };
        // A partition goes first, since only its plan has the key and the `attmissingval`s.
        let mut changed: Vec<_> = record.changed.iter().collect();
        changed
            .sort_by_key(|table| table.before.first().is_some_and(|former| former.is_partitioned));
        for table in changed {
            self.add_effect(&mut effect, table, record, values)?;
        }
        for &table in &record.used {
            // The statement only read it, so its error costs the reader nothing.
            let plan = self.get_among(table, &mut Vec::new(), values)?;
            effect.is_private |= plan.is_none_or(|plan| plan.is_restricted);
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
        let (table, errors) = (changed.table, effect.errors.len());
        let now = self.get_among(table, &mut effect.errors, values)?;
        let has_failed = effect.errors.len() > errors;
        let lineage = Catalogs::NOW.lineage(table);
        let entry = lineage.first();
        let before = self.former(&changed.before);
        let rules_differ = before
            .as_ref()
            .zip(self.planner.select(&lineage, Catalogs::NOW).as_ref())
            .is_some_and(|(before, now)| !before.has_rules_of(now));
        effect.is_private |=
            now.as_ref().map_or(entry.is_some() || before.is_none(), |plan| plan.is_restricted)
                || before.as_ref().is_some_and(Selected::is_restricted);

        if now.is_some() || before.is_some() {
            let change = partition_change(changed, &lineage, now.as_deref(), &values.charset);
            effect.partitions.extend(change);
        }

        let is_strict = self.planner.selection.is_strict();
        let under_leaves = self.planner.selection.partitions == Partitions::Leaf;
        let holds_rows = |reported: &NamedTable| !(under_leaves && reported.is_partitioned);
        let now = now.filter(|plan| holds_rows(&plan.reported));
        let detail = record.details.get(&table);
        // Bounds are judged by the parent's rules, so a partition must have had no others.
        let former_level = before.as_ref().filter(|own| {
            let parent = self.former(&changed.before[own.level..]);
            parent.is_some_and(|parent| parent.has_rules_of(own))
        });
        let former_level = former_level.map(|own| own.level);
        let before = before.map(|before| before.reported().clone()).filter(holds_rows);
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
            let previous = previous_name(record, &plan.reported, &values.charset)
                .filter(|_| !(is_strict && has_moved));
            effect.list(plan.reported.oid, DdlTable::Selected(plan.clone(), previous));
            if changed.before.is_empty() && !changed.rewritten && plan.reported.oid == table {
                effect.created.insert(table);
            }
            if changed.rewritten || ((has_moved || rules_differ) && !changed.before.is_empty()) {
                let partial = match (reason, entry) {
                    ("rewrite", _) if !(has_moved || rules_differ) => {
                        kept_values(plan, detail, values)
                    }
                    ("attach", Some(entry)) if entry.is_partition && plan.reported.oid != table => {
                        let has_rows = !entry.is_partitioned && detail != Some(&Detail::Empty);
                        Some(Partial {
                            added: Vec::from_iter(has_rows.then_some(table)),
                            ..Partial::default()
                        })
                    }
                    _ => None,
                };
                effect.resync(&plan.reported, reason, partial);
            }
        }
        match (before.filter(|_| has_moved), entry) {
            (None, _) => {}
            (Some(ancestor), _) if ancestor.oid != table => {
                // It lost these rows. If it is gone itself, its own entry says so.
                let plan = self.get_among(ancestor.oid, &mut effect.errors, values)?;
                if let Some(plan) = plan.filter(|plan| plan.reported.oid == ancestor.oid) {
                    let partial = removal(&plan, &changed.before[0], detail, former_level);
                    effect.resync(&plan.reported, reason, partial.filter(|_| reason != "rename"));
                    effect.list(ancestor.oid, DdlTable::Selected(plan, None));
                }
            }
            (Some(own), None) => effect.list(table, DdlTable::Dropped(own)),
            // It is still selected, and its `resync` says all that can be said.
            (Some(own), Some(entry))
                if has_failed && own.name == entry.named(&values.charset).name => {}
            // Its new name was not named.
            (Some(own), Some(_)) if is_strict || has_failed => {
                effect.list(table, DdlTable::Left(own, None))
            }
            (Some(_), Some(entry)) => {
                let now = entry.named(&values.charset);
                let previous = previous_name(record, &now, &values.charset);
                effect.list(table, DdlTable::Left(now, previous));
            }
        }
        Ok(())
    }

    /// How a table was selected before the statement.
    fn former(&self, lineage: &[Former]) -> Option<Selected<'_>> {
        let listings = |level: usize| Listings {
            by_schema: lineage[level].publications.clone(),
            by_name: Vec::new(),
        };
        let tables = lineage.iter().map(|former| named(former, &self.planner.charset)).collect();
        self.planner.selector().select(tables, listings)
    }
}

/// `plan` is absent if the table is no longer selected, and its new name is then not told.
fn partition_change(
    changed: &Changed,
    lineage: &[TableEntry],
    plan: Option<&Plan>,
    charset: &Charset,
) -> Option<PartitionChange> {
    let (former, entry) = (changed.before.first(), lineage.first());
    let table = match entry.filter(|_| plan.is_some()) {
        Some(entry) => entry.named(charset),
        None => named(former?, charset),
    };
    let parent = lineage.get(1).filter(|_| lineage[0].is_partition).map(|parent| parent.oid);
    let shows_key = |(plan, parent): (&Plan, Oid)| {
        let attributes = relation::attributes(parent).unwrap_or_default();
        let is_bare = |number: &i16| {
            let name = attributes.iter().find(|each| each.number == *number).map(|each| &each.name);
            plan.columns
                .iter()
                .any(|each| Some(&each.attribute.name) == name && each.mask.is_none())
        };
        !plan.is_restricted || partition_key(parent).iter().all(is_bare)
    };
    let was_partition = former.is_some_and(|former| former.is_partition);
    (table.is_partitioned || table.is_partition || was_partition).then(|| PartitionChange {
        table,
        is_dropped: entry.is_none(),
        parent,
        shows_bound: plan.zip(parent).is_some_and(shows_key),
    })
}

/// Under `values=safe`, a number of another type may gain or lose its quotes.
fn kept_values(plan: &Plan, detail: Option<&Detail>, values: &Values) -> Option<Partial> {
    let &Detail::KeptValues { are_integers } = detail? else { return None };
    let is_filtered_alike = are_integers || plan.filters.all.is_empty();
    (is_filtered_alike && values.style != Style::Safe).then(Partial::default)
}

/// For a partition that was `level` steps below the table of `plan`.
fn removal(
    plan: &Plan,
    former: &Former,
    detail: Option<&Detail>,
    level: Option<usize>,
) -> Option<Partial> {
    if former.is_partitioned {
        return Some(Partial::default());
    }
    match detail? {
        Detail::Empty => Some(Partial::default()),
        Detail::Bounds(bounds) => plan.without(bounds.get(..level?)?),
        Detail::KeptValues { .. } => None,
    }
}

fn named(former: &Former, charset: &Charset) -> NamedTable {
    let Former { oid, is_partitioned, is_partition, .. } = *former;
    let name = charset.table_name(&former.schema, &former.name);
    NamedTable { oid, name, is_partitioned, is_partition }
}

/// The table's name before the statement, if that was another.
fn previous_name(record: &Record, table: &NamedTable, charset: &Charset) -> Option<NamedTable> {
    let index = record.changed.binary_search_by_key(&table.oid, |changed| changed.table).ok()?;
    let former = named(record.changed[index].before.first()?, charset);
    (former.name != table.name).then_some(former)
}
