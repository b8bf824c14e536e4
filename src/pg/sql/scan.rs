//! Reading a table's rows, as the calling query sees them.

use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ScanOptions};
use walfeed_core::Oid;

use super::Call;
use super::key_scan::{KeyScan, Keys};
use super::latest::Latest;
use crate::pg::catalog::KeyIndex;
use crate::pg::memory::MemoryContext;
use crate::pg::row::{Row, RowBuffer, Table};
use crate::pg::storage::Tuple;
use crate::pg::{ffi, version};

/// Keeps the table's definition and files as they are, until the transaction ends.
pub fn lock(table: Oid) {
    // SAFETY: any oid can be locked.
    unsafe { pg_sys::LockRelationOid(table.into(), pg_sys::AccessShareLock as pg_sys::LOCKMODE) }
}

/// As [`lock`], but returns false where that would wait.
pub fn try_lock(table: Oid) -> bool {
    let mode = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: any oid can be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(table.into(), mode) }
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
    relation: pg_sys::Relation,
    method: Method,
    memory: MemoryContext,
}

enum Method {
    Sequential(pg_sys::TableScanDesc, *mut pg_sys::TupleTableSlot),
    ByKey(KeyScan),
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

    /// From now on it reads all that has committed. Returns that snapshot's text.
    pub fn read_latest(&mut self) -> String {
        self.finish();
        self.latest.insert(Latest::take()).text()
    }

    /// Starts on an ordinary table. The caller has locked it, and has checked that its columns are
    /// as they were described.
    pub fn open(&mut self, table: Rc<Table>) {
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: a table's methods are set, and the closure owns nothing.
        self.start(table, |relation, _, snapshot| unsafe {
            let methods = (*relation).rd_tableam.as_ref().expect("it is an ordinary table");
            let begin = methods.scan_begin.unwrap_unchecked();
            let scan = pg_guard_ffi_boundary(|| {
                begin(relation, snapshot, 0, null_mut(), null_mut(), flags)
            });
            Some(Method::Sequential(scan, pg_sys::table_slot_create(relation, null_mut())))
        });
    }

    /// As [`Scan::open`], through the table's index. Returns false if the key does not fit that.
    pub fn open_by_key(&mut self, table: Rc<Table>, index: &KeyIndex, keys: Keys) -> bool {
        assert_eq!(index.table, table.oid);
        // SAFETY: `start` keeps the relation, the snapshot and the memory until the scan is closed.
        self.start(table, |relation, table, snapshot| unsafe {
            KeyScan::open(relation, table, index, keys, snapshot).map(Method::ByKey)
        });
        self.open.is_some()
    }

    fn start(
        &mut self,
        table: Rc<Table>,
        begin: impl FnOnce(pg_sys::Relation, &Table, pg_sys::Snapshot) -> Option<Method>,
    ) {
        self.close();
        let (memory, no_lock) =
            (MemoryContext::small(c"walfeed scan"), pg_sys::NoLock as pg_sys::LOCKMODE);
        // SAFETY: an executor makes the call. The relation is closed here or by `close`.
        unsafe {
            let relation = pg_sys::table_open(table.oid.into(), no_lock);
            let types = version::attributes((*relation).rd_att).iter().map(|each| each.atttypid);
            assert!(Vec::from_iter(types).starts_with(&table.column_types));
            let snapshot =
                self.latest.as_ref().map_or_else(|| self.call.snapshot(), |latest| latest.0);
            match memory.run(|| begin(relation, &table, snapshot)) {
                Some(method) => self.open = Some(Open { table, relation, method, memory }),
                None => pg_sys::table_close(relation, no_lock),
            }
        }
    }

    /// `None` at the end of the table, or if none is open.
    #[inline]
    pub fn next_row(&mut self) -> Option<Row<'_>> {
        let Open { table, relation, method, memory } = self.open.as_mut()?;
        // SAFETY: the scan is open, and the closures own nothing. The last row's borrow has ended,
        // and this one's ends before the next fetch. The snapshot keeps TOASTed values on disk.
        unsafe {
            self.scratch.reset();
            let tuple = match method {
                &mut Method::Sequential(scan, slot) => {
                    let fetch = (*(**relation).rd_tableam).scan_getnextslot.unwrap_unchecked();
                    let forward = pg_sys::ScanDirection::ForwardScanDirection;
                    if !memory.run(|| pg_guard_ffi_boundary(|| fetch(scan, forward, slot))) {
                        return None;
                    }
                    pg_guard_ffi_boundary(|| ffi::ExecFetchSlotHeapTuple(slot, false, null_mut()))
                }
                Method::ByKey(scan) => memory.run(|| scan.next()),
            };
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
        let Some(Open { relation, method, memory: _kept_until_closed, .. }) = self.open.take()
        else {
            return;
        };
        // SAFETY: undoes `start`; the closure owns nothing.
        unsafe {
            match method {
                Method::Sequential(scan, slot) => {
                    let end = (*(*relation).rd_tableam).scan_end.unwrap_unchecked();
                    pg_sys::ExecDropSingleTupleTableSlot(slot);
                    pg_guard_ffi_boundary(|| end(scan));
                }
                Method::ByKey(scan) => scan.close(),
            }
            pg_sys::table_close(relation, pg_sys::NoLock as pg_sys::LOCKMODE);
        }
    }
}
