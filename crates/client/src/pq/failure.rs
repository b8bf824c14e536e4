//! Telling kinds of failure apart.

use crate::error::{Error, Result};

/// The watchdog gives this SQLSTATE to a connection that it has shut down.
pub const CONNECTION_FAILURE: &str = "08006";
pub const DUPLICATE_OBJECT: &str = "42710";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const OBJECT_IN_USE: &str = "55006";
pub const SERIALIZATION_FAILURE: &str = "40001";

/// For a statement that the caller can do without: `None` if the server refused it. Only a
/// transient error, such as a lost connection, stays an error.
pub fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !error.is_transient => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether the server is ending the session, as at a shutdown or under `pg_terminate_backend`.
pub(super) fn ends_session(sqlstate: &str) -> bool {
    sqlstate.starts_with("57P")
}

/// Whether the server is down or cut off, as opposed to refusing us or having no free connection.
/// This goes by the text, because libpq gives no SQLSTATE for a failed connection attempt.
pub fn is_unreachable(error: &Error) -> bool {
    const FULL: [&str; 3] = ["too many", "slots are reserved", "max_wal_senders"];
    error.is_transient && !FULL.iter().any(|words| error.message.contains(words))
}
