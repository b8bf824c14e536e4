//! `walfeed.grants`, which is read whatever the caller's privileges.

use walfeed_core::Oid;

use super::feeds::extension_table;
use super::scan::{Catalogs, Row};

pub struct Grant {
    pub role: Oid,
    pub options: Vec<Option<Vec<u8>>>,
    /// The grantor's `lc_monetary`.
    pub monetary_locale: Vec<u8>,
    /// What the slot was marked with. A row that came from a dump has none.
    pub token: Option<Vec<u8>>,
}

pub fn find(catalogs: Catalogs, slot: &[u8]) -> Option<Grant> {
    let read = |row: &Row| {
        let row = Some(row).filter(|row| row.name("slot") == slot)?;
        Some(Grant {
            role: row.oid("role_id"),
            options: row.texts("options")?,
            monetary_locale: row.text("lc_monetary")?,
            token: row.text("token"),
        })
    };
    catalogs.all(extension_table(b"grants")?, read).pop()
}
