//! Transactions and changes, as the server hands them over.

use std::num::NonZeroU32;
use std::rc::Rc;

use pgrx::pg_sys::{self, ReorderBufferChange, ReorderBufferTXN};
use walfeed_core::{Action, Lsn, Oid, Result};

use super::reorder_buffer::subtransactions;
use crate::pg::catalog::feeds;
use crate::pg::row::{Draft, Entry, Row, RowBuffer, TableCache};
use crate::pg::storage::Tuple;
use crate::pg::{c_bytes, ffi, name_bytes, version};

/// The origin of what was not replayed from elsewhere.
pub const LOCAL_ORIGIN: u16 = 0;

/// A top-level transaction.
pub struct Transaction(pub(super) *mut ReorderBufferTXN);

impl Transaction {
    fn raw(&self) -> &ReorderBufferTXN {
        // SAFETY: a `Transaction` lives within one callback, whose argument this is.
        unsafe { &*self.0 }
    }

    pub fn xid(&self) -> u32 {
        self.raw().xid.into()
    }

    pub fn first_lsn(&self) -> Lsn {
        Lsn(self.raw().first_lsn)
    }

    /// The start of the commit or prepare record.
    pub fn final_lsn(&self) -> Lsn {
        Lsn(self.raw().final_lsn)
    }

    pub fn end_lsn(&self) -> Lsn {
        Lsn(self.raw().end_lsn)
    }

    pub fn origin(&self) -> u16 {
        self.raw().origin_id
    }

    pub fn gid(&self) -> &[u8] {
        let gid = self.raw().gid;
        // SAFETY: it is a string where it is set.
        if gid.is_null() { b"" } else { unsafe { c_bytes(gid) } }
    }

    pub(super) fn lacks_time(&self) -> bool {
        self.recorded_time() == 0 || (self.origin() != LOCAL_ORIGIN && self.raw().origin_lsn == 0)
    }

    pub fn recorded_time(&self) -> i64 {
        version::end_time(self.raw())
    }

    /// Executes this transaction's invalidations so far. `ReorderBufferProcessTXN` (14 to 18) does
    /// so at the end of a streamed block, but not at the start of the next. In between, other
    /// transactions fill the caches again with the old definitions.
    pub fn execute_invalidations(&self) {
        let (messages, count) = (self.raw().invalidations, self.raw().ninvalidations);
        // SAFETY: the transaction holds that many messages, and each may be executed at any time.
        (0..count as usize).for_each(|index| unsafe {
            pg_sys::LocalExecuteInvalidationMessage(messages.add(index))
        });
    }

    /// Marks each subtransaction that `was_sent` as streamed. `ReorderBufferAbort` (14 to 18) calls
    /// `stream_abort_cb` only for those, and `ReorderBufferTruncateTXN` does not mark one whose
    /// changes were read back from disk. The reader would keep its aborted rows.
    pub fn expect_aborts(&self, was_sent: impl Fn(u32) -> bool) {
        self.flag_subtransactions(pg_sys::RBTXN_IS_STREAMED, was_sent);
    }

    /// Marks the subtransactions as prepared, so that a concurrent ROLLBACK PREPARED is noticed.
    /// `ReorderBufferProcessTXN` (14 to 18) looks for the flag on each change's own transaction,
    /// but `ReorderBufferPrepare` sets it only on the top one. Decoding would then fail for good on
    /// catalog rows that are gone. With the flag, the prepare may be reported twice.
    pub fn expect_rollback(&self) {
        self.flag_subtransactions(version::IS_PREPARED, |_| true);
        // SAFETY: the callback's argument, and no other reference to it is alive.
        version::ensure_prepare(unsafe { &mut *self.0 });
    }

    fn flag_subtransactions(&self, flag: u32, is_wanted: impl Fn(u32) -> bool) {
        // SAFETY: the callback's argument. On a subtransaction, either flag only turns on a report
        // or a check of its abort.
        unsafe {
            for child in subtransactions(self.0).filter(|&child| is_wanted((*child).xid.into())) {
                (*child).txn_flags |= flag;
            }
        }
    }
}

/// The xid with its epoch. A slot keeps the server within 2^31 transactions of what it decodes.
pub fn full_xid(xid: u32) -> u64 {
    // SAFETY: has no precondition, and raises no error that a guard would have to catch.
    let next = unsafe { ffi::ReadNextFullTransactionId() }.value;
    next.wrapping_add_signed(i64::from(xid.wrapping_sub(next as u32) as i32))
}

/// Where in its transaction a change comes from.
#[derive(Clone, Copy)]
pub struct Source {
    /// The transaction or subtransaction that made it, where that is known.
    pub xid: Option<NonZeroU32>,
    pub origin: u16,
}

