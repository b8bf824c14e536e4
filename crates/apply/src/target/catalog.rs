//! Queries on the target's system catalogs.

use walfeed_client::error::Result;
use walfeed_client::event::TableName;
use walfeed_client::pq::identifier;

use crate::schema::description::{TargetColumn, TargetTable};
use crate::session::Session;

const TABLE: &str = "
    WITH family AS (
        SELECT to_regclass($1) AS oid UNION SELECT relid FROM pg_partition_tree(to_regclass($1)))
    SELECT relkind = 'p',
        EXISTS (SELECT FROM pg_trigger JOIN family ON tgrelid = family.oid
                WHERE tgenabled IN ('A', CASE current_setting('session_replication_role')
                                         WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")),
        -- Through `pg_depend`, since `confrelid` has no index.
        EXISTS (SELECT FROM family JOIN pg_depend ON refobjid = family.oid
                JOIN pg_constraint k ON k.oid = objid AND confrelid = refobjid
                WHERE refclassid = 'pg_class'::regclass AND classid = 'pg_constraint'::regclass),
        (SELECT conname FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')
    FROM pg_class c WHERE c.oid = to_regclass($1)";

const COLUMNS: &str = "
    SELECT attname, format_type(atttypid, atttypmod),
        (WITH RECURSIVE chain AS (
             SELECT oid, typbasetype FROM pg_type WHERE oid = atttypid
             UNION ALL SELECT t.oid, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)
         SELECT format_type(oid, -1) FROM chain WHERE typbasetype = 0),
        attgenerated <> '', attidentity = 'a',
        EXISTS (SELECT FROM pg_constraint
                WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey))
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum";

/// The columns of each index. An expression, or a column of an exclusion constraint, has no name
/// here, so that it never counts as part of the key.
const UNIQUE_INDEXES: &str = "
    SELECT (SELECT json_agg(coalesce(attname, '')) FROM unnest(indkey[:indnkeyatts - 1]) AS number
            LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number AND NOT indisexclusion)
    FROM pg_index WHERE (indisunique OR indisexclusion) AND indrelid = ANY (ARRAY(
        SELECT to_regclass($1) UNION SELECT relid FROM pg_partition_tree(to_regclass($1))))";

/// `None` if there is no such table.
pub fn describe(session: &mut Session, name: &TableName) -> Result<Option<TargetTable>> {
    let name = name.sql();
    let table = session.sql()?.query(TABLE, &[&name])?;
    let Some(table) = table.iter().next() else { return Ok(None) };
    let mut columns = Vec::new();
    for row in session.sql()?.query(COLUMNS, &[&name])?.iter() {
        columns.push(TargetColumn {
            name: row.parse(0)?,
            type_name: row.parse(1)?,
            bare_type: row.parse(2)?,
            is_generated: row.is_true(3),
            is_always_identity: row.is_true(4),
            in_primary_key: row.is_true(5),
        });
    }
    let indexes = session.column(UNIQUE_INDEXES, &[&name])?;
    let parse = |json: &String| serde_json::from_str(json).unwrap_or_default();
    Ok(Some(TargetTable {
        only_name: if table.is_true(0) { name } else { format!("ONLY {name}") },
        columns,
        has_triggers: table.is_true(1),
        is_referenced: table.is_true(2),
        primary_key_name: table.get(3).map(String::from),
        unique_indexes: indexes.iter().map(parse).collect(),
    }))
}

pub fn has_table(session: &mut Session, name: &TableName) -> Result<bool> {
    session.finds("SELECT WHERE to_regclass($1) IS NOT NULL", &[&name.sql()])
}

/// The server parses the name here, so one that passes is safe to put into a statement.
pub fn has_type(session: &mut Session, name: &str) -> Result<bool> {
    session.finds("SELECT WHERE to_regtype($1) IS NOT NULL", &[name])
}

/// Whether two names mean the same type with the same typmod.
pub fn is_same_type(session: &mut Session, one: &str, other: &str) -> Result<bool> {
    let is_same = "
        SELECT WHERE to_regtype($1) = to_regtype($2)
        AND substring($1 FROM '[(].*[)]') IS NOT DISTINCT FROM substring($2 FROM '[(].*[)]')";
    session.finds(is_same, &[one, other])
}

/// Whether the object that `probe` looks for exists. If not, no other source's `apply` can create
/// it before this transaction ends.
pub fn exists_or_reserve(
    session: &mut Session,
    probe: impl Fn(&mut Session) -> Result<bool>,
) -> Result<bool> {
    const LOCK: u64 = u64::from_be_bytes(*b"\0walfeed");
    if probe(session)? {
        return Ok(true);
    }
    // An advisory lock does not process invalidation messages, so the catalog caches could still
    // say that the object is missing. Locking a relation does (`LockRelationOid`).
    session.execute(&format!("SELECT pg_advisory_xact_lock({LOCK}); SELECT FROM pg_am LIMIT 0"))?;
    probe(session)
}

pub fn create_schema_if_missing(session: &mut Session, schema: &str) -> Result<()> {
    // IF NOT EXISTS needs the privilege to create a schema even when it exists.
    if !session.finds("SELECT FROM pg_namespace WHERE nspname = $1", &[schema])? {
        session.execute(&format!("CREATE SCHEMA {}", identifier(schema)))?;
    }
    Ok(())
}
