//! Column defaults, as SQL.

use pgrx::pg_sys;
use walfeed_core::{Attribute, Oid};

use super::scan::{Catalogs, Index, Row};
use crate::pg::{text_bytes, text_datum};

const DEFAULTS: Index = Index { catalog: 2604, index: 2656, columns: [2] };

/// A table's defaults and generation expressions, as stored, by column number.
pub struct Defaults(Vec<(i16, Vec<u8>)>);

impl Defaults {
    pub fn of(table: Oid) -> Self {
        let read =
            |row: &Row| Some((i16::from_le_bytes(row.value("adnum")?.fixed()), row.text("adbin")?));
        Self(Catalogs::NOW.find(DEFAULTS, [table], read))
    }

    /// Under the reader's settings. A generated column has none.
    pub fn sql(&self, column: &Attribute) -> Option<Vec<u8>> {
        const PG_GET_EXPR: Oid = 1716;
        let is_own = |(number, _): &&(i16, _)| *number == column.number && !column.generated;
        let tree = text_datum(&self.0.iter().find(is_own)?.1);
        // SAFETY: the function takes a stored expression and returns text. It is given no table,
        // which it would lock: a default names no column.
        unsafe {
            let none = pg_sys::InvalidOid;
            let sql = pg_sys::OidFunctionCall2Coll(PG_GET_EXPR.into(), none, tree, none.into());
            Some(text_bytes(sql))
        }
    }
}
