//! Connecting, and finding out which host of the connection string was reached.

use std::ffi::{CStr, CString};
use std::ptr::NonNull;
use std::time::Duration;

use super::address::Address;
use super::connection::Connection;
use super::strings::{Strings, owned_text};
use crate::control::Control;
use crate::error::{Error, Result, without_quotation};

/// Failures that another attempt will not cure. They go by the text, because libpq gives no
/// SQLSTATE for a failed connection attempt. If the server writes another language, we keep
/// retrying, and show its reason each time.
const PERMANENT_FAILURES: [&str; 6] = [
    "authentication failed",
    "no password supplied",
    "pg_hba.conf",
    "does not exist",
    "permission denied",
    "must be superuser",
];

impl Connection {
    /// In rising precedence: `defaults`, the connection string, then `address` and `fixed`. libpq
    /// ignores empty values.
    pub(super) fn open(
        defaults: &[(&str, &str)],
        dbname: Option<&str>,
        address: &Address,
        fixed: &[(&str, &str)],
        control: &Control,
    ) -> Result<Self> {
        dbname.map_or(Ok(()), check_syntax)?;
        let attempt = |address: &Address| {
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
            Self::attempt(&[defaults, &common, fixed].concat(), control)
        };
        let mut connection = attempt(address)?;
        // `PQconnectPoll` does not try the next host after one that accepts the connection and then
        // closes it, as a proxy in front of a dead server does. So we try the rest ourselves.
        let (all, last) = (connection.addresses(), connection.address());
        let mut later = all.iter().skip_while(|each| !each.matches(&last)).skip(1);
        while !connection.is_alive() {
            let error = connection.last_error();
            let is_permanent = PERMANENT_FAILURES.iter().any(|words| error.message.contains(words));
            match later.next().filter(|_| !is_permanent) {
                Some(next) => connection = attempt(next)?,
                None => {
                    let error = Error { is_transient: !is_permanent, ..error };
                    return Err(hide_split_password(error, dbname.unwrap_or_default()));
                }
            }
        }
        Ok(connection)
    }

    /// Also returns a connection that has failed, since it has the error and the list of hosts.
    fn attempt(settings: &[(&str, &str)], control: &Control) -> Result<Self> {
        let names = Strings::new(settings.iter().map(|(name, _)| *name))?;
        let values = Strings::new(settings.iter().map(|(_, value)| *value))?;
        // SAFETY: both arrays hold live C strings, and end with a null.
        let raw = unsafe { pq_sys::PQconnectdbParams(names.as_ptr(), values.as_ptr(), 1) };
        let raw = NonNull::new(raw).ok_or_else(|| Error::new("out of memory"))?;
        // SAFETY: libpq has just made it.
        Ok(unsafe { Self::owning(raw, control) })
    }

    /// The host that it has reached.
    pub(crate) fn address(&self) -> Address {
        let [host, hostaddr, port] = [pq_sys::PQhost, pq_sys::PQhostaddr, pq_sys::PQport]
            // SAFETY: the connection is live, and each gives a string that lives as long.
            .map(|part| unsafe { owned_text(part(self.raw())) }.unwrap_or_default());
        Address { host, hostaddr, port }
    }

    /// Every host of its connection string, in libpq's order.
    pub(crate) fn addresses(&self) -> Vec<Address> {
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

fn is_uri(dbname: &str) -> bool {
    ["postgresql://", "postgres://"].iter().any(|scheme| dbname.starts_with(scheme))
}

/// A `/` in a URI's password ends the host's part, so libpq takes pieces of the password for the port
/// and the database, and quotes them. A database's name may have an `@` too, so this is no refusal.
fn hide_split_password(error: Error, dbname: &str) -> Error {
    let path = dbname.splitn(4, '/').nth(3).and_then(|rest| rest.split('?').next());
    if !(is_uri(dbname) && path.is_some_and(|path| path.contains('@'))) {
        return error;
    }
    Error { message: without_quotation(&error.message), ..error }
        .hint("If the URI's password has a /, write that as %2F.")
}

/// libpq's own refusal would count as transient, and may quote a password.
fn check_syntax(dbname: &str) -> Result<()> {
    let is_uri = is_uri(dbname);
    let authority =
        dbname.split('/').nth(2).and_then(|rest| rest.split('?').next()).unwrap_or_default();
    let cause = if is_uri && authority.matches('@').count() > 1 {
        "it has @ twice".into()
    } else if is_uri || dbname.contains('=') {
        let (text, mut message) = (CString::new(dbname).unwrap_or_default(), std::ptr::null_mut());
        // SAFETY: the string is live. libpq gives either options or a message, each ours to free.
        let message = unsafe {
            pq_sys::PQconninfoFree(pq_sys::PQconninfoParse(text.as_ptr(), &raw mut message));
            let text = owned_text(message);
            pq_sys::PQfreemem(message.cast());
            text
        };
        let Some(message) = message else { return Ok(()) };
        let has_password = dbname.contains("password") || dbname.contains('@');
        if has_password { without_quotation(message.trim_end()) } else { message.trim_end().into() }
    } else if dbname.contains("://") && dbname.contains('@') {
        "a URI must start with postgresql://".into()
    } else {
        return Ok(());
    };
    Err(Error::new(format!("the connection string is malformed: {cause}"))
        .hint("Put a value with spaces in single quotes, and percent-encode a password in a URI."))
}

/// A value for libpq's `connect_timeout`, which takes whole seconds and reads 0 as no limit.
pub(super) fn connect_timeout(time: Duration) -> String {
    time.as_secs().max(2).to_string()
}
