//! Reading a table's rows, as the calling query sees them.

use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ScanOptions};
use walfeed_core::Oid;

use super::Call;
use super::latest::Latest;
use crate::pg::memory::MemoryContext;
use crate::pg::row::{Row, RowBuffer, Table};
use crate::pg::storage::Tuple;
use crate::pg::{ffi, version};

/// Keeps the table's definition and files as they are, until the transaction ends.
pub fn lock(table: Oid) {
    // SAFETY: any oid can be locked.
    unsafe { pg_sys::LockRelationOid(table.into(), pg_sys::AccessShareLock as pg_sys::LOCKMODE) }
}

/// A set-returning function's scan. The function only borrows it, so it cannot outlive the query.
pub struct Scan {
    call: Call,
    /// What it reads by, in place of the calling query's snapshot.
    latest: Option<Latest>,
    open: Option<Open>,
    buffer: RowBuffer,
    /// The current memory context during a call. It is reset for each row.
    scratch: MemoryContext,
}

/// It has no `Drop`: after an error the server releases the scan, otherwise [`Scan::close`] does.
struct Open {
    table: Rc<Table>,
    scan: pg_sys::TableScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    memory: MemoryContext,
}

impl Scan {
    pub(super) fn new(call: Call, latest: Option<Latest>, scratch: MemoryContext) -> Self {
        Self { call, latest, open: None, buffer: RowBuffer::default(), scratch }
    }

    /// Runs one call of the function, in scratch memory.
    #[inline]
    pub(super) fn serve<T>(&mut self, call: Call, body: impl FnOnce(&mut Self) -> T) -> T {
        self.call = call;
        // SAFETY: a row borrows the scan, so none is left. The scan owns the memory context.
        unsafe {
            self.scratch.reset();
            MemoryContext::run_in(self.scratch.raw(), || body(self))
        }
    }

    /// Starts on an ordinary table. The caller has locked it, and has checked that its columns are
    /// as they were described.
    pub fn open(&mut self, table: Rc<Table>) {
        self.close();
        let memory = MemoryContext::small(c"walfeed scan");
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: an executor makes the call. A table's methods are set, and the closure owns nothing.
        let (scan, slot) = memory.run(|| unsafe {
            let relation = pg_sys::table_open(table.oid.into(), pg_sys::NoLock as pg_sys::LOCKMODE);
            let types = version::attributes((*relation).rd_att).iter().map(|each| each.atttypid);
            assert!(Vec::from_iter(types).starts_with(&table.column_types));
            let methods = (*relation).rd_tableam.as_ref().expect("it is an ordinary table");
            let begin = methods.scan_begin.unwrap_unchecked();
            let snapshot =
                self.latest.as_ref().map_or_else(|| self.call.snapshot(), |latest| latest.0);
            let scan = pg_guard_ffi_boundary(|| {
                begin(relation, snapshot, 0, null_mut(), null_mut(), flags)
            });
            (scan, pg_sys::table_slot_create(relation, null_mut()))
        });
        self.open = Some(Open { table, scan, slot, memory });
    }

    /// `None` at the end of the table, or if none is open.
    #[inline]
    pub fn next_row(&mut self) -> Option<Row<'_>> {
        let &Open { ref table, scan, slot, ref memory } = self.open.as_ref()?;
        // SAFETY: the scan is open, and the closures own nothing. The last row's borrow has ended,
        // and this one's ends before the next fetch. The snapshot keeps TOASTed values on disk.
        unsafe {
            self.scratch.reset();
            let fetch = (*(*(*scan).rs_rd).rd_tableam).scan_getnextslot.unwrap_unchecked();
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            if !memory.run(|| pg_guard_ffi_boundary(|| fetch(scan, forward, slot))) {
                return None;
            }
            let tuple =
                pg_guard_ffi_boundary(|| ffi::ExecFetchSlotHeapTuple(slot, false, null_mut()));
            Some(table.descriptor.deform::<false>(Tuple::from_heap(tuple)?, None, &mut self.buffer))
        }
    }

    /// The text of its snapshot, unless that is the calling query's.
    pub fn own_snapshot(&self) -> Option<String> {
        self.latest.as_ref().map(Latest::text)
    }

    /// For when the function has returned its last row.
    pub(super) fn finish(&mut self) {
        self.close();
        self.latest.take().into_iter().for_each(Latest::release);
    }

    pub fn close(&mut self) {
        let Some(Open { scan, slot, memory: _kept_until_closed, .. }) = self.open.take() else {
            return;
        };
        // SAFETY: undoes `open`; the closure owns nothing.
        unsafe {
            let relation = (*scan).rs_rd;
            let end = (*(*relation).rd_tableam).scan_end.unwrap_unchecked();
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            pg_guard_ffi_boundary(|| end(scan));
            pg_sys::table_close(relation, pg_sys::NoLock as pg_sys::LOCKMODE);
        }
    }
}
