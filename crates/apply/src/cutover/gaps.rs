//! What an application would miss in the target, besides rows.

use std::collections::{BTreeMap, HashSet};

use walfeed_client::error::Result;
use walfeed_client::event::TableName;
use walfeed_client::pq::Rows;

use super::sequences::OPTIONS;
use crate::copy::Copy;
use crate::verify::selection::Selected;

pub struct Gap {
    /// Whether only the target has it, and so may refuse or change what the source would take.
    pub is_surplus: bool,
    pub kind: String,
    /// The SQL that makes it, or else its name.
    pub text: String,
}

/// What belongs to the tables of `$1`: its kind, a definition to compare it by, and its text. Names do not
/// count, since `apply` follows no rename of a constraint or an index. The order is one to create them in.
const OF_TABLES: &str = "
    WITH listed AS (
        SELECT c.oid, c.oid::regclass AS name, relkind, ARRAY(
            SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            AND NOT value::jsonb ? attname) AS left_out
        FROM json_each($1) JOIN pg_class c ON c.oid = to_regclass(key)
    ), columns AS (
        SELECT name, a.*, format('ALTER TABLE %s ALTER %I ', name, attname) AS alter,
            (SELECT s FROM pg_depend JOIN pg_sequence s ON seqrelid = objid WHERE classid = 'pg_class'::regclass
             AND (refclassid, refobjid, refobjsubid) = (classid, attrelid, attnum) LIMIT 1) AS s
        FROM listed JOIN pg_attribute a ON attrelid = oid AND attnum > 0 AND NOT attisdropped AND attnum <> ALL (left_out)
    ), types AS (
        SELECT DISTINCT t.oid, t.oid::regtype AS name FROM columns JOIN pg_type own ON own.oid = atttypid
        JOIN pg_type t ON t.oid IN (own.oid, own.typelem, own.typbasetype) WHERE t.oid >= 16384
    ), objects (rank, kind, definition, text) AS (
        SELECT 1, 'type', alter || type, format('%sTYPE %s USING %I::%s;', alter, type, attname, format_type(atttypid, atttypmod))
        FROM columns, LATERAL (SELECT format_type(atttypid, atttypmod) || coalesce(' COLLATE ' || nullif(attcollation, typcollation)::regcollation, '')
                               FROM pg_type WHERE oid = atttypid) AS each (type)
        WHERE attinhcount = 0
        UNION ALL
        SELECT 1, 'column', name || attname, format('%s.%I is NOT NULL, and has no default', name, attname)
        FROM listed JOIN pg_attribute ON attrelid = oid AND attnum = ANY (left_out)
        WHERE attnotnull AND NOT atthasdef AND attidentity = ''
        UNION ALL
        SELECT 8, 'disabled trigger', name::text, format('%s has triggers or foreign keys that are switched off', name)
        FROM listed WHERE EXISTS (SELECT FROM pg_trigger WHERE tgrelid = listed.oid AND tgenabled = 'D')
        UNION ALL
        SELECT 2, 'sequence', alter, format('CREATE SEQUENCE %s AS %s %s OWNED BY %s.%I;',
            (s).seqrelid::regclass, (s).seqtypid::regtype, @options, name, attname)
        FROM columns WHERE (s).seqrelid IS NOT NULL AND attidentity = ''
        UNION ALL
        SELECT 2, 'sequence', seqrelid::regclass::text, format('CREATE SEQUENCE %s AS %s %s;',
            seqrelid::regclass, seqtypid::regtype, @options)
        FROM pg_sequence s JOIN pg_class c ON c.oid = seqrelid AND relpersistence <> 't' WHERE NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND deptype IN ('a', 'i', 'e'))
        UNION ALL
        SELECT 3, 'not null', alter, alter || 'SET NOT NULL;' FROM columns WHERE attnotnull
        UNION ALL
        SELECT 4, 'default', alter || attidentity::text, alter || format('ADD GENERATED %s AS IDENTITY (%s);',
            CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, @options)
        FROM columns WHERE attidentity <> ''
        UNION ALL
        SELECT 4, 'default',
            alter || CASE WHEN (s).seqrelid IS NULL THEN expression ELSE regexp_replace(expression, $$'.*'$$, '') END,
            CASE attgenerated WHEN '' THEN alter || format('SET DEFAULT %s;', expression)
                ELSE format('%s.%I GENERATED ALWAYS AS (%s)', name, attname, expression) END
        FROM columns JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum), pg_get_expr(adbin, adrelid) AS expression
        UNION ALL
        SELECT 5, CASE WHEN indisunique THEN 'unique index' ELSE 'index' END,
            name || substring(definition FROM ' USING .*'), replace(definition, ' ON ONLY ', ' ON ') || ';'
        FROM listed JOIN pg_index ON indrelid = listed.oid, pg_get_indexdef(indexrelid) AS definition
        WHERE indisvalid AND NOT indkey::int2[] && left_out
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND deptype IN ('i', 'P'))
        UNION ALL
        SELECT CASE contype WHEN 'f' THEN 7 ELSE 6 END, 'constraint', name || definition,
            format('ALTER TABLE %s ADD CONSTRAINT %I %s;', name, conname, definition)
        FROM listed JOIN pg_constraint k ON conrelid = listed.oid, pg_get_constraintdef(k.oid) AS definition
        WHERE contype IN ('c', 'f', 'p', 'u', 'x') AND conislocal AND conparentid = 0 AND NOT coalesce(conkey && left_out, false)
        UNION ALL
        SELECT 6, 'constraint', name || definition, format('ALTER DOMAIN %s ADD CONSTRAINT %I %s;', name, conname, definition)
        FROM types JOIN pg_constraint k ON contypid = types.oid AND contype = 'c', pg_get_constraintdef(k.oid) AS definition
        UNION ALL
        SELECT 3, 'not null', name::text, format('ALTER DOMAIN %s SET NOT NULL;', name)
        FROM types JOIN pg_type USING (oid) WHERE typnotnull
        UNION ALL
        SELECT 4, 'default', name || expression, format('ALTER DOMAIN %s SET DEFAULT %s;', name, expression)
        FROM types JOIN pg_type USING (oid), pg_get_expr(typdefaultbin, 0) AS expression WHERE typdefaultbin IS NOT NULL
        UNION ALL
        SELECT 8, 'trigger', name || tgname, pg_get_triggerdef(t.oid) || ';'
        FROM listed JOIN pg_trigger t ON tgrelid = listed.oid WHERE NOT tgisinternal AND tgparentid = 0
        UNION ALL
        SELECT 9, 'partitioning', name || key, format('%s PARTITION BY %s', name, key)
        FROM listed, pg_get_partkeydef(oid) AS key WHERE relkind = 'p'
        UNION ALL
        SELECT 9, 'partitioning', name || ' ' || inhparent::regclass, format('%s belongs to %s', name, inhparent::regclass)
        FROM listed JOIN pg_inherits ON inhrelid = oid
        UNION
        SELECT 9, 'partitioning', inhrelid::regclass || ' ' || name, format('%s belongs to %s', inhrelid::regclass, name)
        FROM listed JOIN pg_inherits ON inhparent = oid)
    SELECT kind, definition, text FROM objects ORDER BY rank, text";

