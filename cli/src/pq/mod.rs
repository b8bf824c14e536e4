//! A small synchronous wrapper over libpq, so that TLS, SCRAM, `.pgpass` and service files work as
//! in psql. It holds all of the command's unsafe code.

mod connection;
mod copy;
mod pipeline;
mod rows;

use std::ffi::{CStr, CString, c_char};

pub use connection::Connection;
pub use copy::{Chunk, Received};

use crate::error::{Error, Result};

pub const OBJECT_IN_USE: &str = "55006";

/// The flag that every command has.
#[derive(clap::Args, Clone)]
pub struct Database {
    /// Database name or libpq connection string; the PG* variables apply
    #[arg(short = 'd', long, value_name = "DSN")]
    pub dbname: Option<String>,
}

impl Database {
    pub fn connect(&self) -> Result<Connection> {
        Connection::open(self.dbname.as_deref(), false)
    }

    /// Such a connection also runs SQL, but not with parameters.
    pub fn connect_for_replication(&self) -> Result<Connection> {
        Connection::open(self.dbname.as_deref(), true)
    }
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
