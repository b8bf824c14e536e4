//! The catalogs of publications.

use walfeed_core::{Action, Actions, Listings, Membership, Oid, Publication};

use super::scan::{Catalogs, Index};
use super::tables::TableEntry;
use crate::pg::version;

const PG_PUBLICATION: u32 = 6104;
const MEMBERS_BY_TABLE: Index = Index { catalog: 6106, index: 6113, columns: [3] };
const MEMBERS_BY_SCHEMA: Index = Index { catalog: 6237, index: 6239, columns: [3] };

pub fn all(catalogs: Catalogs) -> Vec<Publication> {
    catalogs.all(PG_PUBLICATION, |row| {
        Some(Publication {
            oid: row.oid("oid"),
            name: row.name("pubname"),
            all_tables: row.flag("puballtables"),
            via_root: row.flag("pubviaroot"),
            stored_generated: row.byte("pubgencols") == b's',
            actions: Actions::matching(|action| match action {
                Action::Insert => row.flag("pubinsert"),
                Action::Update => row.flag("pubupdate"),
                Action::Delete => row.flag("pubdelete"),
                Action::Truncate => row.flag("pubtruncate"),
                Action::Read => false,
            }),
        })
    })
}

pub fn listings(catalogs: Catalogs, table: &TableEntry) -> Listings {
    Listings {
        by_name: of_table(catalogs, table.oid),
        by_schema: of_schema(catalogs, table.schema),
    }
}

pub(in crate::pg) fn of_table(catalogs: Catalogs, table: Oid) -> Vec<Membership> {
    catalogs.find(MEMBERS_BY_TABLE, [table], |row| {
        Some(Membership {
            publication: row.oid("prpubid"),
            filter: row.text("prqual"),
            columns: row.numbers("prattrs"),
        })
    })
}

fn of_schema(catalogs: Catalogs, schema: Oid) -> Vec<Oid> {
    if !version::PUBLISHES_SCHEMAS {
        return Vec::new();
    }
    catalogs.find(MEMBERS_BY_SCHEMA, [schema], |row| Some(row.oid("pnpubid")))
}
