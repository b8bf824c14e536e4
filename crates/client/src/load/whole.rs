//! Reads one table where the extension is still at 1.0.0, which has no chunks. The table comes in one
//! piece, under the snapshot of a temporary slot. To create that waits for the open transactions.

use serde::Deserialize;

use super::chunks::{Batch, Footer, Header, Message};
use super::exported::Snapshot;
use crate::error::Result;
use crate::event::{Op, TableName};
use crate::options::PluginOptions;
use crate::sink::visibility;

/// The tables that are not related to the one named by inheritance or partitioning. To exclude a
/// relative could hide rows that are wanted.
const UNRELATED_TABLES: &str = "
    WITH RECURSIVE named AS (
        SELECT c.oid, nspname, relname
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND c.oid >= 16384
    ), family (oid) AS (
        SELECT oid FROM named WHERE nspname = $1 AND relname = $2
        UNION
        SELECT CASE family.oid WHEN inhrelid THEN inhparent ELSE inhrelid END
        FROM family JOIN pg_catalog.pg_inherits ON family.oid IN (inhrelid, inhparent))
    SELECT string_agg(format('%I.%I', nspname, relname), ', ') FROM named
    WHERE oid NOT IN (TABLE family)";

#[derive(Deserialize)]
struct Subject {
    schema: Option<String>,
    table: Option<String>,
    table_id: Option<u32>,
}

/// The options must include `relations`.
pub fn read(
    mut snapshot: Snapshot,
    name: &TableName,
    mut options: PluginOptions,
    send: impl Fn(Message) -> Result<()>,
) -> Result<()> {
    let unrelated = snapshot.connection.query(UNRELATED_TABLES, &[&name.schema, &name.table])?;
    unrelated.one()?.get(0).into_iter().for_each(|names| options.exclude_tables(names));
    // The snapshot sees exactly the transactions before its position, so that alone places it.
    let (lsn, all) = (snapshot.position, visibility::Snapshot::ALL);
    let header = |table_id| Header {
        snapshot: all.clone(),
        lsn,
        next_xid: 0,
        table_id,
        whole: true,
        restarts: false,
    };
    let (mut batch, mut has_begun, mut is_wanted) = (Batch::default(), false, false);
    let query = format!("SELECT walfeed.snapshot({})", options.as_arguments());
    snapshot.connection.copy_events("SET client_min_messages = error;", &query, |event| {
        if event.op() != Op::Read {
            let Subject { schema, table, table_id } = event.parse()?;
            is_wanted = schema
                .zip(table)
                .is_some_and(|(schema, table)| TableName { schema, table } == *name);
            if is_wanted && !std::mem::replace(&mut has_begun, true) {
                send(Message::Header(header(table_id)))?;
            }
        }
        if is_wanted && batch.add(event, u64::MAX) {
            send(Message::Batch(std::mem::take(&mut batch)))?;
        }
        Ok(())
    })?;
    if !has_begun {
        send(Message::Header(header(None)))?;
    }
    send(Message::Batch(Batch { footer: Some(Footer { next: None, scanned: 0 }), ..batch }))
}
