//! Composite types, whose fields the source changes without any event. A value lists its fields by
//! place, so the target would take them under the wrong names.

use std::collections::BTreeSet;

use super::{State, Target};
use crate::error::{Error, Result};

/// The composites within the listed types, and the names of their fields.
const COMPOSITES: &str = "
    WITH RECURSIVE used (listed, type) AS (
        SELECT name, to_regtype(name)::oid FROM json_array_elements_text($1) AS name
        UNION
        SELECT listed, part FROM used JOIN pg_type t ON t.oid = type, LATERAL (
            VALUES (typbasetype), (typelem)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        ) AS parts (part))
    SELECT listed, format('%I.%I', nspname, relname),
        ARRAY(SELECT attname FROM pg_attribute
              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
    FROM used JOIN pg_class c ON reltype = type AND relkind = 'c'
    JOIN pg_namespace n ON n.oid = relnamespace";

impl Target<'_> {
    pub fn compare_composites(&mut self) -> Result<()> {
        let shapes: Vec<_> = (self.ledger.entries())
            .filter(|(_, entry)| entry.state != State::Unselected)
            .filter_map(|(_, entry)| entry.shape.clone())
            .collect();
        let types: BTreeSet<_> = shapes.iter().flat_map(|shape| shape.own_types()).collect();
        if types.is_empty() {
            return Ok(());
        }
        let types = serde_json::json!(types).to_string();
        let wanted = self.upstream.connection()?.query(COMPOSITES, &[&types])?;
        if wanted.iter().next().is_none() {
            return Ok(());
        }
        let present = self.link.sql()?.query(COMPOSITES, &[&types])?;
        for row in wanted.iter() {
            let [within, name, fields] = [0, 1, 2].map(|n| row.get(n).unwrap_or_default());
            let ours = present.iter().find(|ours| ours.get(1) == Some(name));
            let Some(ours) = ours.and_then(|ours| ours.get(2)).filter(|ours| *ours != fields)
            else {
                continue;
            };
            let users = shapes.iter().filter(|shape| shape.own_types().any(|own| own == within));
            let users: Vec<_> = users.map(|shape| shape.name.to_string()).collect();
            return Err(Error::new(format!(
                "type {name} has the fields {fields} at the source, and {ours} in the target"
            ))
            .hint(format!(
                "Alter it in the target, and run once with --reload for each table that uses it, \
                 such as {}.",
                users.join(", ")
            )));
        }
        Ok(())
    }
}