impl Source {
    /// # Safety
    /// `change` is valid.
    #[inline]
    pub(super) unsafe fn of_change(change: *const ReorderBufferChange) -> Self {
        // SAFETY: the caller's promise; a queued change has its transaction.
        unsafe {
            Self { xid: NonZeroU32::new((*(*change).txn).xid.into()), origin: (*change).origin_id }
        }
    }

    /// `message_cb` gets only the top transaction, and no origin. But while streaming,
    /// `SetupCheckXidLive` puts the xid of the current change in `CheckXidAlive`, unless that has
    /// already committed.
    pub(super) fn of_message() -> Self {
        // SAFETY: a backend has one thread.
        let watched: u32 = unsafe { pg_sys::CheckXidAlive }.into();
        Self { xid: NonZeroU32::new(watched), origin: LOCAL_ORIGIN }
    }
}

pub struct RowChange<'a> {
    pub table: Oid,
    pub action: Action,
    pub source: Source,
    pub(super) raw: &'a ReorderBufferChange,
    pub(super) relation: pg_sys::Relation,
}

impl<'a> RowChange<'a> {
    /// Whether it is a change to `walfeed.feeds`.
    #[inline]
    pub fn is_to_feeds(&self) -> bool {
        // SAFETY: the server holds the relation open for the callback. Any catalog access may
        // replace `rd_rel`, so the name is compared before one.
        let own = unsafe { &(*(*self.relation).rd_rel).relname.data };
        own.iter().zip(feeds::TABLE_NAME.to_bytes_with_nul()).all(|(own, name)| *own as u8 == *name)
            && feeds::is_extension_table(self.table)
    }

    /// The name and the rules in the old and the new row of a change to `walfeed.feeds`.
    pub fn feed_rows(&self) -> [Option<[Vec<u8>; 2]>; 2] {
        // SAFETY: the tuples are of this relation, which is open.
        self.tuples().map(|tuple| unsafe { feeds::row(self.relation, tuple?) })
    }

    /// Without its schema, which would take a catalog access.
    pub(super) fn table_name(&self) -> Vec<u8> {
        // SAFETY: the relation is open, and the name is copied at once.
        name_bytes(unsafe { &(*(*self.relation).rd_rel).relname }).to_vec()
    }

    /// Whether the log holds either version of the row. A delete without an identity has none.
    pub fn has_row(&self) -> bool {
        self.tuples().iter().any(Option::is_some)
    }

    /// Joins the change with its table's entry, as by [`TableCache::get`].
    #[inline(always)]
    pub fn look_up<P>(
        &'a self,
        cache: &mut TableCache<P>,
        build: impl FnOnce(&Draft) -> Result<Option<P>>,
    ) -> Result<Option<Rows<'a, P>>> {
        Ok(cache.get(self.table, build)?.map(|entry| Rows { entry, change: self }))
    }

    #[inline]
    fn tuples(&self) -> [Option<Tuple<'a>>; 2] {
        // SAFETY: this is a change to a row, whose tuples last as long as it does.
        unsafe { version::tuples(self.raw).map(|tuple| Tuple::from_heap(tuple)) }
    }
}

/// A change with the current description of its own table.
pub struct Rows<'a, P> {
    entry: Rc<Entry<P>>,
    change: &'a RowChange<'a>,
}

#[derive(Default)]
pub struct RowBuffers([RowBuffer; 2]);

impl<P> Rows<'_, P> {
    #[inline]
    pub fn plan(&self) -> &P {
        &self.entry.plan
    }

    /// The old and the new row, as far as the log holds them. With `fill`, the new row takes its
    /// unchanged TOAST values from the old one, where that has them.
    #[inline(always)]
    pub fn deform<'a>(&'a self, buffers: &'a mut RowBuffers, fill: bool) -> [Option<Row<'a>>; 2] {
        let (table, [old, new]) = (&self.entry.descriptor, self.change.tuples());
        let [old_buffer, new_buffer] = &mut buffers.0;
        // SAFETY: `look_up` got the description for this change's table, within this callback.
        unsafe {
            let old = old.map(|old| table.deform::<true>(old, None, old_buffer));
            let source = old.filter(|_| fill);
            [old, new.map(|new| table.deform::<true>(new, source, new_buffer))]
        }
    }

    /// Stands in for a row that the log lacks, for a filter that reads no column.
    pub fn no_row(&self) -> Row<'_> {
        self.entry.descriptor.no_row()
    }
}

pub struct Truncation {
    pub tables: Vec<Oid>,
    pub cascade: bool,
    pub restart_identity: bool,
    pub source: Source,
}
