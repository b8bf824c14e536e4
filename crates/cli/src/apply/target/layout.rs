//! A table as the target's catalogs have it, which its owner may have changed or made by hand.

use crate::apply::events::Name;
use crate::apply::link::Link;
use crate::error::Result;

const TABLE: &str = "
    WITH family AS (
        SELECT to_regclass($1) AS oid UNION SELECT relid FROM pg_partition_tree(to_regclass($1)))
    SELECT relkind = 'p',
        EXISTS (SELECT FROM pg_trigger JOIN family ON tgrelid = family.oid
                WHERE tgenabled IN ('A', CASE current_setting('session_replication_role')
                                         WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")),
        EXISTS (SELECT FROM pg_constraint JOIN family ON confrelid = family.oid),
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

/// An expression counts as a column without a name.
const UNIQUE_INDEXES: &str = "
    SELECT (SELECT json_agg(coalesce(attname, '')) FROM unnest(indkey[:indnkeyatts - 1]) AS number
            LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number AND NOT indisexclusion)
    FROM pg_index WHERE (indisunique OR indisexclusion) AND indrelid = ANY (ARRAY(
        SELECT to_regclass($1) UNION SELECT relid FROM pg_partition_tree(to_regclass($1))))";

pub struct Layout {
    /// The name for UPDATE, DELETE and TRUNCATE, which must spare inheritance children.
    pub own_rows: String,
    pub columns: Vec<TargetColumn>,
    /// Only those that fire for this session.
    pub has_triggers: bool,
    pub is_referenced: bool,
    pub primary_key_name: Option<String>,
    unique_indexes: Vec<Vec<String>>,
}

#[derive(Clone)]
pub struct TargetColumn {
    pub name: String,
    pub type_name: String,
    /// Without domains or a modifier. A cast to it never cuts a value short.
    pub bare_type: String,
    pub is_generated: bool,
    pub is_always_identity: bool,
    pub in_primary_key: bool,
}

impl Layout {
    /// `None` if there is no such table.
    pub fn read(link: &mut Link, name: &Name) -> Result<Option<Self>> {
        let name = name.sql();
        let table = link.sql()?.query(TABLE, &[&name])?;
        let Some(table) = table.iter().next() else { return Ok(None) };
        let mut columns = Vec::new();
        for row in link.sql()?.query(COLUMNS, &[&name])?.iter() {
            columns.push(TargetColumn {
                name: row.parse(0)?,
                type_name: row.parse(1)?,
                bare_type: row.parse(2)?,
                is_generated: row.is_true(3),
                is_always_identity: row.is_true(4),
                in_primary_key: row.is_true(5),
            });
        }
        let indexes = link.column(UNIQUE_INDEXES, &[&name])?;
        let parse = |json: &String| serde_json::from_str(json).unwrap_or_default();
        Ok(Some(Self {
            own_rows: if table.is_true(0) { name } else { format!("ONLY {name}") },
            columns,
            has_triggers: table.is_true(1),
            is_referenced: table.is_true(2),
            primary_key_name: table.get(3).map(String::from),
            unique_indexes: indexes.iter().map(parse).collect(),
        }))
    }

    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_primary_key(&self, names: &[&str]) -> bool {
        let key = || self.columns.iter().filter(|column| column.in_primary_key);
        key().count() == names.len() && key().all(|column| names.contains(&&*column.name))
    }

    /// Whether the changes of rows with different keys could be told apart from the same changes in
    /// another order.
    pub fn minds_order(&self, key: &[&str]) -> bool {
        let holds_key = |index: &Vec<String>| {
            !key.is_empty() && key.iter().all(|name| index.iter().any(|column| column == name))
        };
        self.has_triggers || !self.unique_indexes.iter().all(holds_key)
    }
}
