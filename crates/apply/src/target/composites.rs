//! Checks the target's composite types against the source's before each commit: no event tells of a
//! change.

use std::collections::{BTreeSet, HashMap};

use walfeed_client::error::Result;
use walfeed_client::event::Relation;
use walfeed_client::pq::Connection;

use super::state::Target;
use super::types::query_used_types;
use crate::schema::composites::{Composite, refuse_other_fields, types_with_dropped_fields};

const COMPOSITES: &str = "
    SELECT listed, format('%I.%I', nspname, relname), type,
        ARRAY(SELECT attname FROM pg_attribute
              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped)
    FROM used JOIN pg_class c ON reltype = type AND relkind = 'c'
    JOIN pg_namespace n ON n.oid = relnamespace ORDER BY 1, 2";

impl Target<'_> {
    /// Records the composite types' present attributes, for a table whose rows are known to fit.
    pub(super) fn remember_composites(&mut self, relation: &Relation) -> Result<()> {
        let composites = read(self.source.connection()?, relation.user_types().collect())?;
        self.store_composites(&composites, "NOTHING")
    }

    pub fn has_compared_composites(&self) -> bool {
        self.composites.is_some()
    }

    /// Fails if the target's attributes are not the source's. Where the source has dropped one, the
    /// stream may hold values from before that, so their tables become stale. Returns whether any
    /// did.
    pub fn follow_composites(&mut self) -> Result<bool> {
        if let Some(last) = &self.composites {
            let types = last.iter().map(|composite| &*composite.column_type).collect();
            if last.is_empty() || read(self.source.connection()?, types)? == *last {
                return Ok(false);
            }
        }
        let relations = self.metadata.selected_relations();
        let types = || relations.iter().flat_map(|(_, relation)| relation.user_types()).collect();
        let composites = read(self.source.connection()?, types())?;
        let mut has_made_stale = false;
        if !composites.is_empty() {
            refuse_other_fields(&composites, &read(self.session.sql()?, types())?)?;
            let changed = types_with_dropped_fields(&composites, &self.known_drops()?);
            has_made_stale = self.mark_stale_by_type(|name| changed.contains(name))?;
        }
        self.store_composites(&composites, "UPDATE SET dropped_fields = excluded.dropped_fields")?;
        self.composites = Some(composites);
        Ok(has_made_stale)
    }

    fn known_drops(&mut self) -> Result<HashMap<String, u32>> {
        let known =
            "SELECT type_id, dropped_fields FROM walfeed_apply.composites WHERE origin = $1";
        let known = self.session.sql()?.query(known, &[&self.metadata.origin])?;
        known.iter().map(|row| Ok((row.parse(0)?, row.parse(1)?))).collect()
    }

    fn store_composites(&mut self, composites: &[Composite], on_conflict: &str) -> Result<()> {
        if composites.is_empty() {
            return Ok(());
        }
        let by_oid: HashMap<_, _> =
            composites.iter().map(|each| (&each.oid, each.dropped_fields)).collect();
        let insert = format!(
            "INSERT INTO walfeed_apply.composites
             SELECT $1, key::oid, value::int FROM json_each_text($2)
             ON CONFLICT (origin, type_id) DO {on_conflict}"
        );
        let by_oid = serde_json::json!(by_oid).to_string();
        self.session.sql()?.query(&insert, &[&self.metadata.origin, &by_oid]).map(drop)
    }
}

/// The composites within these types.
fn read(database: &mut Connection, types: BTreeSet<&str>) -> Result<Vec<Composite>> {
    if types.is_empty() {
        return Ok(Vec::new());
    }
    let rows = query_used_types(database, COMPOSITES, &types)?;
    let composites = rows.iter().map(|row| {
        let [column_type, name, oid, fields] = row.texts().map(String::from);
        Ok(Composite { column_type, name, oid, fields, dropped_fields: row.parse(4)? })
    });
    composites.collect()
}
