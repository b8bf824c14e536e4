//! Reading a table's rows.

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid, ScanOptions};

use super::Call;
use crate::pg::datum::Cell;
use crate::pg::memory::MemoryContext;
use crate::pg::tuple::{Layout, RowBuffer, Tuple};

/// Keeps the table's definition and files as they are, until the transaction ends.
pub fn lock(table: Oid) {
    // SAFETY: any oid can be locked.
    unsafe { pg_sys::LockRelationOid(table, pg_sys::AccessShareLock as pg_sys::LOCKMODE) }
}

/// It has no `Drop`: after an error the server releases the scan, otherwise [`TableScan::close`] does.
pub struct TableScan {
    scan: pg_sys::TableScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    row: RowBuffer,
    memory: MemoryContext,
    row_memory: MemoryContext,
}

impl TableScan {
    /// Scans an ordinary table that is locked, as the calling query sees it.
    pub fn open(table: Oid, call: &Call) -> Self {
        let memory = MemoryContext::small(c"walfeed scan");
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        let snapshot = call.view().snapshot();
        // SAFETY: every table has these methods, and the closure owns nothing.
        let (scan, slot) = memory.run(|| unsafe {
            let table = pg_sys::table_open(table, pg_sys::NoLock as pg_sys::LOCKMODE);
            let begin = (*(*table).rd_tableam).scan_begin.unwrap_unchecked();
            let scan =
                pg_guard_ffi_boundary(|| begin(table, snapshot, 0, null_mut(), null_mut(), flags));
            (scan, pg_sys::table_slot_create(table, null_mut()))
        });
        let row_memory = MemoryContext::scratch(c"walfeed row");
        Self { scan, slot, row: RowBuffer::default(), memory, row_memory }
    }

    /// Lends the next row to `take`, with its large values in reach. `layout` is the table's.
    #[inline]
    pub fn next<T>(&mut self, layout: &Layout, take: impl FnOnce(&[Cell]) -> T) -> Option<T> {
        unsafe extern "C-unwind" {
            fn ExecFetchSlotHeapTuple(
                slot: *mut pg_sys::TupleTableSlot,
                copy: bool,
                copied: *mut bool,
            ) -> pg_sys::HeapTuple;
        }
        let (scan, slot) = (self.scan, self.slot);
        // SAFETY: the scan is open, and the closures own nothing. The tuple lasts until the next is
        // fetched, and the scan's snapshot keeps its large values on disk.
        unsafe {
            self.row_memory.reset();
            let fetch = (*(*(*scan).rs_rd).rd_tableam).scan_getnextslot.unwrap_unchecked();
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            if !self.memory.run(|| pg_guard_ffi_boundary(|| fetch(scan, forward, slot))) {
                return None;
            }
            self.row_memory.run(|| {
                let tuple =
                    pg_guard_ffi_boundary(|| ExecFetchSlotHeapTuple(slot, false, null_mut()));
                let cells = self.row.deform(layout, Tuple::from_heap(tuple)?);
                for cell in cells.iter_mut() {
                    if let Cell::OnDisk(pointer) = *cell {
                        *cell = Cell::Value(pointer.follow());
                    }
                }
                Some(take(cells))
            })
        }
    }

    pub fn close(self) {
        // SAFETY: undoes `open`; the closure owns nothing.
        unsafe {
            let table = (*self.scan).rs_rd;
            let end = (*(*table).rd_tableam).scan_end.unwrap_unchecked();
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            pg_guard_ffi_boundary(|| end(self.scan));
            pg_sys::table_close(table, pg_sys::NoLock as pg_sys::LOCKMODE);
        }
    }
}
