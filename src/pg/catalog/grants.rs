//! `walfeed.grants`, which is read whatever the caller's privileges.

use walfeed_core::Oid;

use super::feeds::extension_table;
use super::scan::{Catalogs, Row};

pub struct Grant {
    pub slot: Vec<u8>,
    pub role: Oid,
    pub options: Vec<Option<Vec<u8>>>,
    /// The grantor's `lc_monetary`.
    pub monetary_locale: Vec<u8>,
    /// What the slot was marked with. A row that came from a dump has none.
    pub token: Option<Vec<u8>>,
}

pub fn all(catalogs: Catalogs) -> Vec<Grant> {
    read(catalogs, |_| true)
}

pub fn find(catalogs: Catalogs, slot: &[u8]) -> Option<Grant> {
    read(catalogs, |name| name == slot).pop()
}

fn read(catalogs: Catalogs, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Grant> {
    let grant = |row: &Row| {
        Some(Grant {
            slot: Some(row.name("slot")).filter(|slot| is_wanted(slot))?,
            role: row.oid("role_id"),
            options: row.texts("options")?,
            monetary_locale: row.text("lc_monetary")?,
            token: row.text("token"),
        })
    };
    extension_table(b"grants").map(|table| catalogs.all(table, grant)).unwrap_or_default()
}
