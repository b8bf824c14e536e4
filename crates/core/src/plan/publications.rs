//! What a set of publications means for a table. The rules are those of pgoutput's
//! `get_rel_sync_entry`.

use crate::{
    Action, Actions, Attribute, Error, Listings, Membership, NamedTable, Oid, Publication, Result,
    SqlState,
};

/// How the reader's publications publish a table.
pub struct Published<'a> {
    /// The index, in the table's lineage, of the table that it is published as.
    pub level: usize,
    pub actions: Actions,
    /// Every publication adds its actions, but only these, which publish it as the highest
    /// ancestor, restrict rows and columns.
    deciding: Vec<(&'a Publication, Option<Membership>)>,
}

/// The entry whose filter and column list count. There is none if the publication also has all
/// tables, or the table's schema.
fn restrictions(listings: &Listings, publication: &Publication) -> Option<Membership> {
    let is_whole = publication.all_tables || listings.by_schema.contains(&publication.oid);
    listings.by_name.iter().find(|each| each.publication == publication.oid && !is_whole).cloned()
}

impl<'a> Published<'a> {
    /// `None` if none of them publishes it.
    pub(super) fn of(
        publications: &'a [Publication],
        lineage: &[NamedTable],
        listings: impl Fn(usize) -> Listings,
    ) -> Option<Self> {
        let table = &lineage[0];
        let listings: Vec<_> =
            (0..if table.is_partition { lineage.len() } else { 1 }).map(listings).collect();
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
        let deciding = publishing.iter().filter(|(_, own)| *own == level);
        Some(Self {
            level,
            actions,
            deciding: deciding
                .map(|&(each, _)| (each, restrictions(&listings[level], each)))
                .collect(),
        })
    }

    pub(super) fn deciding(&self) -> Vec<Oid> {
        self.deciding.iter().map(|(publication, _)| publication.oid).collect()
    }

    pub(super) fn column_list(&self) -> Option<&[i16]> {
        self.deciding.first()?.1.as_ref()?.columns.as_deref()
    }

    pub(super) fn is_restricted(&self) -> bool {
        let mut memberships =
            self.deciding.iter().filter_map(|(_, membership)| membership.as_ref());
        memberships.any(|membership| membership.filter.is_some() || membership.columns.is_some())
    }

    /// The names of the columns to send, given those of the table that it is published as.
    pub(super) fn columns(
        &self,
        attributes: &[Attribute],
        table: &NamedTable,
    ) -> Result<Vec<Vec<u8>>> {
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

    /// The row filters, each as the publications whose conditions it joins with OR, and the actions
    /// that it is for.
    pub fn filters(&self) -> Vec<(Vec<Oid>, Actions)> {
        let mut filters: Vec<(Vec<_>, Vec<_>, Actions)> = Vec::new();
        for action in [Action::Insert, Action::Update, Action::Delete, Action::Read] {
            let publishing = self.deciding.iter().filter(|(each, _)| each.publishes(action));
            // One publication without a filter lets every row through.
            let arms: Option<(Vec<_>, Vec<_>)> = publishing
                .map(|(each, listed)| Some((each.oid, listed.as_ref()?.filter.as_ref()?)))
                .collect();
            let Some((oids, arms)) = arms.filter(|(oids, _)| !oids.is_empty()) else { continue };
            match filters.iter_mut().find(|(_, known, _)| *known == arms) {
                Some((.., actions)) => {
                    *actions = Actions::matching(|each| each == action || actions.has(each))
                }
                None => filters.push((oids, arms, Actions::matching(|each| each == action))),
            }
        }
        filters.into_iter().map(|(oids, _, actions)| (oids, actions)).collect()
    }
}
