//! Running statements.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pq_sys::{ConnStatusType, PGconn, PGresult};

use super::rows::Rows;
use super::watchdog::{Awaiting, Timeout, Watchdog};
use super::{CONNECTION_FAILURE, Probe, c_string, owned_text};
use crate::error::{Error, Result};

/// Its client encoding is always UTF8.
pub struct Connection {
    raw: NonNull<PGconn>,
    watchdog: Option<Arc<Watchdog>>,
}

// SAFETY: libpq lets any thread use a connection, one at a time, and this type is not `Sync`.
unsafe impl Send for Connection {}

impl Connection {
    /// # Safety
    /// `raw` is a connection of libpq's that nothing else will use or finish.
    pub(super) unsafe fn owning(raw: NonNull<PGconn>) -> Self {
        Self { raw, watchdog: None }
    }

    /// Runs statements that have no parameters, or a replication command, and gives the last
    /// result. After one that starts a COPY, go on with the methods for that.
    pub fn execute(&mut self, sql: &str) -> Result<Rows> {
        let sql = c_string(sql)?;
        // SAFETY: the connection and the string are live.
        self.checked(self.blocking(|raw| unsafe { pq_sys::PQexec(raw, sql.as_ptr()) }))
    }

    /// Runs one statement, with text for `$1`, `$2` and so on.
    pub fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Rows> {
        let (sql, values) = (c_string(sql)?, Strings::new(parameters.iter().copied().map(Some))?);
        // SAFETY: `values` has that many live C strings. Null for the types, lengths and formats
        // means inferred types, in text.
        self.checked(self.blocking(|raw| unsafe {
            pq_sys::PQexecParams(
                raw,
                sql.as_ptr(),
                parameters.len() as c_int,
                ptr::null(),
                values.as_ptr(),
                ptr::null(),
                ptr::null(),
                0,
            )
        }))
    }

    /// As [`Connection::execute`]. If it takes long, `purpose` follows "waiting for the source".
    pub fn execute_for(&mut self, purpose: &'static str, sql: &str) -> Result<Rows> {
        self.watchdog.iter().for_each(|watchdog| watchdog.set_purpose(purpose));
        let rows = self.execute(sql);
        self.watchdog.iter().for_each(|watchdog| watchdog.set_purpose(""));
        rows
    }

    /// Limits that are meant for applications would end a snapshot, a load or a long wait.
    pub fn switch_off_timeouts(&mut self) -> Result<()> {
        let switch_off = "
            SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings
            WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout',
                           'idle_session_timeout', 'idle_in_transaction_session_timeout')";
        self.execute(switch_off).map(drop)
    }

    /// What messages call the server.
    pub fn server(&self) -> &'static str {
        self.watchdog.as_ref().and_then(|watchdog| watchdog.name).unwrap_or("the server")
    }

    /// As `server_version_num`.
    pub fn server_version(&self) -> u32 {
        // SAFETY: the connection is live.
        unsafe { pq_sys::PQserverVersion(self.raw()) as u32 }
    }

    /// `None` unless the connection is watched.
    pub fn probe(&self) -> Option<Probe> {
        self.watchdog.as_ref()?.probe().cloned()
    }

    /// For a caller that waits on the socket itself: the watchdog counts silence while this lives.
    pub fn awaiting(&self) -> Option<Awaiting> {
        self.watchdog.as_ref().map(Watchdog::awaiting)
    }

    /// Runs `START_REPLICATION`.
    pub fn start_streaming(&mut self, command: &str) -> Result<()> {
        self.execute(command)?;
        self.watchdog.iter().for_each(|watchdog| watchdog.set_streaming());
        Ok(())
    }

    pub(super) fn watch(
        &mut self,
        name: Option<&'static str>,
        timeout: Timeout,
    ) -> Result<Arc<Watchdog>> {
        let watchdog = Watchdog::start(self.socket()?, name, timeout);
        Ok(self.watchdog.insert(watchdog).clone())
    }

    pub(super) fn raw(&self) -> *mut PGconn {
        self.raw.as_ptr()
    }

    /// Every call of libpq that may wait for the network goes through here.
    pub(super) fn blocking<T>(&self, call: impl FnOnce(*mut PGconn) -> T) -> T {
        let _awaiting = self.awaiting();
        call(self.raw())
    }

    /// Waits for the next result of what was sent. Null comes after the last.
    pub(super) fn get_result(&self) -> *mut PGresult {
        // SAFETY: the connection is live.
        self.blocking(|raw| unsafe { pq_sys::PQgetResult(raw) })
    }

    /// Takes over a result that libpq has just returned for this connection.
    pub(super) fn checked(&self, result: *mut PGresult) -> Result<Rows> {
        let rows = Rows(NonNull::new(result).ok_or_else(|| self.last_error())?);
        match rows.error() {
            Some(error) if self.is_alive() => Err(error),
            Some(error) => Err(self.verdict().unwrap_or(error).transient()),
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
        self.verdict().unwrap_or_else(|| Error::new(message.unwrap_or_default())).transient()
    }

    /// Why the watchdog ended the connection. libpq would blame the server.
    fn verdict(&self) -> Option<Error> {
        let error = Error::new(self.watchdog.as_ref()?.verdict()?);
        Some(Error { sqlstate: Some(CONNECTION_FAILURE.into()), ..error })
    }

    pub(super) fn is_alive(&self) -> bool {
        // SAFETY: the connection is live.
        unsafe { pq_sys::PQstatus(self.raw()) == ConnStatusType::CONNECTION_OK }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.watchdog.iter().for_each(|watchdog| watchdog.release(!self.is_alive()));
        // SAFETY: this is its only owner. Results and chunks do not depend on it.
        self.blocking(|raw| unsafe { pq_sys::PQfinish(raw) })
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
