//! A libpq connection, and running statements on it.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pq_sys::{ConnStatusType, PGconn, PGresult};

use super::failure::{CONNECTION_FAILURE, ends_session};
use super::rows::Rows;
use super::strings::{Strings, c_string, owned_text};
use super::watchdog::{Awaiting, Backend, SharedTimeout, Watchdog};
use crate::control::{Control, Level};
use crate::error::{Context, Error, Result};

/// Its client encoding is always UTF8.
pub struct Connection {
    raw: NonNull<PGconn>,
    watchdog: Option<Arc<Watchdog>>,
    /// The notice processor's argument points here.
    control: Arc<Control>,
}

// SAFETY: libpq lets any thread use a connection, one at a time, and this type is not `Sync`.
unsafe impl Send for Connection {}

impl Connection {
    /// # Safety
    /// `raw` is a connection of libpq's that nothing else will use or finish.
    pub(super) unsafe fn owning(raw: NonNull<PGconn>, control: &Control) -> Self {
        let control = Arc::new(control.clone());
        let argument = Arc::as_ptr(&control).cast_mut().cast();
        // SAFETY: the connection is live. It and its results, to which libpq copies the argument,
        // each keep `control` alive.
        unsafe { pq_sys::PQsetNoticeProcessor(raw.as_ptr(), Some(report_notice), argument) };
        Self { raw, watchdog: None, control }
    }

    pub fn control(&self) -> &Control {
        &self.control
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
        self.query_with_nulls(sql, &Vec::from_iter(parameters.iter().copied().map(Some)))
    }

    /// As [`Connection::query`], with `None` for NULL.
    pub fn query_with_nulls(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Rows> {
        let (sql, values) = (c_string(sql)?, Strings::with_nulls(parameters.iter().copied())?);
        // SAFETY: `values` has that many pointers, each null or a live C string. Null for the
        // types, lengths and formats means inferred types, in text.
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

    /// As [`Connection::execute`], for a statement that may take long. `purpose` completes the
    /// report of that, as in "waiting for the source" "to create a slot".
    pub fn execute_for(&mut self, purpose: &'static str, sql: &str) -> Result<Rows> {
        self.watchdog.iter().for_each(|watchdog| watchdog.set_purpose(purpose));
        let rows = self.execute(sql);
        self.watchdog.iter().for_each(|watchdog| watchdog.set_purpose(""));
        rows
    }

    /// Timeouts that are set for applications would end a load or a long wait.
    pub fn switch_off_timeouts(&mut self) -> Result<()> {
        let switch_off = "
            SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings
            WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout',
                           'idle_session_timeout', 'idle_in_transaction_session_timeout')";
        self.execute(switch_off).map(drop)
    }

    /// For a session that holds what another instance would need. By the system's defaults, the server
    /// takes two hours to notice that our machine has died.
    pub fn have_server_probe_us(&mut self) -> Result<()> {
        let set = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";
        super::failure::unless_refused(self.execute(set)).map(drop)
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

    /// The server process at the other end. `None` on a connection that only probes another.
    pub(crate) fn backend(&self) -> Option<Arc<dyn Backend>> {
        self.watchdog.as_ref()?.backend().cloned()
    }

    /// A duplicate of the socket, to wait on without access to the connection.
    pub(crate) fn socket(&self) -> Result<OwnedFd> {
        // SAFETY: the connection is live.
        let socket = unsafe { pq_sys::PQsocket(self.raw()) };
        self.succeeded(socket >= 0)?;
        // SAFETY: libpq keeps it open until the next call on the connection.
        let borrowed = unsafe { BorrowedFd::borrow_raw(socket) };
        borrowed.try_clone_to_owned().context(|| "could not duplicate the connection's socket")
    }

    /// For a caller that waits on the socket itself: the watchdog counts silence while this lives.
    pub(crate) fn awaiting(&self) -> Option<Awaiting> {
        self.watchdog.as_ref().map(Watchdog::awaiting)
    }

    /// Runs `START_REPLICATION`.
    pub(crate) fn start_streaming(&mut self, command: &str) -> Result<()> {
        self.execute(command)?;
        self.watchdog.iter().for_each(|watchdog| watchdog.set_streaming());
        Ok(())
    }

    pub(super) fn watch(
        &mut self,
        name: Option<&'static str>,
        timeout: SharedTimeout,
    ) -> Result<Arc<Watchdog>> {
        let watchdog = Watchdog::start(self.socket()?, name, timeout, &self.control);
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
        let raw = NonNull::new(result).ok_or_else(|| self.last_error())?;
        let rows = Rows { raw, _notice_argument: self.control.clone() };
        match rows.error() {
            Some(error) if !self.is_lost_with(&error) => Err(error),
            Some(error) => Err(self.explain_loss(error)),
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
        self.explain_loss(Error::new(message.unwrap_or_default()))
    }

    /// libpq's words name no server, and blame it for a socket that the watchdog has shut down.
    fn explain_loss(&self, error: Error) -> Error {
        let Some(watchdog) = &self.watchdog else { return error.transient() };
        let error = match (watchdog.shutdown_reason(), watchdog.name) {
            (Some(reason), _) => {
                Error { sqlstate: Some(CONNECTION_FAILURE.into()), ..Error::new(reason) }
            }
            (None, Some(name)) if self.is_lost_with(&error) => {
                error.about(format_args!("lost {name}"))
            }
            (None, _) => error,
        };
        error.transient()
    }

    /// A server that ends a session says so before libpq sees the socket close.
    fn is_lost_with(&self, error: &Error) -> bool {
        !self.is_alive() || error.sqlstate.as_deref().is_some_and(ends_session)
    }

    pub(crate) fn is_alive(&self) -> bool {
        // SAFETY: the connection is live.
        unsafe { pq_sys::PQstatus(self.raw()) == ConnStatusType::CONNECTION_OK }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.watchdog.iter().for_each(|watchdog| watchdog.disconnect(!self.is_alive()));
        // SAFETY: this is its only owner. Results and COPY data do not depend on it.
        self.blocking(|raw| unsafe { pq_sys::PQfinish(raw) })
    }
}

/// libpq's notice processor.
///
/// # Safety
/// `control` points to a live `Control`, and `message` is a C string.
unsafe extern "C" fn report_notice(control: *mut c_void, message: *const c_char) {
    // SAFETY: the caller's promise.
    let (control, text) = unsafe { (&*control.cast::<Control>(), owned_text(message)) };
    control.reporter().log(Level::ServerNotice, &text.unwrap_or_default());
}
