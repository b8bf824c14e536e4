//! Reading the catalogs from `filter_by_origin_cb`, as the record's replay will see them later.
//!
//! That callback has no transaction and no historic snapshot, so both are set up here in the way of
//! `ReorderBufferProcessTXN`. Users' objects may only be read by scans under them. The syscaches
//! stand at another point of the log, and must be neither trusted nor filled.

use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, CommandId};
use walfeed_core::early_drop::Queued;
use walfeed_core::{Lsn, Result};

use super::reorder_buffer::OpenTransaction;
use super::{Context, OwnDdl};
use crate::pg::catalog::{Catalogs, Commits};
use crate::pg::unwind::catch;
use crate::pg::{ffi, version};

/// Equal for two records whose replays see the same catalogs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct View {
    pub commits: Commits,
    /// The last change that the record's own transaction has made to a catalog.
    pub own: Option<Lsn>,
}

/// The context of `filter_by_origin_cb`, the only callback that runs outside a replay.
pub struct Reading<'a>(pub(super) &'a Context);

impl Reading<'_> {
    #[inline]
    pub fn context(&self) -> &Context {
        self.0
    }

    /// `None` before the slot is consistent, and after a rollback that the view would not show.
    #[inline]
    pub fn view(&self, xid: u32, own_ddl: &OwnDdl) -> Option<View> {
        // SAFETY: the builder keeps its snapshot until the next record is decoded.
        let commits = unsafe { Catalogs::of(self.snapshot()?) }.commits();
        let top = self.transaction(xid)?.top();
        let own = match top.catalog_change_count() {
            0 => None,
            // SAFETY: a change in the transaction's list.
            _ => Some(Lsn(unsafe { (*top.tuplecids().next()?).lsn })),
        };
        own.is_none_or(|last| !own_ddl.is_outdated(top, last)).then_some(View { commits, own })
    }

    pub fn top_xid(&self, xid: u32) -> u32 {
        self.transaction(xid).map_or(xid, |own| own.top().xid())
    }

    /// Whether the server has a transaction or subtransaction of this xid.
    pub fn is_open(&self, xid: u32) -> bool {
        self.transaction(xid).is_some()
    }

    /// Takes a row's queued records back out of the reorder buffer: all of them, or else none.
    pub fn withdraw(&self, xid: u32, queued: Queued) -> bool {
        // SAFETY: no change is being replayed, and no pointer to one outlives a method of ours.
        self.transaction(xid).is_some_and(|own| unsafe { own.withdraw(queued) })
    }

    /// Runs `read` with [`Catalogs::NOW`] as a record of `xid` would see them, and tells it whether
    /// that record is sure to be rolled back along with some DDL. The result is `None` if the view
    /// cannot be known or `read` fails; only an interruption, such as a cancel, unwinds.
    ///
    /// It adds the queued changes that it had to visit to `work`.
    pub fn look_ahead<T>(
        &self,
        xid: u32,
        own_ddl: &mut OwnDdl,
        work: &mut usize,
        read: impl FnOnce(bool) -> Result<T>,
    ) -> Option<T> {
        let own = match self.view(xid, own_ddl)?.own {
            Some(last) => Some(own_ddl.changes(self.transaction(xid)?.top(), last, work)?),
            None => None,
        };
        // SAFETY: the builder keeps its snapshot until the next record is decoded.
        let mut snapshot = pg_sys::SnapshotData { active_count: 0, ..unsafe { *self.snapshot()? } };
        if let Some(own) = own {
            (snapshot.subxip, snapshot.subxcnt) =
                (own.xids.as_ptr().cast_mut(), own.xids.len() as i32);
            // Every change that has been logged counts. One that lies ahead has no tuplecid yet.
            snapshot.curcid = CommandId::MAX;
        }
        let tuplecids = own.map_or(null_mut(), |own| own.tuplecids);
        let read = || read(own.is_some_and(|own| own.are_doomed()));
        // SAFETY: the snapshot, its arrays and the hash outlive the call, and a scan registers a copy.
        match unsafe { with_historic_transaction(&mut snapshot, tuplecids, read) } {
            Err(error) if error.report().state.interrupts() => error.throw(),
            result => result.ok(),
        }
    }

    #[inline]
    pub(super) fn transaction(&self, xid: u32) -> Option<OpenTransaction> {
        // SAFETY: this callback runs between two replays.
        unsafe { OpenTransaction::find(self.0.raw().reorder, xid) }
    }

    /// The one that the server has given, or will give, to every open transaction.
    #[inline]
    pub(super) fn snapshot(&self) -> Option<pg_sys::Snapshot> {
        let builder = self.0.raw().snapshot_builder;
        // SAFETY: decoding has a builder, and its state is checked first.
        unsafe {
            (ffi::SnapBuildCurrentState(builder) == ffi::SNAPBUILD_CONSISTENT)
                .then(|| version::latest_snapshot(builder))
        }
    }
}

/// Runs `body` in a transaction or subtransaction that is then rolled back, so that any error can
/// be passed over.
///
/// # Safety
/// `snapshot` is a valid historic one, with `tuplecids` for its own changes, and none is set up.
unsafe fn with_historic_transaction<T>(
    snapshot: pg_sys::Snapshot,
    tuplecids: *mut pg_sys::HTAB,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    struct Teardown;
    impl Drop for Teardown {
        fn drop(&mut self) {
            // SAFETY: it only clears two variables.
            unsafe { pg_sys::TeardownHistoricSnapshot(false) }
        }
    }
    // SAFETY: the caller's promise. What starts here ends here, or in the server's error handling.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        let is_nested = pg_sys::IsTransactionOrTransactionBlock();
        pg_sys::SetupHistoricSnapshot(snapshot, tuplecids);
        let teardown = Teardown;
        if is_nested {
            pg_sys::BeginInternalSubTransaction(null());
        } else {
            pg_sys::StartTransactionCommand();
        }
        let result = catch(body);
        drop(teardown);
        if is_nested {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        } else {
            pg_sys::AbortCurrentTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}
