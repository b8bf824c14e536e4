//! Reads types from the source's catalogs, and creates those that the target lacks.

use std::collections::BTreeSet;

use walfeed_client::error::Result;
use walfeed_client::event::Column;
use walfeed_client::pq::{Connection, Rows};

use super::catalog::{create_schema_if_missing, exists_or_reserve, has_type};
use super::state::Target;
use crate::schema::types::{Kind, SourceType};

/// The kind, the schema, the name, and the type that it is made from. The kind is `typtype`, or `a`
/// for an array, or `t` for the row type of a table.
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

pub(super) const ENUM_LABELS: &str =
    "SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype($1) ORDER BY enumsortorder";

const FIELDS: &str = "
    SELECT attname, format_type(atttypid, atttypmod)
    FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
    WHERE t.oid = to_regtype($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

impl Target<'_> {
    /// The type to give a column, which is created if need be. The source may since have dropped or
    /// renamed it; then one that can hold the values stands in until the stream gets that far.
    pub(super) fn provide_type<'c>(&mut self, column: &'c Column) -> Result<&'c str> {
        for name in [&column.type_name, &column.base_type] {
            if self.copy_type(name)? {
                return Ok(name);
            }
        }
        Ok("text")
    }

    /// Returns whether the target now has it.
    fn copy_type(&mut self, name: &str) -> Result<bool> {
        if exists_or_reserve(&mut self.session, |session| has_type(session, name))? {
            return Ok(true);
        }
        let Some(definition) = read_type(self.source.connection()?, name)? else {
            return Ok(false);
        };
        for inner in definition.dependencies() {
            if !self.copy_type(inner)? {
                return Ok(false);
            }
        }
        let Some(statement) = definition.create_statement()? else {
            return has_type(&mut self.session, name);
        };
        create_schema_if_missing(&mut self.session, &definition.schema)?;
        self.session.sql()?.query(&statement, &[]).map(|_| true)
    }
}

/// `None` if there is no such type.
fn read_type(source: &mut Connection, name: &str) -> Result<Option<SourceType>> {
    let found = source.query(TYPE, &[name])?;
    let Some(found) = found.iter().next() else { return Ok(None) };
    let [kind, schema, own_name, inner] = found.texts().map(String::from);
    let kind = match &*kind {
        "a" | "m" => Kind::Implicit(inner),
        "d" => Kind::Domain(inner),
        "r" => Kind::Range(inner),
        "e" => {
            let labels = source.query(ENUM_LABELS, &[name])?;
            Kind::Enum(labels.iter().filter_map(|row| row.get(0)).map(String::from).collect())
        }
        "c" => {
            let fields = source.query(FIELDS, &[name])?;
            Kind::Composite(fields.iter().map(|row| row.texts().map(String::from).into()).collect())
        }
        _ => Kind::Other,
    };
    Ok(Some(SourceType { schema, name: own_name, kind }))
}

/// Runs `select` over `used (listed, type)`, which has each of `types` by name, with the OID of
/// every type that it is made from, at any depth.
pub(super) fn query_used_types(
    database: &mut Connection,
    select: &str,
    types: &BTreeSet<&str>,
) -> Result<Rows> {
    const USED: &str = "
    WITH RECURSIVE used (listed, type) AS (
        SELECT name, to_regtype(name)::oid FROM json_array_elements_text($1) AS name
        UNION
        SELECT listed, part FROM used JOIN pg_type t ON t.oid = type, LATERAL (
            VALUES (typbasetype), (typelem)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        ) AS parts (part))";
    database.query(&[USED, select].concat(), &[&serde_json::json!(types).to_string()])
}
