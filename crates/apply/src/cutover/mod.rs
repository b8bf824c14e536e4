//! The move to the target, once writes to the source have stopped.

mod gaps;
mod sequences;

use std::collections::BTreeMap;

use walfeed_client::Lsn;
use walfeed_client::error::Result;
use walfeed_client::event::TableName;

use crate::copy::Copy;
use crate::verify::selection::{self, Selected};
pub use gaps::Gap;
pub use sequences::Value;

/// Its steps are taken in the order of its methods, with a `verify` after the first.
pub struct Cutover {
    start: Lsn,
    tables: BTreeMap<TableName, Selected>,
}

impl Cutover {
    /// Returns when the target has everything.
    pub fn begin(copy: &mut Copy) -> Result<Self> {
        let start = copy.source_position()?;
        copy.catch_up()?;
        let tables = selection::read(copy)?;
        let relations =
            || tables.values().flat_map(|table| &table.parts).map(|part| &part.relation);
        if relations().any(|relation| relation.user_types().next().is_some()) {
            copy.await_type_changes()?;
        }
        Ok(Self { start, tables })
    }

    /// Returns the name and the value of each sequence that it has set, and how else the target differs.
    pub fn set_sequences(&self, copy: &mut Copy) -> Result<(Vec<Value>, Vec<Gap>)> {
        let (set, unlike) = sequences::set(copy)?;
        let mut gaps = gaps::find(copy, &self.tables)?;
        gaps.extend(unlike.into_iter().map(|text| Gap {
            is_surplus: false,
            kind: "sequence".into(),
            text,
        }));
        Ok((set, gaps))
    }

    /// Says how the selected tables have been written since the start, if they have.
    pub fn writes(&self, copy: &mut Copy) -> Result<Option<String>> {
        let holders = self
            .tables
            .values()
            .flat_map(|table| &table.parts)
            .filter_map(|part| part.holder.as_ref());
        // Before the last look at the log, so that a commit in between is seen by one of the two.
        let open = copy.source.query(
            "SELECT coalesce('process ' || held.pid, 'a prepared transaction'),
                    coalesce('table ' || c.oid::regclass, 'a new relation')
             FROM pg_locks held JOIN pg_locks own USING (virtualtransaction) LEFT JOIN pg_stat_activity a ON a.pid = held.pid
             LEFT JOIN pg_class c ON c.oid = held.relation
             WHERE held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND held.locktype = 'relation'
             AND (c.oid IS NULL OR c.oid IN (SELECT to_regclass(name) FROM json_array_elements_text($1) AS name))
             AND held.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND held.granted
             AND own.locktype = 'transactionid' AND backend_type IS DISTINCT FROM 'autovacuum worker' LIMIT 1",
            &[&serde_json::json!(Vec::from_iter(holders)).to_string()],
        )?;
        if let Some([who, table]) = open.iter().next().map(|row| row.texts()) {
            return Ok(Some(format!("{table} has been written by {who}, which has not committed")));
        }
        copy.catch_up()?;
        let query = "SELECT FROM walfeed_apply.sources WHERE origin = $1 AND last_change >= $2";
        let changed = copy.target.query(query, &[&copy.origin, &self.start.to_string()])?;
        Ok(changed
            .one()
            .is_ok()
            .then(|| "the selected tables have been written since the start".into()))
    }
}
