//! The connection on which the extension's functions read rows, and the plain queries among those.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::event::TableName;
use crate::options::PluginOptions;
use crate::pq::{Connection, Database};

/// Whether the extension is installed, at a version that can read chunks.
pub fn has_functions(connection: &mut Connection) -> Result<bool> {
    Ok(version(connection)?.is_some_and(|version| version != "1.0.0"))
}

/// For a first load, which any version can do.
pub fn require_extension(connection: &mut Connection) -> Result<()> {
    version(connection)?.map(drop).ok_or_else(|| {
        Error::new("a snapshot needs the extension walfeed")
            .hint("Run CREATE EXTENSION walfeed in this database.")
    })
}

/// `subject` is what needs them.
pub fn require_functions(connection: &mut Connection, subject: &str) -> Result<()> {
    match version(connection)?.as_deref() {
        None => Err(Error::new(format!("{subject} needs the extension walfeed"))
            .hint("Run CREATE EXTENSION walfeed in the source database.")),
        Some("1.0.0") => Err(Error::new(format!(
            "{subject} needs version 1.1.0 of the extension walfeed"
        ))
        .hint("Install that release on the source, and run ALTER EXTENSION walfeed UPDATE there.")),
        Some(_) => Ok(()),
    }
}

fn version(connection: &mut Connection) -> Result<Option<String>> {
    let rows = connection
        .execute("SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'walfeed'")?;
    Ok(rows.iter().next().and_then(|row| row.get(0)).map(String::from))
}

/// The stream gives the options' warnings, and each call would repeat them.
pub(super) fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.connect()?;
    connection.switch_off_timeouts()?;
    connection.execute(
        "SET client_min_messages = error; SET default_transaction_isolation = 'read committed'",
    )?;
    Ok(connection)
}

/// Each selected table, with its OID and the digest of its rules.
pub(super) fn selected_tables(
    connection: &mut Connection,
    options: &PluginOptions,
) -> Result<HashMap<TableName, (u32, String)>> {
    let query = format!("SELECT * FROM walfeed.selected_tables({})", options.as_arguments());
    let rows = connection.execute_for("to list the selected tables", &query)?;
    let tables = rows.iter().map(|row| {
        let [schema, table, _, rules] = row.texts();
        Ok((TableName::new(schema, table), (row.parse(2)?, rules.into())))
    });
    tables.collect()
}

/// The planner's count of the rows in the tables whose OIDs a query gives, and in all below them,
/// before any filter. It takes no locks.
pub(super) fn estimate(connection: &mut Connection, tables: &str) -> Result<u64> {
    let query = format!(
        "WITH RECURSIVE family (oid) AS (
             {tables}
             UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid)
         SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint
         FROM family JOIN pg_catalog.pg_class USING (oid) WHERE relkind = 'r'"
    );
    connection.execute(&query)?.one()?.parse(0)
}
