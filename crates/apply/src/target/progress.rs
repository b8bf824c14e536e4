//! `walfeed_apply.loads`, where the loader's entries commit with the rows that they count.

use walfeed_client::error::{Context, Result};
use walfeed_client::event::TableName;
use walfeed_client::sink::{Change, Entry};

use super::metadata::Metadata;
use crate::session::Session;

impl Metadata {
    /// What the loader has stored.
    pub fn loads(&self, session: &mut Session) -> Result<Vec<(TableName, Entry)>> {
        let query =
            "SELECT schema_name, table_name, progress FROM walfeed_apply.loads WHERE origin = $1";
        let rows = session.sql()?.query(query, &[&self.origin])?;
        let entry = |[schema, table, progress]: [&str; 3]| {
            let progress =
                serde_json::from_str(progress).context(|| "could not read walfeed_apply.loads")?;
            Ok((TableName::new(schema, table), progress))
        };
        rows.iter().map(|row| entry(row.texts())).collect()
    }

    pub fn store_loads(&self, session: &mut Session, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let store = "
            WITH given AS (
                SELECT change #>> '{0,schema}' AS schema_name, change #>> '{0,table}' AS table_name,
                       nullif(change -> 1, 'null') AS progress
                FROM jsonb_array_elements($2) AS change
            ), removed AS (
                DELETE FROM walfeed_apply.loads USING given
                WHERE (origin, loads.schema_name, loads.table_name) = ($1, given.schema_name, given.table_name)
                  AND given.progress IS NULL)
            INSERT INTO walfeed_apply.loads SELECT $1, * FROM given WHERE progress IS NOT NULL
            ON CONFLICT (origin, schema_name, table_name) DO UPDATE SET progress = excluded.progress";
        session
            .sql()?
            .query(store, &[&self.origin, &serde_json::json!(changes).to_string()])
            .map(drop)
    }

    pub fn forget_loads(&self, session: &mut Session) -> Result<()> {
        session
            .sql()?
            .query("DELETE FROM walfeed_apply.loads WHERE origin = $1", &[&self.origin])
            .map(drop)
    }
}
