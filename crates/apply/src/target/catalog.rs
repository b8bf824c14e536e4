//! Queries on the target's system catalogs.

use walfeed_client::error::{Context, Result};
use walfeed_client::event::TableName;
use walfeed_client::pq::{Row, identifier};

use crate::schema::description::{SIGNATURE, TargetColumn, TargetTable};
use crate::session::Session;

/// Before either of the next two.
const FAMILY: &str = "
    WITH RECURSIVE members (oid) AS (
        SELECT to_regclass($1)::oid UNION SELECT relid FROM pg_partition_tree(to_regclass($1))
    ), types (attnum, type, modifier, base) AS (
        SELECT attnum, atttypid, atttypmod, typbasetype FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = to_regclass($1) AND attnum > 0
        UNION ALL
        SELECT attnum, t.oid, domain.typtypmod, t.typbasetype
        FROM types JOIN pg_type domain ON domain.oid = type JOIN pg_type t ON t.oid = base
    )";

/// It has subqueries in place of joins, for which the planner may choose to read a whole catalog.
const TABLE: &str = "
    , family AS MATERIALIZED (SELECT ARRAY(TABLE members) AS oids)
    -- Through `pg_depend`, since `confrelid` has no index.
    , referring AS MATERIALIZED (
        SELECT conrelid, ARRAY[confdeltype, confupdtype] && '{c,n,d}' AS acts FROM pg_constraint
        WHERE confrelid = ANY ((TABLE family)::oid[]) AND oid = ANY (ARRAY(
            SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ((TABLE family)::oid[])))
    ), checks AS MATERIALIZED (
        SELECT oid FROM pg_constraint WHERE conrelid = ANY ((TABLE family)::oid[]) AND contype = 'c'
        UNION SELECT oid FROM pg_constraint WHERE contypid = ANY (ARRAY(SELECT type FROM types WHERE base <> 0)))
    SELECT c.oid, relkind = 'p', relispartition, role = 'replica',
        (SELECT count(*) > 0 FROM pg_trigger WHERE tgrelid = ANY ((TABLE family)::oid[])
         AND tgenabled IN ('A', CASE role WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")),
        (SELECT bool_or((SELECT lanname NOT IN ('c', 'internal') FROM pg_language WHERE oid = prolang))
         FROM pg_proc WHERE oid = ANY (ARRAY(
             SELECT CASE refclassid WHEN 'pg_proc'::regclass THEN refobjid END FROM pg_depend
             WHERE classid = 'pg_constraint'::regclass AND objid = ANY (ARRAY(TABLE checks))))),
        EXISTS (TABLE referring),
        (SELECT json_agg(json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = r.relnamespace), 'table', r.relname))
         FROM pg_class r WHERE r.oid = ANY (ARRAY(SELECT conrelid FROM referring WHERE acts AND role <> 'replica'))),
        (SELECT conname FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
        (SELECT json_agg(json_build_object(
             'is_unique', indisunique OR indisexclusion, 'is_deferrable', NOT indimmediate,
             'columns', ARRAY(SELECT coalesce(attname, '') FROM unnest(indkey[:indnkeyatts - 1]) AS number
                              LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
                                   AND NOT indisexclusion)))
         FROM pg_index WHERE indrelid = ANY ((TABLE family)::oid[])
         AND (indisunique OR indisexclusion OR indpred IS NULL)),
        e.oid IS NOT NULL, extcondition[array_position(extconfig, c.oid)], (@signature)
    FROM current_setting('session_replication_role') AS role, pg_class c
    LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'
    LEFT JOIN pg_extension e ON e.oid = d.refobjid
    WHERE c.oid = to_regclass($1)";

/// A column's operator class is that of its best B-tree index, or else its type's default one. A built-in
/// type without an index needs none, since `pg_catalog` is always in the search path.
const COLUMNS: &str = "
    , indexed AS MATERIALIZED (
        SELECT DISTINCT ON (attname) attname, class, nullif(collation_id, attcollation) AS collation_id
        FROM pg_index, unnest(indkey::int2[], indclass::oid[], indcollation::oid[]) AS part (number, class, collation_id),
            LATERAL (SELECT attname, attcollation FROM pg_attribute WHERE attrelid = indrelid AND attnum = number LIMIT 1) a
        WHERE indrelid = ANY (ARRAY(TABLE members)) AND (SELECT opcmethod = 403 FROM pg_opclass WHERE oid = class)
        ORDER BY attname, indisprimary DESC, indisunique DESC, indpred IS NULL DESC)
    SELECT a.attname, format_type(atttypid, atttypmod), format_type(type, modifier), format_type(type, -1),
        type, (SELECT typtype = 'e' FROM pg_type WHERE oid = type),
        (SELECT (SELECT (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = amopopr)
                 FROM pg_amop
                 WHERE (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3))
         FROM pg_opclass WHERE oid = coalesce(class, CASE WHEN type >= 16384 THEN (
             SELECT oid FROM pg_opclass WHERE opcmethod = 403 AND opcintype = type AND opcdefault LIMIT 1) END)),
        'COLLATE ' || nullif(collation_id, 0)::regcollation,
        attgenerated <> '', attidentity, attnotnull, attinhcount > 0,
        attnum = ANY ((SELECT conkey FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype = 'p')::int2[])
    FROM pg_attribute a JOIN types USING (attnum) LEFT JOIN indexed USING (attname)
    WHERE attrelid = to_regclass($1) AND base = 0 ORDER BY attnum";

/// `None` if there is no such table.
pub fn describe(session: &mut Session, name: &TableName) -> Result<Option<TargetTable>> {
    let name = name.sql();
    let table = [FAMILY, &TABLE.replace("@signature", SIGNATURE)].concat();
    let table = session.query_often(&table, &name)?;
    let Some(table) = table.iter().next() else { return Ok(None) };
    let columns = session.query_often(&[FAMILY, COLUMNS].concat(), &name)?;
    Ok(Some(TargetTable {
        oid: table.parse(0)?,
        only_name: if table.is_true(1) { name } else { format!("ONLY {name}") },
        is_partition: table.is_true(2),
        is_replica: table.is_true(3),
        has_triggers: table.is_true(4),
        has_reading_checks: table.is_true(5),
        is_referenced: table.is_true(6),
        cascades_to: json_list(table.get(7))?,
        primary_key_name: table.get(8).map(String::from),
        indexes: json_list(table.get(9))?,
        is_extension_member: table.is_true(10),
        extension_rows: table.get(11).map(String::from),
        signature: table.parse(12)?,
        columns: columns.iter().map(column).collect::<Result<_>>()?,
    }))
}

fn column(row: Row) -> Result<TargetColumn> {
    let [name, type_name, base_type, bare_type] = row.texts().map(String::from);
    Ok(TargetColumn {
        name,
        type_name,
        base_type,
        bare_type,
        bare_oid: row.parse(4)?,
        is_enum: row.is_true(5),
        operator: row.get(6).unwrap_or("=").into(),
        collation: row.get(7).unwrap_or_default().into(),
        is_generated: row.is_true(8),
        is_identity: row.get(9) != Some(""),
        is_always_identity: row.get(9) == Some("a"),
        is_not_null: row.is_true(10),
        is_inherited: row.is_true(11),
        in_primary_key: row.is_true(12),
    })
}

fn json_list<T: serde::de::DeserializeOwned>(json: Option<&str>) -> Result<Vec<T>> {
    serde_json::from_str(json.unwrap_or("[]"))
        .context(|| "could not describe a table of the target")
}

/// Runs `work` under settings that make the target write names and constants as the source's
/// connection does.
pub fn with_plain_settings<T>(
    session: &mut Session,
    work: impl FnOnce(&mut Session) -> Result<T>,
) -> Result<T> {
    session.execute("SET LOCAL search_path = pg_catalog; SET LOCAL TimeZone = UTC")?;
    let done = work(session)?;
    session
        .execute("SET LOCAL search_path TO DEFAULT; SET LOCAL TimeZone TO DEFAULT")
        .map(|()| done)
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
