//! Whether a table is selected, and under which name. This needs only names, so it can also be
//! asked of a table as it was before a DDL statement.

use std::collections::BTreeSet;

use super::publications::Published;
use crate::options::{Item, Items, MaskMethod, Partitions, Selection};
use crate::{Actions, Listings, NamedTable, Publication};

/// A table that the selection lets through, with the rules that apply to it.
pub struct Selected<'a> {
    /// The table, then its ancestors from the nearest up, as far as the option `partitions` counts.
    pub lineage: Vec<NamedTable>,
    /// The index in `lineage` of the table that its changes are reported under.
    pub level: usize,
    pub actions: Actions,
    pub published: Option<Published<'a>>,
    /// Every item that matches the table or an ancestor.
    items: Vec<&'a Item>,
}

impl<'a> Selected<'a> {
    pub fn reported(&self) -> &NamedTable {
        &self.lineage[self.level]
    }

    pub fn keeps(&self, column: &str) -> bool {
        self.items.iter().all(|item| item.keeps(column))
    }

    /// The columns that any item names in `EXCEPT` or `MASK`, whether or not the table has them.
    pub fn guarded_columns(&self) -> impl Iterator<Item = &'a String> {
        self.items.iter().flat_map(|item| item.guarded_columns())
    }

    /// Where two items give a column different masks, it is sent as null: a hash and the last four
    /// characters each show something that the other hides.
    pub fn mask(&self, column: &str) -> Option<MaskMethod> {
        let masks =
            self.items.iter().flat_map(|item| &item.masks).filter(|(masked, _)| masked == column);
        masks
            .map(|(_, method)| *method)
            .reduce(|one, other| if one == other { one } else { MaskMethod::Null })
    }

    /// Sorted, so that the order of the items cannot decide which filter meets a row first.
    pub fn filters(&self) -> Vec<&'a str> {
        let mut filters: Vec<_> =
            self.items.iter().filter_map(|item| item.filter.as_deref()).collect();
        filters.sort_unstable();
        filters.dedup();
        filters
    }

    /// Whether the same restrictions and publications apply, whichever names bring them.
    pub fn has_rules_of(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| {
            let mut restricted = one.items.iter().filter(|item| item.is_restricted());
            restricted.all(|item| other.items.iter().any(|each| each.restricts_as(item)))
        };
        let publications = |table: &Self| table.published.as_ref().map(Published::deciding);
        covers(self, other) && covers(other, self) && publications(self) == publications(other)
    }

    /// Its restrictions as text, whichever names bring them and in whatever order. It lacks the
    /// publications' filters, whose stored form differs between major versions.
    pub fn rules(&self) -> String {
        let restricted = self.items.iter().filter(|item| item.is_restricted());
        let clauses = |item: &&Item| {
            format!("{:?} {:?} {:?} {:?}", item.columns, item.except, item.masks, item.filter)
        };
        let published = self.published.as_ref().and_then(Published::column_list);
        format!("{:?} {published:?}", BTreeSet::from_iter(restricted.map(clauses)))
    }

    pub fn is_restricted(&self) -> bool {
        self.items.iter().any(|item| item.is_restricted())
            || self.published.as_ref().is_some_and(Published::is_restricted)
    }
}

/// The selection, with what it refers to in the catalogs.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    pub selection: &'a Selection,
    pub feed: Option<&'a Items>,
    pub publications: Option<&'a [Publication]>,
}

impl<'a> Selector<'a> {
    /// `listings` tells which publications list a table of `lineage`, by its index.
    pub fn select(
        self,
        mut lineage: Vec<NamedTable>,
        listings: impl Fn(usize) -> Listings,
    ) -> Option<Selected<'a>> {
        let Selection { tables, exclude, partitions, .. } = self.selection;
        if !lineage.first()?.is_partition && *partitions != Partitions::Inherited {
            lineage.truncate(1);
        }
        if lineage.iter().any(|table| exclude.matching(&table.name).next().is_some()) {
            return None;
        }
        // Each list must select it, and it goes under a name that all of them select.
        let mut level = if *partitions == Partitions::Leaf { 0 } else { lineage.len() - 1 };
        let mut items = Vec::new();
        for list in [tables.as_ref(), self.feed].into_iter().flatten() {
            let (mut indexes, mut highest) = (BTreeSet::new(), None);
            for (level, table) in lineage.iter().enumerate() {
                for index in list.matching(&table.name) {
                    indexes.insert(index);
                    highest = Some(level);
                }
            }
            level = level.min(highest?);
            items.extend(indexes.iter().map(|&index| &list[index]));
        }
        let mut actions = self.selection.actions;
        let mut published = None;
        if let Some(publications) = self.publications {
            let found = published.insert(Published::of(publications, &lineage, listings)?);
            (level, actions) = (level.min(found.level), actions.and(found.actions));
        }
        Some(Selected { lineage, level, actions, published, items })
    }
}
