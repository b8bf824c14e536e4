//! The source's tables as they are now, and which of them a run sends.

use walfeed_core::Lsn;

use super::choice::Choice;
use super::source;
use crate::client::Client;
use crate::error::Result;
use crate::event::TableName;

#[derive(Default)]
pub struct Listing {
    /// It shows what had committed before this.
    pub position: Lsn,
    pub tables: Vec<Listed>,
}

pub struct Listed {
    /// The table, then its ancestors from the nearest up.
    pub lineage: Vec<TableName>,
    /// Of the same tables.
    pub oids: Vec<u32>,
    /// The name that its events have, if it is selected.
    pub reported: Option<TableName>,
}

impl Listing {
    /// Empty if the options do not parse, which the server will say.
    pub fn read(client: &Client) -> Result<Self> {
        let Some(choice) = Choice::of(&client.settings.options) else { return Ok(Self::default()) };
        let mut connection = client.database.connect()?;
        let now = "SELECT CASE WHEN pg_catalog.pg_is_in_recovery()
                               THEN pg_catalog.pg_last_wal_replay_lsn()
                               ELSE pg_catalog.pg_current_wal_flush_lsn() END";
        let position = connection.execute(now)?.one()?.parse(0)?;
        let (tables, runs) = source::read(&mut connection, &choice, &[])?;
        let name = |name: &walfeed_core::TableName| TableName::new(&name.schema, &name.table);
        let tables = tables.iter().map(|table| Listed {
            lineage: table.lineage.iter().map(|each| name(&each.name)).collect(),
            oids: table.lineage.iter().map(|each| each.oid).collect(),
            reported: runs[0].reported_name(table),
        });
        Ok(Self { position, tables: tables.collect() })
    }
}