/// What holds data that no slot carries. A view's rows are as old as its last refresh.
const UNCARRIED: &str = "
    SELECT 'large objects', count(*)::text FROM pg_largeobject_metadata HAVING count(*) > 0
    UNION ALL
    (SELECT CASE relkind WHEN 'm' THEN 'materialized view' ELSE 'unlogged table' END,
         format(CASE relkind WHEN 'm' THEN 'REFRESH MATERIALIZED VIEW %s;' ELSE '%s' END, oid::regclass)
     FROM pg_class WHERE relkind = 'm' AND relispopulated OR relkind = 'r' AND relpersistence = 'u' ORDER BY 1, 2)";

pub fn find(copy: &mut Copy, tables: &BTreeMap<TableName, Selected>) -> Result<Vec<Gap>> {
    let columns = |(name, table): (&TableName, &Selected)| {
        let columns =
            table.parts.first()?.relation.columns.iter().filter(|column| column.mask.is_none());
        Some((name.sql(), Vec::from_iter(columns.map(|column| column.name.clone()))))
    };
    let listed =
        serde_json::json!(BTreeMap::from_iter(tables.iter().filter_map(columns))).to_string();
    let query = OF_TABLES.replace("@options", OPTIONS);
    let (theirs, ours) =
        (copy.source.query(&query, &[&listed])?, copy.target.query(&query, &[&listed])?);
    let gap = |is_surplus, kind: &str, text: &str| Gap {
        is_surplus,
        kind: kind.trim_start_matches("unique ").into(),
        text: text.into(),
    };
    let lacking = only_in(&theirs, &ours)
        .filter(|[kind, ..]| !matches!(*kind, "column" | "disabled trigger"));
    let mut gaps: Vec<_> = lacking.map(|[kind, _, text]| gap(false, kind, text)).collect();
    gaps.extend(
        copy.source
            .execute(UNCARRIED)?
            .iter()
            .map(|row| row.texts())
            .map(|[kind, text]| gap(false, kind, text)),
    );
    // These do an application no harm, or are listed above in their other form.
    let surplus = only_in(&ours, &theirs)
        .filter(|[kind, ..]| !matches!(*kind, "index" | "sequence" | "type"));
    // The key of a copy may be only a unique index at the source.
    let surplus = surplus.filter(|[_, definition, _]| !definition.contains("PRIMARY KEY ("));
    gaps.extend(surplus.map(|[kind, _, text]| gap(true, kind, text)));
    Ok(gaps)
}

fn only_in<'a>(one: &'a Rows, other: &'a Rows) -> impl Iterator<Item = [&'a str; 3]> {
    let other: HashSet<[&str; 2]> = other.iter().map(|row| row.texts()).collect();
    one.iter().filter(move |row| !other.contains(&row.texts())).map(|row| row.texts())
}
