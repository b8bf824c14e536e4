//! Connecting, and running statements.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{self, NonNull};

use pq_sys::{ConnStatusType, PGconn, PGresult};

use super::rows::Rows;
use super::{c_string, owned_text};
use crate::error::{Error, Result};

/// libpq gives no SQLSTATE for a refused connection. A server that says these in another language
/// is tried again, with its reason shown each time.
const LASTING_REFUSALS: [&str; 6] = [
    "authentication failed",
    "no password supplied",
    "pg_hba.conf",
    "does not exist",
    "permission denied",
    "must be superuser",
];

/// Its client encoding is always UTF8.
pub struct Connection(NonNull<PGconn>);

// SAFETY: libpq lets any thread use a connection, one at a time, and this type is not `Sync`.
unsafe impl Send for Connection {}

impl Connection {
    pub(super) fn open(dbname: Option<&str>, replication: bool) -> Result<Self> {
        // The user's string overrides what comes before `dbname`, and yields to what comes after.
        // Empty values are ignored.
        let has_timeout = std::env::var_os("PGCONNECT_TIMEOUT").is_some();
        let settings = [
            ("fallback_application_name", "walfeed"),
            ("connect_timeout", if has_timeout { "" } else { "30" }),
            ("keepalives_idle", "30"),
            ("keepalives_interval", "10"),
            // A reader always has a status in flight, which keeps TCP's keepalives from starting.
            ("tcp_user_timeout", if replication { "120000" } else { "" }),
            ("dbname", dbname.unwrap_or_default()),
            ("client_encoding", "UTF8"),
            ("replication", if replication { "database" } else { "false" }),
        ];
        let names = Strings::new(settings.iter().map(|(name, _)| Some(*name)))?;
        let values = Strings::new(settings.iter().map(|(_, value)| Some(*value)))?;
        // SAFETY: both arrays hold live C strings, and end with a null.
        let raw = unsafe { pq_sys::PQconnectdbParams(names.as_ptr(), values.as_ptr(), 1) };
        let connection = Self(NonNull::new(raw).ok_or_else(|| Error::new("out of memory"))?);
        if connection.is_alive() {
            return Ok(connection);
        }
        let error = connection.last_error();
        let is_lasting = LASTING_REFUSALS.iter().any(|words| error.message.contains(words));
        Err(Error { is_transient: !is_lasting, ..error })
    }

    /// Runs statements that have no parameters, or a replication command, and gives the last
    /// result. After one that starts a COPY, go on with the methods for that.
    pub fn execute(&mut self, sql: &str) -> Result<Rows> {
        let sql = c_string(sql)?;
        // SAFETY: the connection and the string are live.
        self.checked(unsafe { pq_sys::PQexec(self.raw(), sql.as_ptr()) })
    }

    /// Runs one statement, with text for `$1`, `$2` and so on.
    pub fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Rows> {
        let (sql, values) = (c_string(sql)?, Strings::new(parameters.iter().copied().map(Some))?);
        // SAFETY: `values` has that many live C strings. Null for the types, lengths and formats
        // means inferred types, in text.
        self.checked(unsafe {
            pq_sys::PQexecParams(
                self.raw(),
                sql.as_ptr(),
                parameters.len() as c_int,
                ptr::null(),
                values.as_ptr(),
                ptr::null(),
                ptr::null(),
                0,
            )
        })
    }

    /// Limits that are meant for applications would end a snapshot, a load or a long wait.
    pub fn switch_off_timeouts(&mut self) -> Result<()> {
        let switch_off = "
            SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings
            WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout',
                           'idle_session_timeout', 'idle_in_transaction_session_timeout')";
        self.execute(switch_off).map(drop)
    }

    pub(super) fn raw(&self) -> *mut PGconn {
        self.0.as_ptr()
    }

    /// Takes over a result that libpq has just returned for this connection.
    pub(super) fn checked(&self, result: *mut PGresult) -> Result<Rows> {
        let rows = Rows(NonNull::new(result).ok_or_else(|| self.last_error())?);
        match rows.error() {
            Some(error) if self.is_alive() => Err(error),
            Some(error) => Err(error.transient()),
            None => Ok(rows),
        }
    }

    pub(super) fn succeeded(&self, success: bool) -> Result<()> {
        if success { Ok(()) } else { Err(self.last_error()) }
    }

    /// For a call that failed without a result, which is nearly always a lost connection.
    pub(super) fn last_error(&self) -> Error {
        // SAFETY: the message lives until the next call on the connection, and is copied here.
        let message = unsafe { owned_text(pq_sys::PQerrorMessage(self.raw())) };
        Error::new(message.unwrap_or_default()).transient()
    }

    fn is_alive(&self) -> bool {
        // SAFETY: the connection is live.
        unsafe { pq_sys::PQstatus(self.raw()) == ConnStatusType::CONNECTION_OK }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: this is its only owner. Results and chunks do not depend on it.
        unsafe { pq_sys::PQfinish(self.raw()) }
    }
}

/// An array of C strings or nulls, with one more null at its end.
pub(super) struct Strings {
    _owned: Vec<Option<CString>>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    pub fn new<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> Result<Self> {
        let owned = texts.map(|text| text.map(c_string).transpose()).collect::<Result<Vec<_>>>()?;
        let pointer = |text: &Option<CString>| text.as_ref().map_or(ptr::null(), |c| c.as_ptr());
        let pointers = owned.iter().map(pointer).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }

    pub fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
