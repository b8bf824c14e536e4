//! The result of a statement.

use std::ffi::{CStr, c_int};
use std::ptr::NonNull;
use std::str::FromStr;
use std::sync::Arc;

use pq_sys::{ExecStatusType, PGresult};

use super::failure::ends_session;
use super::strings::owned_text;
use crate::control::Control;
use crate::error::{Error, Result};

pub struct Rows {
    pub(super) raw: NonNull<PGresult>,
    /// A result can call its connection's notice processor, even after the connection is closed.
    pub(super) _notice_argument: Arc<Control>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    rows: &'a Rows,
    number: c_int,
}

impl Rows {
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        // SAFETY: the result is live.
        let count = unsafe { pq_sys::PQntuples(self.raw.as_ptr()) };
        (0..count).map(|number| Row { rows: self, number })
    }

    /// libpq prints a notice for a column that is asked for and is not there.
    pub fn has_column(&self, column: usize) -> bool {
        // SAFETY: the result is live.
        column < unsafe { pq_sys::PQnfields(self.raw.as_ptr()) } as usize
    }

    /// The first row, where there must be one.
    pub fn one(&self) -> Result<Row<'_>> {
        self.iter().next().ok_or_else(|| Error::new("the server answered with no row"))
    }

    pub(super) fn status(&self) -> ExecStatusType {
        // SAFETY: the result is live.
        unsafe { pq_sys::PQresultStatus(self.raw.as_ptr()) }
    }

    pub(super) fn error(&self) -> Option<Error> {
        use ExecStatusType::{PGRES_BAD_RESPONSE, PGRES_FATAL_ERROR};
        if !matches!(self.status(), PGRES_FATAL_ERROR | PGRES_BAD_RESPONSE) {
            return None;
        }
        // SAFETY: the result is live, and gives null or a string that lives as long.
        let field = |code: u8| unsafe {
            owned_text(pq_sys::PQresultErrorField(self.raw.as_ptr(), code.into()))
        };
        // SAFETY: as above. An error that libpq itself raised has no fields, only this.
        let whole = || unsafe { owned_text(pq_sys::PQresultErrorMessage(self.raw.as_ptr())) };
        let mut message = field(b'M').or_else(whole).unwrap_or_default();
        for (label, code) in [("detail", b'D'), ("context", b'W')] {
            message.extend(field(code).map(|text| format!("\n{label}: {text}")));
        }
        let sqlstate = field(b'C');
        let is_transient = sqlstate.as_deref().is_none_or(is_transient_sqlstate);
        Some(Error { hint: field(b'H'), sqlstate, is_transient, ..Error::new(message) })
    }
}

/// A lost connection, a shutdown, too many connections, a conflict with recovery, a deadlock.
fn is_transient_sqlstate(sqlstate: &str) -> bool {
    matches!(sqlstate, "08000" | "08003" | "08006" | "53300" | "40001" | "40P01")
        || ends_session(sqlstate)
}

impl Drop for Rows {
    fn drop(&mut self) {
        // SAFETY: this is its only owner, and every `Row` borrows from it.
        unsafe { pq_sys::PQclear(self.raw.as_ptr()) }
    }
}

impl<'a> Row<'a> {
    /// `None` for NULL.
    pub fn get(self, column: usize) -> Option<&'a str> {
        let (result, column) = (self.rows.raw.as_ptr(), column as c_int);
        // SAFETY: `PQgetisnull` calls a field out of range null. Any other is a C string that lives
        // as long as the result.
        let value = unsafe {
            (pq_sys::PQgetisnull(result, self.number, column) == 0)
                .then(|| CStr::from_ptr(pq_sys::PQgetvalue(result, self.number, column)))
        };
        // The server checks what it sends against the client encoding.
        value?.to_str().ok()
    }

    /// The first few columns, with NULL as an empty string.
    pub fn texts<const N: usize>(self) -> [&'a str; N] {
        std::array::from_fn(|column| self.get(column).unwrap_or_default())
    }

    pub fn is_true(self, column: usize) -> bool {
        self.get(column) == Some("t")
    }

    /// A value that cannot be NULL.
    pub fn parse<T: FromStr>(self, column: usize) -> Result<T> {
        let text = self.get(column);
        text.and_then(|text| text.parse().ok()).ok_or_else(|| {
            Error::new(format!("unexpected value from the server: {}", text.unwrap_or("NULL")))
        })
    }
}
