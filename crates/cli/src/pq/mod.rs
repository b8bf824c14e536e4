//! A small synchronous wrapper over libpq, so that TLS, SCRAM, `.pgpass` and service files work as
//! in psql.

mod connection;
mod copy;
mod database;
mod notice;
mod open;
mod pipeline;
mod rows;
mod session;
mod watchdog;

use std::ffi::{CStr, CString, c_char};

pub use connection::Connection;
pub use copy::{Chunk, Received, wait_for_input};
pub use database::{Address, Database};
pub use session::{Probe, State};
pub use watchdog::Awaiting;

use crate::error::{Error, Result};

/// The watchdog gives this to a connection that it has ended.
pub const CONNECTION_FAILURE: &str = "08006";
pub const OBJECT_IN_USE: &str = "55006";

/// For a question that the command can do without. Only a lost connection is an error.
pub fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !error.is_transient => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether the server is down or cut off, rather than unwilling or full. libpq gives no SQLSTATE
/// for a refused connection.
pub fn is_out_of_reach(error: &Error) -> bool {
    const FULL: [&str; 3] = ["too many", "slots are reserved", "max_wal_senders"];
    error.is_transient && !FULL.iter().any(|words| error.message.contains(words))
}

/// A name in SQL or in a replication command.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string in SQL, whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Names and values in turn, as the extension's functions take options.
pub fn literal_pairs(pairs: &[(String, String)]) -> String {
    let words = pairs.iter().flat_map(|(name, value)| [literal(name), literal(value)]);
    words.collect::<Vec<_>>().join(", ")
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new("text for PostgreSQL cannot hold a NUL character"))
}

/// # Safety
/// `text` is null, or a C string that lives for the call.
unsafe fn owned_text(text: *const c_char) -> Option<String> {
    // SAFETY: not null, so a live C string by the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().trim_end().into())
}
