//! Connecting, and which of the connection string's servers that has led to.

use std::ffi::CStr;
use std::ptr::{self, NonNull};

use super::connection::Strings;
use super::notice::show_notice;
use super::{Address, Connection, owned_text};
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
        // SAFETY: libpq has just made it.
        Ok(unsafe { Self::owning(raw) })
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
}
