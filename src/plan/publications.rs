//! What a set of publications means for a table. The rules are pgoutput's.

use super::lineage::Lineage;
use crate::error::{Error, Result, SqlState};
use crate::options::Actions;
use crate::pg::publication::{self, Membership, Publication};

pub(super) struct Published {
    /// The member of the lineage that the table is published as.
    pub level: usize,
    pub actions: Actions,
    /// Column numbers of that member.
    pub columns: Vec<i16>,
    /// Each is the OR of its stored expressions over that member, for the actions given.
    pub filters: Vec<(Vec<Vec<u8>>, Actions)>,
}

/// What the catalogs say about one member of a lineage.
struct Listings {
    by_name: Vec<Membership>,
    by_schema: Vec<crate::pg::Oid>,
}

impl Listings {
    fn by_name(&self, publication: &Publication) -> Option<&Membership> {
        self.by_name.iter().find(|membership| membership.publication == publication.oid)
    }

    fn as_a_whole(&self, publication: &Publication) -> bool {
        publication.all_tables || self.by_schema.contains(&publication.oid)
    }

    /// The entry whose filter and column list count: none when more than the table is published.
    fn restrictions(&self, publication: &Publication) -> Option<&Membership> {
        self.by_name(publication).filter(|_| !self.as_a_whole(publication))
    }
}

/// `members` is the table's lineage, itself first.
pub(super) fn published(
    publications: &[Publication],
    members: &[&Lineage],
) -> Result<Option<Published>> {
    let table = &members[0].relation;
    let members = if table.is_partition() { members } else { &members[..1] };
    let listings = members.iter().map(|member| Listings {
        by_name: publication::of_table(member.relation.oid()),
        by_schema: publication::of_schema(member.relation.schema()),
    });
    let listings: Vec<_> = listings.collect();

    let level_in = |publication: &Publication| {
        let lists = |member: &Listings| {
            member.as_a_whole(publication) || member.by_name(publication).is_some()
        };
        let highest = listings.iter().rposition(lists)?;
        if publication.via_root { Some(highest) } else { (!table.is_partitioned()).then_some(0) }
    };
    let publishing: Vec<_> =
        publications.iter().filter_map(|each| Some((each, level_in(each)?))).collect();
    let Some(level) = publishing.iter().map(|(_, level)| *level).max() else { return Ok(None) };

    // All of them add actions, but only those that reach highest restrict rows and columns.
    let actions =
        std::array::from_fn(|action| publishing.iter().any(|(each, _)| each.actions[action]));
    let deciding = publishing.iter().filter(|(_, reach)| *reach == level);
    let deciding: Vec<_> =
        deciding.map(|&(each, _)| (each, listings[level].restrictions(each))).collect();
    let columns = columns(&deciding, members[level])?;
    Ok(Some(Published { level, actions: Actions(actions), columns, filters: filters(&deciding) }))
}

type Deciding<'a> = [(&'a Publication, Option<&'a Membership>)];

fn columns(deciding: &Deciding, table: &Lineage) -> Result<Vec<i16>> {
    let attributes = table.relation.attributes();
    let mut lists = deciding.iter().map(|(publication, membership)| {
        let listed = membership.and_then(|membership| membership.columns.as_ref());
        let sent = attributes.iter().filter(|attribute| match listed {
            Some(listed) => listed.contains(&attribute.number),
            None => !attribute.generated || (publication.stored_generated && !attribute.is_virtual),
        });
        sent.map(|attribute| attribute.number).collect::<Vec<_>>()
    });
    let first = lists.next().unwrap_or_default();
    if lists.any(|list| list != first) {
        let message =
            format!("the publications have different column lists for table {}", table.name);
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .hint("Read with publications that agree on the columns, generated ones included."));
    }
    Ok(first)
}

fn filters(deciding: &Deciding) -> Vec<(Vec<Vec<u8>>, Actions)> {
    const ROW_ACTIONS: usize = 3;
    let mut filters: Vec<(Vec<Vec<u8>>, Actions)> = Vec::new();
    for action in 0..ROW_ACTIONS {
        let publishing = deciding.iter().filter(|(publication, _)| publication.actions[action]);
        // One publication without a filter lets every row through.
        let arms: Option<Vec<_>> =
            publishing.map(|(_, membership)| (*membership)?.filter.clone()).collect();
        let Some(arms) = arms.filter(|arms| !arms.is_empty()) else { continue };
        match filters.iter_mut().find(|(known, _)| *known == arms) {
            Some((_, actions)) => actions.0[action] = true,
            None => filters.push((arms, Actions(std::array::from_fn(|index| index == action)))),
        }
    }
    filters
}
