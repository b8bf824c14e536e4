//! What a statement on a publication means for its readers' copies. No event would tell of the rows
//! that a table had while it was not published.

use std::collections::BTreeMap;

use walfeed_core::ddl_record::Request;
use walfeed_core::{Oid, Publication};

use crate::pg::catalog::{Catalogs, publication};
use crate::pg::sql::event_trigger::Statement;

pub fn changed_publications(
    statement: &Statement,
    before: Catalogs,
    after: Catalogs,
) -> Vec<Request> {
    if !statement.tag.ends_with(b" PUBLICATION") {
        return Vec::new();
    }
    let mut tables = BTreeMap::<Oid, Vec<Oid>>::new();
    for table in statement.touched.iter().filter_map(|&table| after.table(table)) {
        let [was, is] = [before, after].map(|catalogs| publication::listings(catalogs, &table));
        let by_name = is.by_name.iter().filter(|each| !was.by_name.contains(each));
        let by_schema = is.by_schema.iter().filter(|each| !was.by_schema.contains(each));
        // A table that loses one way into a publication may have another, with a filter.
        let lost = was.publications().filter(|each| is.publications().any(|kept| kept == *each));
        let lost = lost.filter(|each| was.by_schema.contains(each) != is.by_schema.contains(each));
        for changed in by_name.map(|each| each.publication).chain(by_schema.copied()).chain(lost) {
            tables.entry(changed).or_default().push(table.oid);
        }
    }
    let earlier = publication::all(before);
    let request = |each: Publication| {
        let tables = if earlier.contains(&each) { Some(tables.remove(&each.oid)?) } else { None };
        Some(Request::Publication { name: each.name, tables })
    };
    publication::all(after).into_iter().filter_map(request).collect()
}
