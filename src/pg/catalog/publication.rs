//! The catalogs of publications.

use pgrx::pg_sys::Oid;

use super::view::{Index, View};
use crate::pg::decoding::Action;
use crate::pg::version;

const PG_PUBLICATION: u32 = 6104;
const MEMBERS_BY_TABLE: Index = Index { catalog: 6106, index: 6113, column: 3 };
const MEMBERS_BY_SCHEMA: Index = Index { catalog: 6237, index: 6239, column: 3 };

pub struct Publication {
    pub oid: Oid,
    pub name: Vec<u8>,
    pub all_tables: bool,
    pub via_root: bool,
    pub stored_generated: bool,
    /// Insert, update, delete, truncate.
    actions: [bool; 4],
}

impl Publication {
    /// The existing rows are loaded whatever the actions, as a subscription loads them.
    pub fn publishes(&self, action: Action) -> bool {
        action == Action::Read || self.actions[action as usize]
    }
}

/// A table's place in a publication.
#[derive(Clone)]
pub struct Membership {
    pub publication: Oid,
    /// The row filter, in the form that the server stores expressions in.
    pub filter: Option<Vec<u8>>,
    pub columns: Option<Vec<i16>>,
}

pub fn all(view: View) -> Vec<Publication> {
    view.all(PG_PUBLICATION, |row| {
        Some(Publication {
            oid: row.oid("oid"),
            name: row.name("pubname"),
            all_tables: row.flag("puballtables"),
            via_root: row.flag("pubviaroot"),
            stored_generated: row.byte("pubgencols") == b's',
            actions: ["pubinsert", "pubupdate", "pubdelete", "pubtruncate"]
                .map(|name| row.flag(name)),
        })
    })
}

/// Whether this process applies a subscription, so that what it writes comes from a publisher.
pub fn is_subscriber() -> bool {
    unsafe extern "C" {
        fn IsLogicalWorker() -> bool;
    }
    // SAFETY: only reads a variable of this process.
    unsafe { IsLogicalWorker() }
}

pub fn of_table(view: View, table: Oid) -> Vec<Membership> {
    view.find(MEMBERS_BY_TABLE, table, |row| {
        Some(Membership {
            publication: row.oid("prpubid"),
            filter: row.text("prqual"),
            columns: row.numbers("prattrs"),
        })
    })
}

pub fn of_schema(view: View, schema: Oid) -> Vec<Oid> {
    if !version::PUBLISHES_SCHEMAS {
        return Vec::new();
    }
    view.find(MEMBERS_BY_SCHEMA, schema, |row| Some(row.oid("pnpubid")))
}
