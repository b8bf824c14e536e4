//! Creates the types that the target lacks, from the source's catalogs. Constraints and defaults
//! are left out: they are the source's SQL, and its values have already passed them.

use super::Target;
use super::ledger::exclude_other_creators;
use crate::apply::events::Column;
use crate::error::{Error, Result};
use crate::pq::{identifier, literal};

/// The kind, the schema, the name, and the type that it is made from.
const TYPE: &str = "
    SELECT CASE WHEN typtype = 'b' AND typcategory = 'A' THEN 'a'
                WHEN relkind <> 'c' THEN 't' ELSE typtype::text END,
        nspname, format_type(t.oid, NULL),
        CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
                     WHEN 'b' THEN format_type(typelem, NULL)
                     WHEN 'r' THEN format_type(rngsubtype, NULL)
                     WHEN 'm' THEN format_type(rngtypid, NULL) END
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
    LEFT JOIN pg_class c ON c.oid = typrelid
    LEFT JOIN pg_range ON t.oid IN (rngtypid, rngmultitypid)
    WHERE t.oid = to_regtype($1)";

const LABELS: &str =
    "SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype($1) ORDER BY enumsortorder";

const FIELDS: &str = "
    SELECT attname, format_type(atttypid, atttypmod)
    FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
    WHERE t.oid = to_regtype($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

impl Target<'_> {
    /// The type to give a column. If the source has since dropped or renamed its own, one that can
    /// hold the values stands in until the stream gets that far.
    pub(super) fn provide_type<'c>(&mut self, column: &'c Column) -> Result<&'c str> {
        for name in [&column.type_name, &column.base_type] {
            if self.copy_type(name)? {
                return Ok(name);
            }
        }
        Ok("text")
    }

    /// The target parses the name here, so one that passes is nothing but a type's.
    fn has_type(&mut self, name: &str) -> Result<bool> {
        self.link.finds("SELECT WHERE to_regtype($1) IS NOT NULL", &[name])
    }

    /// Returns whether the target now has it.
    fn copy_type(&mut self, name: &str) -> Result<bool> {
        if self.has_type(name)? {
            return Ok(true);
        }
        exclude_other_creators(&mut self.link)?;
        let found = self.upstream.connection()?.query(TYPE, &[name])?;
        let (Some(found), false) = (found.iter().next(), self.has_type(name)?) else {
            return self.has_type(name);
        };
        let [kind, schema, own_name, inner] =
            [0, 1, 2, 3].map(|n| found.get(n).unwrap_or_default());
        let statement = match kind {
            "a" | "m" => return Ok(self.copy_type(inner)? && self.has_type(name)?),
            "d" | "r" if !self.copy_type(inner)? => return Ok(false),
            "d" => format!("CREATE DOMAIN {own_name} AS {inner}"),
            "r" => format!("CREATE TYPE {own_name} AS RANGE (subtype = {inner})"),
            "e" => {
                let labels = self.upstream.connection()?.query(LABELS, &[name])?;
                let labels: Vec<_> =
                    labels.iter().filter_map(|row| row.get(0).map(literal)).collect();
                format!("CREATE TYPE {own_name} AS ENUM ({})", labels.join(", "))
            }
            "c" => {
                let mut fields = Vec::new();
                for row in self.upstream.connection()?.query(FIELDS, &[name])?.iter() {
                    let [field, inner] = [0, 1].map(|n| row.get(n).unwrap_or_default());
                    if !self.copy_type(inner)? {
                        return Ok(false);
                    }
                    fields.push(format!("{} {inner}", identifier(field)));
                }
                format!("CREATE TYPE {own_name} AS ({})", fields.join(", "))
            }
            _ => {
                return Err(Error::new(format!("type {own_name} is not in the target"))
                    .hint("Create it there, or the extension that it belongs to, and run again."));
            }
        };
        self.create_schema(schema)?;
        self.link.sql()?.query(&statement, &[])?;
        Ok(true)
    }
}

/// Runs `select` over `used (listed, type)`: each type within the JSON array of names in `$1`.
pub(super) fn over_used_types(select: &str) -> String {
    const USED: &str = "
    WITH RECURSIVE used (listed, type) AS (
        SELECT name, to_regtype(name)::oid FROM json_array_elements_text($1) AS name
        UNION
        SELECT listed, part FROM used JOIN pg_type t ON t.oid = type, LATERAL (
            VALUES (typbasetype), (typelem)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        ) AS parts (part))";
    [USED, select].concat()
}
