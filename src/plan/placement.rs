//! Whether a table is selected, and under which name. This needs only names, so it can also be
//! asked of a table as it once was.

use super::Reported;
use super::publications::{Listings, Reach};
use crate::options::{Item, MaskMethod, Partitions, Selection, TableName};
use crate::pg::Oid;
use crate::pg::catalog::TableEntry;
use crate::pg::catalog::publication::Publication;
use crate::pg::charset::Charset;

/// A table or one of its ancestors.
pub struct Member {
    pub oid: Oid,
    pub name: TableName,
    pub is_partitioned: bool,
    pub is_partition: bool,
}

impl Member {
    pub(super) fn of(entry: &TableEntry, charset: &Charset) -> Self {
        Self {
            oid: entry.oid,
            name: TableName::decode(&entry.schema_name, &entry.name, charset),
            is_partitioned: entry.is_partitioned,
            is_partition: entry.is_partition,
        }
    }
}

pub struct Placement<'a> {
    /// The table, then those of its ancestors that count.
    pub members: Vec<Member>,
    /// The member that it is reported as.
    pub level: usize,
    /// Every item that matches a member.
    pub items: Vec<&'a Item>,
    pub(super) reach: Option<Reach<'a>>,
}

impl<'a> Placement<'a> {
    pub fn reported(&self, charset: &Charset) -> Reported {
        Reported::new(&self.members[self.level], charset)
    }

    pub(super) fn keeps(&self, column: &str) -> bool {
        self.items.iter().all(|item| item.keeps(column))
    }

    /// A hash and the last four characters each show something that the other hides, so together
    /// they show nothing.
    pub(super) fn mask(&self, column: &str) -> Option<MaskMethod> {
        let masks =
            self.items.iter().flat_map(|item| &item.masks).filter(|(masked, _)| masked == column);
        masks
            .map(|(_, method)| *method)
            .reduce(|one, other| if one == other { one } else { MaskMethod::Null })
    }

    /// Sorted, so that the order of the items cannot decide which filter meets a row first.
    pub(super) fn filters(&self) -> Vec<&'a str> {
        let mut filters: Vec<_> =
            self.items.iter().filter_map(|item| item.filter.as_deref()).collect();
        filters.sort_unstable();
        filters.dedup();
        filters
    }

    /// Whether the same restrictions and publications apply, whichever names bring them.
    pub(super) fn has_rules_of(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| {
            let mut restricted = one.items.iter().filter(|item| item.is_restricted());
            restricted.all(|item| other.items.iter().any(|each| each.restricts_as(item)))
        };
        let publications = |placement: &Self| placement.reach.as_ref().map(Reach::deciding);
        covers(self, other) && covers(other, self) && publications(self) == publications(other)
    }

    pub(super) fn is_restricted(&self) -> bool {
        self.items.iter().any(|item| item.is_restricted())
            || self.reach.as_ref().is_some_and(Reach::is_restricted)
    }
}

/// The selection, with what it refers to in the catalogs.
#[derive(Clone, Copy)]
pub(super) struct Selector<'a> {
    pub selection: &'a Selection,
    pub feed: Option<&'a [Item]>,
    pub publications: Option<&'a [Publication]>,
}

impl<'a> Selector<'a> {
    /// `listings` tells which publications list a member, by its place.
    pub fn place(
        self,
        mut members: Vec<Member>,
        listings: impl Fn(usize) -> Listings,
    ) -> Option<Placement<'a>> {
        let Selection { tables, exclude, partitions, .. } = self.selection;
        if !members.first()?.is_partition && *partitions != Partitions::Inherited {
            members.truncate(1);
        }
        if members.iter().any(|member| exclude.iter().any(|pattern| pattern.matches(&member.name)))
        {
            return None;
        }
        // Each list must select it, and it goes under a name that all of them select.
        let mut level = if *partitions == Partitions::Leaf { 0 } else { members.len() - 1 };
        let mut items = Vec::new();
        for list in [tables.as_deref(), self.feed].into_iter().flatten() {
            let highest_match = |item: &'a Item| {
                Some((members.iter().rposition(|member| item.pattern.matches(&member.name))?, item))
            };
            let matches: Vec<_> = list.iter().filter_map(highest_match).collect();
            level = level.min(matches.iter().map(|(highest, _)| *highest).max()?);
            items.extend(matches.iter().map(|(_, item)| item));
        }
        let reach = match self.publications {
            Some(publications) => Some(Reach::of(publications, &members, listings)?),
            None => None,
        };
        let level = reach.as_ref().map_or(level, |reach| level.min(reach.level));
        Some(Placement { members, level, items, reach })
    }
}
