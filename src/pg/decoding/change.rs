//! Transactions and changes, as the server hands them over.

use std::ffi::CStr;
use std::num::NonZeroU32;

use pgrx::pg_sys::{self, Oid, ReorderBufferChange, ReorderBufferTXN};

use super::{LOCAL_ORIGIN, Lsn};
use crate::pg::catalog::name_bytes;
use crate::pg::tuple::Tuple;
use crate::pg::{c_bytes, version};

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

    /// Drops what the caches hold of objects that this transaction has changed so far. The server
    /// does so only at the end of a block, and other transactions fill the caches again, with the
    /// old definitions, before the next.
    pub fn forget_what_it_changed(&self) {
        let (messages, count) = (self.raw().invalidations, self.raw().ninvalidations);
        // SAFETY: the transaction holds that many messages, and each may be executed at any time.
        (0..count as usize).for_each(|index| unsafe {
            pg_sys::LocalExecuteInvalidationMessage(messages.add(index))
        });
    }

    /// Makes sure that the server reports the abort of each subtransaction that `was_sent`. It
    /// reports only those it has marked as streamed, and fails to mark one read back from disk.
    pub fn expect_aborts(&self, was_sent: impl Fn(u32) -> bool) {
        self.flag_subtransactions(pg_sys::RBTXN_IS_STREAMED, was_sent);
    }

    /// Makes the server notice that this prepared transaction has been rolled back meanwhile. It
    /// looks for the flag on each change's own transaction, but sets it only on the top one, and
    /// then fails for good on catalog rows that are gone. The prepare may then be reported twice.
    pub fn expect_rollback(&self) {
        self.flag_subtransactions(version::IS_PREPARED, |_| true);
        // SAFETY: the callback's argument, and no other reference to it is alive.
        version::ensure_prepare(unsafe { &mut *self.0 });
    }

    fn flag_subtransactions(&self, flag: u32, is_wanted: impl Fn(u32) -> bool) {
        // SAFETY: `subtxns` is a circular list of transactions, linked through `node`. On one of
        // those, either flag only turns on a report or a check of its abort.
        unsafe {
            let head = &raw mut (*self.0).subtxns.head;
            let mut node = (*head).next;
            while !node.is_null() && node != head {
                let child = node.byte_sub(std::mem::offset_of!(ReorderBufferTXN, node));
                let child = child.cast::<ReorderBufferTXN>();
                if is_wanted((*child).xid.into()) {
                    (*child).txn_flags |= flag;
                }
                node = (*node).next;
            }
        }
    }
}

/// The xid with its epoch. A slot keeps the server within 2^31 transactions of what it decodes.
pub fn full_xid(xid: u32) -> u64 {
    unsafe extern "C-unwind" {
        fn ReadNextFullTransactionId() -> pg_sys::FullTransactionId;
    }
    // SAFETY: has no precondition, and raises no error that a guard would have to catch.
    let next = unsafe { ReadNextFullTransactionId() }.value;
    next.wrapping_add_signed(i64::from(xid.wrapping_sub(next as u32) as i32))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
    Truncate,
    /// An existing row, in an initial load.
    Read,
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

    /// The server names only the top transaction for a message. But while it streams, it watches
    /// the one that made the current change for an abort, unless that has already committed.
    /// It does not tell a message's origin.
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

impl RowChange<'_> {
    #[inline]
    pub fn table_is_named(&self, name: &CStr) -> bool {
        // SAFETY: the server holds the relation open for the callback. Any catalog access may
        // replace `rd_rel`, so the reference ends here.
        let own = unsafe { &(*(*self.relation).rd_rel).relname.data };
        own.iter().zip(name.to_bytes_with_nul()).all(|(own, other)| *own as u8 == *other)
    }

    /// Without its schema, which would take a catalog access.
    pub(super) fn table_name(&self) -> Vec<u8> {
        // SAFETY: as above.
        name_bytes(unsafe { &(*(*self.relation).rd_rel).relname }).to_vec()
    }

    /// The old and the new tuple, as far as the log holds them.
    #[inline]
    pub fn tuples(&self) -> [Option<Tuple<'_>>; 2] {
        // SAFETY: this is a change to a row, whose tuples last as long as it does.
        unsafe { version::tuples(self.raw).map(|tuple| Tuple::from_heap(tuple)) }
    }
}

pub struct Truncation {
    pub tables: Vec<Oid>,
    pub cascade: bool,
    pub restart_identity: bool,
    pub source: Source,
}
