//! Composite types, whose fields the source changes without any event. A value lists its fields by
//! place, so the target would take them under the wrong names.

use std::collections::BTreeSet;

use super::types::over_used_types;
use super::{State, Target};
use crate::error::{Error, Result};

/// The composites within the listed types, and the names of their fields.
const COMPOSITES: &str = "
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
        let query = over_used_types(COMPOSITES);
        let wanted = self.upstream.connection()?.query(&query, &[&types])?;
        if wanted.iter().next().is_none() {
            return Ok(());
        }
        let present = self.link.sql()?.query(&query, &[&types])?;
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
