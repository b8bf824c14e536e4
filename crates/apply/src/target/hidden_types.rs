//! A masked value, or a row filter's verdict, changes with a label or a field of a type that the target
//! never sees. `walfeed_apply.tables.hidden_types` notes their versions, and not their texts.

use std::collections::BTreeMap;

use walfeed_client::error::Result;
use walfeed_client::event::TableName;

use super::state::Target;

/// `$1` has the numbers of each table's masked columns, and its filter, which is taken to read the columns
/// that it mentions. The result has, for each table, a version for each label and each composite, by OID.
const VERSIONS: &str = "
    WITH RECURSIVE used (table_id, type) AS (
        SELECT attrelid, atttypid FROM jsonb_each($1) JOIN pg_attribute ON attrelid = key::oid
        WHERE atttypid >= 16384
        AND (value -> 0 @> to_jsonb(attnum) OR strpos(lower(value ->> 1), lower(attname)) > 0)
        UNION
        SELECT table_id, part FROM used JOIN pg_type t ON t.oid = type, LATERAL (
            VALUES (typbasetype), (typelem) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
        ) AS parts (part) WHERE part >= 16384)
    SELECT table_id, jsonb_object_agg(id, version) FROM used, LATERAL (
        SELECT oid, xmin::text FROM pg_enum WHERE enumtypid = type
        UNION ALL
        SELECT type, string_agg(attnum::text, ' ' ORDER BY attnum) FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
        WHERE t.oid = type AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0) AS versions (id, version)
    GROUP BY table_id";

/// Returns a row if something that was known has another version. A new label changes no value.
const STORE: &str = "
    WITH known AS (SELECT hidden_types FROM walfeed_apply.tables WHERE (origin, schema_name, table_name) = ($1, $2, $3)),
    stored AS (UPDATE walfeed_apply.tables SET hidden_types = $4 WHERE (origin, schema_name, table_name) = ($1, $2, $3))
    SELECT FROM known, jsonb_each(hidden_types) WHERE $4::jsonb -> key <> value";

impl Target<'_> {
    /// Returns the tables that need a load. With `only`, it looks at that table alone.
    pub fn follow_hidden_types(&mut self, only: Option<&TableName>) -> Result<Vec<TableName>> {
        let entries: Vec<_> = match only {
            Some(name) => Vec::from_iter(self.metadata.get(name)),
            None => self.metadata.entries().map(|(_, entry)| entry).collect(),
        };
        let mut columns = BTreeMap::new();
        for entry in entries {
            let Some(relation) = &entry.relation else { continue };
            let masked = relation.columns.iter().filter(|column| column.mask.is_some());
            let masked: Vec<_> = masked.map(|column| column.attnum).collect();
            if !masked.is_empty() || entry.row_filter.is_some() {
                columns.insert(relation.table_id, (masked, &entry.row_filter));
            }
        }
        let mut outdated = Vec::new();
        if columns.is_empty() {
            return Ok(outdated);
        }
        for row in self
            .source
            .connection()?
            .query(VERSIONS, &[&serde_json::json!(columns).to_string()])?
            .iter()
        {
            let (table_id, [_, versions]) = (row.parse(0)?, row.texts());
            let Some(name) = self.metadata.name_of(table_id) else { continue };
            if self.hidden_types.insert(table_id, versions.into()).as_deref() != Some(versions)
                && self
                    .session
                    .finds(STORE, &[&self.metadata.origin, &name.schema, &name.table, versions])?
            {
                outdated.push(name.clone());
            }
        }
        Ok(outdated)
    }
}
