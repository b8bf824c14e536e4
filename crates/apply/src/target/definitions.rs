//! Reads the definitions of types from the catalogs of either database, in the form that events have.

use walfeed_client::error::{Context, Result};
use walfeed_client::event::TypeDefinition;
use walfeed_client::pq::{Connection, Rows};

/// `used (listed, type, depth)` has each type of `$1`, with every type that it is made from.
const USED: &str = "
    WITH RECURSIVE used (listed, type, depth) AS (
        SELECT listed, CASE WHEN listed ~ '^[0-9]+$' THEN listed::oid ELSE to_regtype(listed) END, 0
        FROM json_array_elements_text($1) AS listed
        UNION
        SELECT listed, part, depth + 1 FROM used JOIN pg_type t ON t.oid = type, LATERAL (
            VALUES (typbasetype), (typelem)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid = rngtypid
            UNION ALL SELECT rngtypid FROM pg_range WHERE t.oid = rngmultitypid
        ) AS parts (part) WHERE part >= 16384)";

const DEFINITIONS: &str = "
    SELECT json_build_object('id', t.oid::bigint, 'name', ARRAY[nspname, typname],
        CASE typtype WHEN 'e' THEN 'enum' WHEN 'd' THEN 'domain' WHEN 'r' THEN 'range' ELSE 'composite' END,
        CASE typtype
            WHEN 'e' THEN to_json(ARRAY(SELECT json_build_array(oid::bigint, enumlabel) FROM pg_enum
                                        WHERE enumtypid = t.oid ORDER BY enumsortorder))
            WHEN 'd' THEN to_json(format_type(typbasetype, typtypmod))
            WHEN 'r' THEN (SELECT json_build_array(format_type(rngsubtype, -1), n.nspname, m.typname)
                           FROM pg_range JOIN pg_type m ON m.oid = rngmultitypid
                           JOIN pg_namespace n ON n.oid = m.typnamespace WHERE rngtypid = t.oid)
            ELSE to_json(ARRAY(
                SELECT CASE WHEN NOT attisdropped THEN json_build_array(attname, format_type(atttypid, atttypmod)) END
                FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum)) END)
    FROM (SELECT type, max(depth) AS depth FROM used GROUP BY type) AS each
    JOIN pg_type t ON t.oid = type JOIN pg_namespace n ON n.oid = typnamespace
    WHERE typtype IN ('e', 'd', 'r') OR (SELECT relkind = 'c' FROM pg_class WHERE oid = typrelid)
    ORDER BY depth DESC, type";

/// The enums, domains, ranges and composites within these types, each after its parts. A type is given
/// by its OID or its name.
pub fn read(database: &mut Connection, types: &[String]) -> Result<Vec<TypeDefinition>> {
    if types.is_empty() {
        return Ok(Vec::new());
    }
    query(database, DEFINITIONS, types)?.iter().map(|row| parse(row.texts::<1>()[0])).collect()
}

/// Those of `types` that are, or are made from, the type with this OID.
pub fn containing(database: &mut Connection, types: &[String], part: u32) -> Result<Vec<String>> {
    let rows = query(database, &format!(" SELECT listed FROM used WHERE type = {part}"), types)?;
    rows.iter().map(|row| row.parse(0)).collect()
}

pub fn parse(json: &str) -> Result<TypeDefinition> {
    serde_json::from_str(json).context(|| "could not read the definition of a type")
}

fn query(database: &mut Connection, select: &str, types: &[String]) -> Result<Rows> {
    database.query(&[USED, select].concat(), &[&serde_json::json!(types).to_string()])
}
