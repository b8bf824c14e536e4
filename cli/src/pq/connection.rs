//! Connecting, and running statements.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pq_sys::{ConnStatusType, PGconn, PGresult};

use super::notice::show_notice;
use super::rows::Rows;
use super::watchdog::{Awaiting, Timeout, Watchdog};
use super::{Address, CONNECTION_FAILURE, Probe, c_string, owned_text};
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
pub struct Connection {
    raw: NonNull<PGconn>,
    watchdog: Option<Arc<Watchdog>>,
}

// SAFETY: libpq lets any thread use a connection, one at a time, and this type is not `Sync`.
unsafe impl Send for Connection {}

impl Connection {
    /// The user's string overrides `defaults`, and yields to `address` and `fixed`. libpq ignores
    /// empty values.
    pub(super) fn open(
        defaults: &[(&str, &str)],
        dbname: Option<&str>,
        address: &Address,
        fixed: &[(&str, &str)],
    ) -> Result<Self> {
        let mut connection = Self::attempt(defaults, dbname, address, fixed)?;
        // libpq gives up at a host that accepts and closes, as a proxy before a dead server does.
        let (all, last) = (connection.addresses(), connection.address());
        let mut later = all.iter().skip_while(|each| !each.is_same_as(&last)).skip(1);
        while !connection.is_alive() {
            let error = connection.last_error();
            let is_lasting = LASTING_REFUSALS.iter().any(|words| error.message.contains(words));
            match later.next().filter(|_| !is_lasting) {
                Some(next) => connection = Self::attempt(defaults, dbname, next, fixed)?,
                None => return Err(Error { is_transient: !is_lasting, ..error }),
            }
        }
        // SAFETY: the connection is live, and the function ignores its first argument.
        unsafe {
            pq_sys::PQsetNoticeProcessor(connection.raw(), Some(show_notice), ptr::null_mut())
        };
        Ok(connection)
    }

    /// The connection may have failed.
    fn attempt(
        defaults: &[(&str, &str)],
        dbname: Option<&str>,
        address: &Address,
        fixed: &[(&str, &str)],
    ) -> Result<Self> {
        let common = [
            ("fallback_application_name", "walfeed"),
            ("keepalives_idle", "30"),
            ("keepalives_interval", "10"),
            ("dbname", dbname.unwrap_or_default()),
            ("client_encoding", "UTF8"),
            ("host", &address.host),
            ("hostaddr", &address.hostaddr),
            ("port", &address.port),
        ];
        let settings = [defaults, &common, fixed].concat();
        let names = Strings::new(settings.iter().map(|(name, _)| Some(*name)))?;
        let values = Strings::new(settings.iter().map(|(_, value)| Some(*value)))?;
        // SAFETY: both arrays hold live C strings, and end with a null.
        let raw = unsafe { pq_sys::PQconnectdbParams(names.as_ptr(), values.as_ptr(), 1) };
        let raw = NonNull::new(raw).ok_or_else(|| Error::new("out of memory"))?;
        Ok(Self { raw, watchdog: None })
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

    /// The server that it has reached.
    pub fn address(&self) -> Address {
        let [host, hostaddr, port] = [pq_sys::PQhost, pq_sys::PQhostaddr, pq_sys::PQport]
            // SAFETY: the connection is live, and each gives a string that lives as long.
            .map(|part| unsafe { owned_text(part(self.raw())) }.unwrap_or_default());
        Address { host, hostaddr, port }
    }

    /// Every server that it could have reached, in libpq's order.
    pub fn addresses(&self) -> Vec<Address> {
        let mut lists = Address::default();
        // SAFETY: libpq gives null, or an array that ends with an entry without a keyword.
        unsafe {
            let options = pq_sys::PQconninfo(self.raw());
            let mut next = options;
            while let Some(option) = next.as_ref().filter(|option| !option.keyword.is_null()) {
                let value = || owned_text(option.val).unwrap_or_default();
                match CStr::from_ptr(option.keyword).to_bytes() {
                    b"host" => lists.host = value(),
                    b"hostaddr" => lists.hostaddr = value(),
                    b"port" => lists.port = value(),
                    _ => {}
                }
                next = next.add(1);
            }
            pq_sys::PQconninfoFree(options);
        }
        Address::each_of(&lists)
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

    fn is_alive(&self) -> bool {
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
