//! What a set of publications means for a table. The rules are pgoutput's.

use super::placement::Member;
use crate::error::{Error, Result, SqlState};
use crate::options::Actions;
use crate::pg::Oid;
use crate::pg::catalog::publication::{self, Membership, Publication};
use crate::pg::catalog::{TableEntry, View};
use crate::pg::decoding::Action;
use crate::pg::relation::Attribute;

/// The publications that list one table.
pub struct Listings {
    by_name: Vec<Membership>,
    by_schema: Vec<Oid>,
}

impl Listings {
    pub fn read(view: View, table: &TableEntry) -> Self {
        Self {
            by_name: publication::of_table(view, table.oid),
            by_schema: publication::of_schema(view, table.schema),
        }
    }

    /// Without filters and column lists.
    pub(super) fn of(publications: impl Iterator<Item = Oid>) -> Self {
        Self { by_name: Vec::new(), by_schema: publications.collect() }
    }

    pub fn publications(&self) -> impl Iterator<Item = Oid> {
        self.by_name
            .iter()
            .map(|membership| membership.publication)
            .chain(self.by_schema.iter().copied())
    }

    /// The entry whose filter and column list count: none when more than the table is published.
    fn restrictions(&self, publication: &Publication) -> Option<Membership> {
        let is_whole = publication.all_tables || self.by_schema.contains(&publication.oid);
        self.by_name
            .iter()
            .find(|membership| membership.publication == publication.oid && !is_whole)
            .cloned()
    }
}

/// How far up a table's lineage the publications reach.
pub(super) struct Reach<'a> {
    /// The member that the table is published as.
    pub level: usize,
    pub actions: Actions,
    /// All of them add actions, but only these, which reach highest, restrict rows and columns.
    deciding: Vec<(&'a Publication, Option<Membership>)>,
}

impl<'a> Reach<'a> {
    pub fn of(
        publications: &'a [Publication],
        members: &[Member],
        listings: impl Fn(usize) -> Listings,
    ) -> Option<Self> {
        let table = &members[0];
        let listings: Vec<_> =
            (0..if table.is_partition { members.len() } else { 1 }).map(listings).collect();
        let level_in = |publication: &Publication| {
            let lists = |member: &Listings| {
                publication.all_tables || member.publications().any(|oid| oid == publication.oid)
            };
            let highest = listings.iter().rposition(lists)?;
            if publication.via_root { Some(highest) } else { (!table.is_partitioned).then_some(0) }
        };
        let publishing: Vec<_> =
            publications.iter().filter_map(|each| Some((each, level_in(each)?))).collect();
        let level = publishing.iter().map(|(_, level)| *level).max()?;
        let actions =
            Actions::matching(|action| publishing.iter().any(|(each, _)| each.publishes(action)));
        let deciding = publishing.iter().filter(|(_, reach)| *reach == level);
        Some(Self {
            level,
            actions,
            deciding: deciding
                .map(|&(each, _)| (each, listings[level].restrictions(each)))
                .collect(),
        })
    }

    pub fn deciding(&self) -> Vec<Oid> {
        self.deciding.iter().map(|(publication, _)| publication.oid).collect()
    }

    pub fn is_restricted(&self) -> bool {
        let mut memberships =
            self.deciding.iter().filter_map(|(_, membership)| membership.as_ref());
        memberships.any(|membership| membership.filter.is_some() || membership.columns.is_some())
    }

    /// The names of the columns to send, given those of the member that is published.
    pub fn columns(&self, attributes: &[Attribute], table: &Member) -> Result<Vec<Vec<u8>>> {
        let mut lists = self.deciding.iter().map(|(publication, membership)| {
            let listed = membership.as_ref().and_then(|membership| membership.columns.as_ref());
            let sent = attributes.iter().filter(|attribute| match listed {
                Some(listed) => listed.contains(&attribute.number),
                None => {
                    !attribute.generated || (publication.stored_generated && !attribute.is_virtual)
                }
            });
            sent.map(|attribute| attribute.name.clone()).collect::<Vec<_>>()
        });
        let first = lists.next().unwrap_or_default();
        if lists.any(|list| list != first) {
            let message =
                format!("the publications have different column lists for table {}", table.name);
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint(
                "Read with publications that agree on the columns, generated ones included.",
            ));
        }
        Ok(first)
    }

    /// Each filter is the OR of its stored expressions over the member that is published.
    pub fn filters(&self) -> Vec<(Vec<Vec<u8>>, Actions)> {
        let mut filters: Vec<(Vec<Vec<u8>>, Actions)> = Vec::new();
        for action in [Action::Insert, Action::Update, Action::Delete, Action::Read] {
            let publishing =
                self.deciding.iter().filter(|(publication, _)| publication.publishes(action));
            // One publication without a filter lets every row through.
            let arms: Option<Vec<_>> =
                publishing.map(|(_, membership)| membership.as_ref()?.filter.clone()).collect();
            let Some(arms) = arms.filter(|arms| !arms.is_empty()) else { continue };
            match filters.iter_mut().find(|(known, _)| *known == arms) {
                Some((_, actions)) => {
                    *actions = Actions::matching(|each| each == action || actions.has(each))
                }
                None => filters.push((arms, Actions::matching(|each| each == action))),
            }
        }
        filters
    }
}
