//! The reader's side of decoding: its options, its slot and its connection.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext};

use super::{Lsn, Transaction};
use crate::pg::catalog::View;
use crate::pg::{c_bytes, list_cells, version};

// Declared without pgrx's guard, so that one guard can cover all three.
unsafe extern "C-unwind" {
    fn OutputPluginPrepareWrite(context: *mut LogicalDecodingContext, last: bool);
    fn appendBinaryStringInfo(out: pg_sys::StringInfo, data: *const c_char, len: c_int);
    fn OutputPluginWrite(context: *mut LogicalDecodingContext, last: bool);
}

/// An option's name, and its value unless it is bare, in the server's encoding.
pub type RawOption = (Vec<u8>, Option<Vec<u8>>);

/// The position that a message carries.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub lsn: Lsn,
    /// False when more follows for the same record. A replication client then sees 0/0, and so
    /// cannot confirm too early.
    pub last: bool,
}

/// Lives within one callback.
pub struct Context(pub(super) *mut LogicalDecodingContext);

impl Context {
    /// Whether the plugin has to call [`Context::report_progress`] within a long transaction.
    pub const NEEDS_PROGRESS_REPORTS: bool = !version::SERVER_REPORTS_PROGRESS;

    #[inline]
    fn raw(&self) -> &LogicalDecodingContext {
        // SAFETY: the callback's argument.
        unsafe { &*self.0 }
    }

    pub fn options(&self) -> Vec<RawOption> {
        // SAFETY: the list holds `DefElem`s, whose value is a `String` or null.
        unsafe {
            let read = |cell: &pg_sys::ListCell| {
                let option = &*cell.ptr_value.cast::<pg_sys::DefElem>();
                let value =
                    option.arg.as_ref().map(|arg| c_bytes(version::string_value(arg)).to_vec());
                (c_bytes(option.defname).to_vec(), value)
            };
            list_cells(self.raw().output_plugin_options).iter().map(read).collect()
        }
    }

    /// False for the SQL functions, even when a walsender runs them.
    pub fn is_replication_stream(&self) -> bool {
        self.raw().update_progress.is_some()
    }

    pub fn slot_is_two_phase(&self) -> bool {
        // SAFETY: decoding holds its slot, and nobody else changes it meanwhile.
        unsafe { (*self.raw().slot).data.two_phase }
    }

    /// Nothing before this will be decoded again.
    pub fn restart_lsn(&self) -> Lsn {
        // SAFETY: as above.
        Lsn(unsafe { (*self.raw().slot).data.restart_lsn })
    }

    /// At startup. It lasts for the life of the slot; returns false where the server cannot do it.
    pub fn request_two_phase(&self) -> bool {
        // SAFETY: the callback's argument, and no other reference to it is alive.
        version::request_two_phase(unsafe { &mut *self.0 })
    }

    /// At startup.
    pub fn request_streaming(&self) {
        // SAFETY: the callback's argument.
        unsafe { (*self.0).streaming = true };
    }

    /// At startup: saves a call for each record.
    pub fn accept_all_origins(&self) {
        // SAFETY: the callback's argument; this callback is optional.
        unsafe { (*self.0).callbacks.filter_by_origin_cb = None };
    }

    /// The position of the record that this callback is about, for its last message.
    #[inline]
    pub fn position(&self) -> Position {
        Position { lsn: Lsn(self.raw().write_location), last: true }
    }

    /// Sends one message, or adds one row to a SQL function's result.
    #[inline]
    pub fn send(&self, payload: &[u8], position: Position) {
        let context = self.0;
        // SAFETY: a buffer's length is under 1 GB, and the closure owns nothing. The server
        // refuses the write, with an error, in a callback that may not write.
        unsafe {
            let own = (&raw mut (*context).write_location).replace(position.lsn.0);
            pg_guard_ffi_boundary(|| {
                OutputPluginPrepareWrite(context, position.last);
                appendBinaryStringInfo(
                    (*context).out,
                    payload.as_ptr().cast(),
                    payload.len() as c_int,
                );
                OutputPluginWrite(context, position.last);
            });
            (*context).write_location = own;
        }
    }

    /// Lets a walsender answer its client and track lag. `skipped` is for the end of a transaction
    /// that sent nothing.
    #[inline]
    pub fn report_progress(&self, skipped: bool) {
        if self.is_replication_stream() {
            // SAFETY: the callback's argument.
            unsafe { version::update_progress(self.0, skipped) }
        }
    }

    /// The catalogs after every commit that has been read so far.
    pub fn latest_view(&self) -> View<'_> {
        // SAFETY: the builder keeps its snapshot until the next record is decoded.
        unsafe { View::of(version::latest_snapshot(self.raw().snapshot_builder)) }
    }

    /// The end of the record that is being read, if it is a logical message.
    pub fn message_being_read(&self) -> Option<Lsn> {
        let reader = self.raw().reader;
        // SAFETY: decoding has a reader.
        let ((header, _), end) = unsafe { (version::current_record(reader)?, (*reader).EndRecPtr) };
        (u32::from(header.xl_rmid) == pg_sys::RmgrIds::RM_LOGICALMSG_ID).then_some(Lsn(end))
    }

    /// When the transaction ended. Under an origin that gave no time the server reports zero, and
    /// then the local time is taken from the commit or abort record.
    pub fn end_time(&self, transaction: &Transaction) -> i64 {
        let recorded = transaction.recorded_time();
        if recorded != 0 {
            return recorded;
        }
        // SAFETY: decoding has a reader.
        match unsafe { version::current_record(self.raw().reader) } {
            Some((header, data))
                if u32::from(header.xl_rmid) == pg_sys::RmgrIds::RM_XACT_ID
                    && u32::from(header.xl_info) & pg_sys::XLOG_XACT_OPMASK
                        <= pg_sys::XLOG_XACT_ABORT_PREPARED
                    && u32::from(header.xl_info) & pg_sys::XLOG_XACT_OPMASK
                        != pg_sys::XLOG_XACT_PREPARE =>
            // SAFETY: each of these records starts with its time.
            unsafe { data.cast::<i64>().read_unaligned() },
            _ => recorded,
        }
    }
}
