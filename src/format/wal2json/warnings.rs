//! What the reader is told of changes that these formats cannot express.

use walfeed_core::options::wal2json::Version;
use walfeed_core::{Action, Error, SqlState, TableName};

use crate::pg::report;

/// In wal2json's words, which people search their logs for.
#[cold]
pub(super) fn no_identity(name: &TableName, action: Action, version: Version) {
    let TableName { schema, table } = name;
    let action = if action == Action::Update { "UPDATE" } else { "DELETE" };
    let message = match version {
        Version::One => {
            format!("table \"{table}\" without primary key or replica identity is nothing")
        }
        Version::Two => {
            format!("no tuple identifier for {action} in table \"{schema}\".\"{table}\"")
        }
    };
    report::warn(&Error::new(SqlState::WARNING, message).hint(
        "The change is left out. Give the table a replica identity, or use the native format of the plugin \"walfeed\", which sends it.",
    ));
}

pub(super) fn partial_truncate(name: &TableName) {
    let message = format!("a part of table {name} was truncated, which wal2json has no record for");
    report::warn(&Error::new(SqlState::WARNING, message).hint(
        "Reload the table. With partitions=leaf the truncate is sent, and the native format of the plugin \"walfeed\" sends a resync event.",
    ));
}

pub(super) fn left_out(name: &TableName, state: SqlState) {
    let message =
        format!("a transaction's changes to table {name} are left out, after error {state}");
    report::warn(&Error::new(SqlState::WARNING, message).hint(
        "Correct the options, and reload the table. The native format of the plugin \"walfeed\" sends a resync event.",
    ));
}
