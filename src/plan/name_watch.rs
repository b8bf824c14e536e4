//! Checks a reader's names again after DDL, but only those that the DDL could have affected.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::options::{Item, Items, Pattern, Patterns, Selection};
use walfeed_core::{Error, NamedTable, Oid, Result, Scope, SqlState, TableName};

use super::names::{Filters, Gaps, Names};
use crate::pg::catalog::Catalogs;
use crate::pg::charset::Charset;
use crate::pg::invalidation::Dependency;

/// The options that hold [`Lists::selecting`].
const OPTIONS: [&str; 2] = ["tables", "feed"];

#[derive(Clone, Copy)]
pub(super) struct Lists<'a> {
    pub selecting: [&'a Items; 2],
    pub selection: &'a Selection,
}

/// Runs one item's check, and decides what its failure means.
pub(super) type Run<'a> = &'a mut dyn FnMut(&Item, &mut dyn FnMut() -> Result<()>) -> Result<()>;

#[derive(Default)]
pub(super) struct NameWatch {
    /// The invalidations since the last check that passed. `None` if everything is due.
    changed: Option<FxHashSet<Dependency>>,
    /// The exact name that led to each table.
    tables: FxHashMap<Oid, TableName>,
    /// The schemas that may hold tables, with their names. Several can share a hash.
    schemas: FxHashMap<Dependency, FxHashMap<Oid, Vec<u8>>>,
    gaps: [Gaps; 2],
    warned: FxHashSet<Pattern>,
    /// Under `on-table-error=resync`, the items whose checks have failed, by their indexes.
    failed: [BTreeMap<usize, Error>; 2],
    /// Whether an item has failed since plans were made without that knowledge.
    pub has_new_failure: bool,
    /// Of a list that has this exact name, only the items that match it are checked.
    pub only: Option<TableName>,
}

impl NameWatch {
    /// Takes an invalidation. `None` stands for everything.
    pub fn outdate(&mut self, change: Option<Dependency>) {
        match (change, &mut self.changed) {
            (None, changed) => *changed = None,
            (Some(change @ (Dependency::Relation(_) | Dependency::Schema(_))), Some(changed)) => {
                changed.insert(change);
            }
            _ => {}
        }
    }

    /// After an error, all of it is due again.
    pub fn check(&mut self, lists: Lists, charset: &Charset, run: Run) -> Result<()> {
        let Selection { exclude, ignore_missing, resyncs_on_error, .. } = lists.selection;
        if lists.selecting.iter().all(|list| list.is_empty()) && exclude.is_empty() {
            self.failed = Default::default();
            return Ok(());
        }
        let changed = self.changed.take();
        let due = changed.and_then(|changed| self.affected_names(&changed, charset));
        if due.is_none() {
            self.start_over(lists);
        }
        let filters = if due.is_some() { Filters::None } else { Filters::OfExactNames };
        let mut names = Names::new(filters, charset, &mut self.warned);
        names.ignores_missing = *ignore_missing;
        for (at, (list, option)) in lists.selecting.into_iter().zip(OPTIONS).enumerate() {
            let (gaps, failed) = (&mut self.gaps[at], &mut self.failed[at]);
            let mut indexes = positions(list, due.as_deref());
            if let Some(only) = self.only.as_ref().filter(|only| list.position(only).is_some()) {
                indexes = list.matching(only).collect();
                indexes.sort_unstable();
            }
            // A table of another name may be the cure.
            if due.as_ref().is_some_and(|names| !names.is_empty()) {
                indexes.extend(failed.keys());
                indexes.sort_unstable();
                indexes.dedup();
            }
            gaps.may_have_relatives.extend(&indexes);
            // A table that has gained partitions or parents makes a missing one an error.
            let still_missing =
                gaps.missing.iter().find(|each| indexes.binary_search(each).is_err());
            indexes.extend(still_missing);
            for index in indexes {
                match run(&list[index], &mut || names.check_item(list, index, gaps, option)) {
                    Ok(()) => _ = failed.remove(&index),
                    Err(error)
                        if *resyncs_on_error && matches!(error.report().scope, Scope::Rule) =>
                    {
                        self.has_new_failure |= failed.insert(index, error).is_none();
                    }
                    error => return error,
                }
            }
        }
        for index in positions(exclude, due.as_deref()) {
            names.check_exclusion(&exclude[index]);
        }
        let found = names.found.iter();
        self.tables.extend(found.filter_map(|(table, name)| Some((*table, name.exact_name()?))));
        self.changed = Some(FxHashSet::default());
        Ok(())
    }

    /// The error of a failed item that is, or may have been, meant for a selected table.
    pub fn failure_for(&self, lists: Lists, lineage: &[NamedTable]) -> Option<&Error> {
        lists.selecting.iter().zip(&self.failed).find_map(|(list, failed)| {
            let applies = |(index, error): &(&usize, &Error)| match error.report().state {
                // It could be the missing table under a new name, or a relative that has lost its rules.
                SqlState::UNDEFINED_TABLE => {
                    lineage.len() > 1 || list.position(&lineage[0].name).is_none()
                }
                _ => lineage.iter().any(|table| list[**index].pattern.matches(&table.name)),
            };
            Some(failed.iter().find(applies)?.1)
        })
    }

    fn start_over(&mut self, lists: Lists) {
        (self.tables, self.schemas, self.failed) = Default::default();
        self.gaps = lists.selecting.map(Gaps::new);
        for (schema, name) in Catalogs::NOW.schemas() {
            self.remember_schema(schema, name);
        }
    }

    fn remember_schema(&mut self, schema: Oid, name: Vec<u8>) {
        self.schemas.entry(Dependency::on_schema(schema)).or_default().insert(schema, name);
    }

    /// The names that the changed tables had and have. `None` if a schema was renamed, which
    /// invalidates none of its tables.
    fn affected_names(
        &mut self,
        changed: &FxHashSet<Dependency>,
        charset: &Charset,
    ) -> Option<Vec<TableName>> {
        for change in changed {
            for (schema, name) in self.schemas.remove(change).unwrap_or_default() {
                match Catalogs::NOW.schema_name(schema) {
                    Some(now) if now != name => return None,
                    Some(_) => self.remember_schema(schema, name),
                    None => {}
                }
            }
        }
        let mut names = Vec::new();
        for change in changed {
            let Dependency::Relation(table) = *change else { continue };
            names.extend(self.tables.remove(&table));
            if let Some(entry) = Catalogs::NOW.table(table) {
                names.push(entry.named(charset).name);
                self.remember_schema(entry.schema, entry.schema_name);
            }
        }
        Some(names)
    }
}

/// The sorted indexes of the entries with these names, or of all entries.
fn positions<T: AsRef<Pattern>>(list: &Patterns<T>, names: Option<&[TableName]>) -> Vec<usize> {
    let Some(names) = names else { return (0..list.len()).collect() };
    let mut indexes: Vec<_> = names.iter().filter_map(|name| list.position(name)).collect();
    indexes.sort_unstable();
    indexes.dedup();
    indexes
}
