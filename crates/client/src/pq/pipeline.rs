//! libpq's pipeline mode: prepared statements that are sent without waiting for their results.
//!
//! libpq reads results into its own buffer while it waits to write, so neither side can block the
//! other. That buffer has no limit: collect the results from time to time.

use std::ffi::c_int;
use std::ptr;

use super::connection::Connection;
use super::rows::Rows;
use super::strings::c_string;
use crate::error::{Context, Result};

impl Connection {
    /// Until [`Connection::exit_pipeline`], only the methods of this file may be used.
    pub fn enter_pipeline(&mut self) -> Result<()> {
        // SAFETY: the connection is live.
        self.accepted(unsafe { pq_sys::PQenterPipelineMode(self.raw()) })
    }

    /// The preparation has a result of its own, to be read with [`Connection::next_result`].
    pub fn queue_prepare(&mut self, name: &str, sql: &str) -> Result<()> {
        let (name, sql) = (c_string(name)?, c_string(sql)?);
        // SAFETY: the connection and the strings are live, and no types means inferred ones.
        self.accepted(self.blocking(|raw| unsafe {
            pq_sys::PQsendPrepare(raw, name.as_ptr(), sql.as_ptr(), 0, ptr::null())
        }))
    }

    /// The parameters are in binary format.
    pub fn queue_prepared(&mut self, name: &str, parameters: &[Vec<u8>]) -> Result<()> {
        let name = c_string(name)?;
        let values = Vec::from_iter(parameters.iter().map(|bytes| bytes.as_ptr().cast()));
        let lengths = parameters.iter().map(|bytes| c_int::try_from(bytes.len()));
        let lengths: Vec<_> = lengths
            .collect::<std::result::Result<_, _>>()
            .context(|| "too much data for one message")?;
        let formats = vec![1; parameters.len()];
        // SAFETY: each array has that many entries, and libpq copies the values.
        self.accepted(self.blocking(|raw| unsafe {
            pq_sys::PQsendQueryPrepared(
                raw,
                name.as_ptr(),
                parameters.len() as c_int,
                values.as_ptr(),
                lengths.as_ptr(),
                formats.as_ptr(),
                0,
            )
        }))
    }

    /// Sends what is queued, and asks for the results.
    pub fn sync_pipeline(&mut self) -> Result<()> {
        // SAFETY: the connection is live.
        self.accepted(self.blocking(|raw| unsafe { pq_sys::PQpipelineSync(raw) }))
    }

    /// Waits for the oldest result. After an error, the connection is of no more use.
    pub fn next_result(&mut self) -> Result<Rows> {
        let rows = self.checked(self.get_result())?;
        // SAFETY: a null ends each statement's results, and `PQclear` accepts one.
        unsafe { pq_sys::PQclear(self.get_result()) };
        Ok(rows)
    }

    /// Comes after [`Connection::sync_pipeline`] and every result.
    pub fn exit_pipeline(&mut self) -> Result<()> {
        // This is the `PGRES_PIPELINE_SYNC` result.
        self.checked(self.get_result())?;
        // SAFETY: the connection is live.
        self.accepted(unsafe { pq_sys::PQexitPipelineMode(self.raw()) })
    }

    fn accepted(&self, status: c_int) -> Result<()> {
        self.succeeded(status == 1)
    }
}
