//! Column defaults, as SQL.

use pgrx::pg_sys;
use walfeed_core::{Attribute, Oid};

use super::scan::{Catalogs, Index, Row};
use crate::pg::styles::{DEFAULT_PATH, with_default_styles, with_settings};
use crate::pg::{c_string, text_bytes, text_datum};

const DEFAULTS: Index = Index { catalog: 2604, index: 2656, columns: [2] };

/// A table's defaults and generation expressions, as stored, by column number.
pub struct Defaults(Vec<(i16, Vec<u8>)>);

impl Defaults {
    pub fn of(table: Oid) -> Self {
        let read =
            |row: &Row| Some((i16::from_le_bytes(row.value("adnum")?.fixed()), row.text("adbin")?));
        Self(Catalogs::NOW.find(DEFAULTS, [table], read))
    }

    /// The numbers of the columns that a generated column is computed from.
    pub fn inputs(&self, generated: &Attribute) -> Vec<i16> {
        let Some((_, tree)) = self.0.iter().find(|(number, _)| *number == generated.number) else {
            return Vec::new();
        };
        // SAFETY: the text is a stored expression, whose columns are those of the first relation.
        unsafe {
            let (node, mut used) =
                (pg_sys::stringToNode(c_string(tree).as_ptr()), std::ptr::null_mut());
            pg_sys::pull_varattnos(node.cast(), 1, &mut used);
            let next =
                |last: &i32| Some(pg_sys::bms_next_member(used, *last)).filter(|at| *at >= 0);
            let members = std::iter::successors(next(&-1), next);
            members.map(|at| (at + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16).collect()
        }
    }

    /// As [`Self::sql`], under default settings.
    pub fn portable_sql(&self, column: &Attribute) -> Option<Vec<u8>> {
        with_settings(&[DEFAULT_PATH], || with_default_styles(|| self.sql(column)))
    }

    /// Under the reader's settings. A generated column has none.
    pub fn sql(&self, column: &Attribute) -> Option<Vec<u8>> {
        let is_own = |(number, _): &&(i16, _)| *number == column.number && !column.generated;
        Some(deparse(&self.0.iter().find(is_own)?.1))
    }
}

/// The SQL of a stored expression that names no column.
pub(super) fn deparse(tree: &[u8]) -> Vec<u8> {
    const PG_GET_EXPR: Oid = 1716;
    // SAFETY: the function takes a stored expression and returns text. It is given no table, which
    // it would lock.
    unsafe {
        let (tree, none) = (text_datum(tree), pg_sys::InvalidOid);
        text_bytes(pg_sys::OidFunctionCall2Coll(PG_GET_EXPR.into(), none, tree, none.into()))
    }
}
