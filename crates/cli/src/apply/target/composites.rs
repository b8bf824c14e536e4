//! Composite types, whose fields the source changes without any event. A value lists its fields by
//! place, so the target would take them under the wrong names.

use std::collections::{BTreeSet, HashMap};

use super::Target;
use super::types::over_used_types;
use crate::apply::events::{Name, Shape};
use crate::error::{Error, Result};
use crate::pq::Connection;

const COMPOSITES: &str = "
    SELECT listed, format('%I.%I', nspname, relname), type,
        ARRAY(SELECT attname FROM pg_attribute
              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped)
    FROM used JOIN pg_class c ON reltype = type AND relkind = 'c'
    JOIN pg_namespace n ON n.oid = relnamespace ORDER BY 1, 2";

#[derive(PartialEq)]
pub(super) struct Composite {
    /// The column type that holds it.
    within: String,
    name: String,
    id: String,
    fields: String,
    /// Only a drop moves fields. A value that merely lacks a new one is refused by the target.
    dropped_fields: u32,
}

impl Target<'_> {
    /// For a table whose rows are known to fit the types as they are.
    pub(super) fn remember_composites(&mut self, shape: &Shape) -> Result<()> {
        let composites = read(self.upstream.connection()?, shape.own_types().collect())?;
        self.store_composites(&composites, "NOTHING")
    }

    pub fn has_compared_composites(&self) -> bool {
        self.composites.is_some()
    }

    /// Stops if the target's fields are not the source's. Where the source has dropped one, the
    /// stream may hold values from before that, so their tables become stale. Returns whether any
    /// did.
    pub fn follow_composites(&mut self) -> Result<bool> {
        if let Some(last) = &self.composites {
            let types = last.iter().map(|composite| &*composite.within).collect();
            if last.is_empty() || read(self.upstream.connection()?, types)? == *last {
                return Ok(false);
            }
        }
        let shapes = self.ledger.selected_shapes();
        let types = || shapes.iter().flat_map(|(_, shape)| shape.own_types()).collect();
        let composites = read(self.upstream.connection()?, types())?;
        let users = |composite: &Composite| -> Vec<&Name> {
            let uses = |shape: &Shape| shape.own_types().any(|own| own == composite.within);
            shapes.iter().filter(|(_, shape)| uses(shape)).map(|(name, _)| name).collect()
        };
        let mut stale = Vec::new();
        if !composites.is_empty() {
            refuse_other_fields(&composites, &read(self.link.sql()?, types())?)?;
            let known = self.known_drops()?;
            let has_lost_a_field =
                |each: &&Composite| each.dropped_fields > known.get(&each.id).copied().unwrap_or(0);
            stale.extend(composites.iter().filter(has_lost_a_field).flat_map(users));
        }
        stale.iter().try_for_each(|name| self.mark_stale(name, None))?;
        self.store_composites(&composites, "UPDATE SET dropped_fields = excluded.dropped_fields")?;
        self.composites = Some(composites);
        Ok(!stale.is_empty())
    }

    fn known_drops(&mut self) -> Result<HashMap<String, u32>> {
        let known =
            "SELECT type_id, dropped_fields FROM walfeed_apply.composites WHERE origin = $1";
        let known = self.link.sql()?.query(known, &[&self.ledger.origin])?;
        known.iter().map(|row| Ok((row.parse(0)?, row.parse(1)?))).collect()
    }

    fn store_composites(&mut self, composites: &[Composite], on_conflict: &str) -> Result<()> {
        if composites.is_empty() {
            return Ok(());
        }
        let by_id: HashMap<_, _> =
            composites.iter().map(|each| (&each.id, each.dropped_fields)).collect();
        let insert = format!(
            "INSERT INTO walfeed_apply.composites
             SELECT $1, key::oid, value::int FROM json_each_text($2)
             ON CONFLICT (origin, type_id) DO {on_conflict}"
        );
        let by_id = serde_json::json!(by_id).to_string();
        self.link.sql()?.query(&insert, &[&self.ledger.origin, &by_id]).map(drop)
    }
}

/// The composites within these types.
fn read(database: &mut Connection, types: BTreeSet<&str>) -> Result<Vec<Composite>> {
    if types.is_empty() {
        return Ok(Vec::new());
    }
    let types = serde_json::json!(types).to_string();
    let rows = database.query(&over_used_types(COMPOSITES), &[&types])?;
    let composites = rows.iter().map(|row| {
        let [within, name, id, fields] =
            [0, 1, 2, 3].map(|n| row.get(n).unwrap_or_default().into());
        Ok(Composite { within, name, id, fields, dropped_fields: row.parse(4)? })
    });
    composites.collect()
}

fn refuse_other_fields(at_source: &[Composite], in_target: &[Composite]) -> Result<()> {
    for Composite { name, fields, .. } in at_source {
        if let Some(ours) =
            in_target.iter().find(|ours| ours.name == *name && ours.fields != *fields)
        {
            return Err(Error::new(format!(
                "type {name} has the fields {fields} at the source, and {} in the target",
                ours.fields
            ))
            .hint("Alter it in the target, and run again."));
        }
    }
    Ok(())
}
