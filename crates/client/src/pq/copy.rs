//! COPY in either direction, which also carries the replication protocol.

use std::ffi::{c_char, c_int};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use pq_sys::ExecStatusType::{PGRES_COPY_BOTH, PGRES_COPY_IN, PGRES_COPY_OUT};

use super::connection::Connection;
use crate::error::{Context, Error, Result};

pub enum Received {
    Data(CopyData),
    /// Wait for the socket, and ask again.
    NothingYet,
    /// The server has ended its side. [`Connection::finish_copy`] tells whether by an error.
    End,
}

/// The contents of one CopyData message. It does not borrow the connection.
pub struct CopyData {
    bytes: NonNull<c_char>,
    len: usize,
}

impl Connection {
    /// Does not block.
    pub(crate) fn receive(&mut self) -> Result<Received> {
        match self.take_buffered()? {
            Received::NothingYet => {
                // SAFETY: the connection is live.
                self.succeeded(unsafe { pq_sys::PQconsumeInput(self.raw()) } == 1)?;
                self.take_buffered()
            }
            received => Ok(received),
        }
    }

    /// The data may stay in libpq's buffer until [`Connection::flush`].
    pub fn send(&mut self, data: &[u8]) -> Result<()> {
        let len = c_int::try_from(data.len()).context(|| "too much data for one message")?;
        // SAFETY: the connection is live, and libpq copies `len` bytes of `data`.
        let put = |raw| unsafe { pq_sys::PQputCopyData(raw, data.as_ptr().cast(), len) };
        self.succeeded(self.blocking(put) == 1)
    }

    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: the connection is live.
        self.succeeded(self.blocking(|raw| unsafe { pq_sys::PQflush(raw) }) == 0)
    }

    /// Ends our side of a COPY.
    pub fn end_sending(&mut self) -> Result<()> {
        // SAFETY: the connection is live, and null means that there is no error to report.
        self.succeeded(self.blocking(|raw| unsafe { pq_sys::PQputCopyEnd(raw, ptr::null()) }) == 1)
    }

    /// Waits for the outcome of the statement that began the COPY.
    pub fn finish_copy(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            let result = self.get_result();
            if result.is_null() {
                return outcome;
            }
            match self.checked(result).map(|rows| rows.status()) {
                Ok(PGRES_COPY_IN | PGRES_COPY_OUT | PGRES_COPY_BOTH) => {
                    return Err(Error::new("the server ended the transfer").transient());
                }
                Err(error) if error.is_transient => return outcome.and(Err(error)),
                status => outcome = outcome.and(status.map(drop)),
            }
        }
    }

    fn take_buffered(&mut self) -> Result<Received> {
        let mut buffer = ptr::null_mut();
        // SAFETY: the connection is live, and `buffer` can take the pointer.
        let len = unsafe { pq_sys::PQgetCopyData(self.raw(), &mut buffer, 1) };
        match (len, NonNull::new(buffer)) {
            (1.., Some(bytes)) => Ok(Received::Data(CopyData { bytes, len: len as usize })),
            (0, _) => Ok(Received::NothingYet),
            (-1, _) => Ok(Received::End),
            _ => Err(self.last_error()),
        }
    }
}

impl Deref for CopyData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: libpq allocated and filled `len` bytes, which are ours until dropped.
        unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.len) }
    }
}

impl Drop for CopyData {
    fn drop(&mut self) {
        // SAFETY: libpq allocated it, and this is its only owner.
        unsafe { pq_sys::PQfreemem(self.bytes.as_ptr().cast()) }
    }
}
