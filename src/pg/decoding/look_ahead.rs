//! Reading the catalogs from `filter_by_origin_cb`, as the record's replay will see them later.
//!
//! That callback has no transaction and no historic snapshot, so both are set up here in the way of
//! `ReorderBufferProcessTXN`. Users' objects may only be read by scans under them. The syscaches
//! stand at another point of the log, and must be neither trusted nor filled.

use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, CommandId, ReorderBufferChangeType};
use walfeed_core::early_drop::Queued;
use walfeed_core::{Lsn, Result};

use super::Context;
use super::reorder_buffer::OpenTransaction;
use crate::pg::catalog::{Catalogs, Commits};
use crate::pg::unwind::catch;
use crate::pg::{ffi, version};

/// Equal for two records whose replays see the same catalogs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct View {
    pub commits: Commits,
    /// If its own transaction has changed catalogs: the record's xid, and the last such change.
    pub own: Option<(u32, Lsn)>,
}

/// The context of `filter_by_origin_cb`, the only callback that runs outside a replay.
pub struct Reading<'a>(pub(super) &'a Context);

impl Reading<'_> {
    #[inline]
    pub fn context(&self) -> &Context {
        self.0
    }

    /// `None` before the slot is consistent.
    #[inline]
    pub fn view(&self, xid: u32) -> Option<View> {
        // SAFETY: the builder keeps its snapshot until the next record is decoded.
        let commits = unsafe { Catalogs::of(self.snapshot()?) }.commits();
        let top = self.transaction(xid)?.top();
        let own = match top.catalog_change_count() {
            0 => None,
            // SAFETY: a change in the transaction's list.
            _ => Some((xid, Lsn(unsafe { (*top.tuplecids().next()?).lsn }))),
        };
        Some(View { commits, own })
    }

    /// Whether the server has a transaction or subtransaction of this xid.
    pub fn is_open(&self, xid: u32) -> bool {
        self.transaction(xid).is_some()
    }

    /// Takes a row's queued records back out of the reorder buffer: all of them, or else none.
    pub fn withdraw(&self, xid: u32, queued: Queued) -> bool {
        // SAFETY: no change is being replayed, and no pointer to one outlives a method of ours.
        self.transaction(xid)
            .is_some_and(|own| unsafe { own.withdraw(self.0.raw().reorder, queued) })
    }

    /// Runs `read` with [`Catalogs::NOW`] as a record of `xid` would see them, and also tells how
    /// many queued changes it took to find that view. The result is `None` if the view cannot be
    /// known or `read` fails; only an interruption, such as a cancel, unwinds.
    pub fn look_ahead<T>(&self, xid: u32, read: impl FnOnce() -> Result<T>) -> (Option<T>, usize) {
        let (Some(committed), Some(own)) = (self.snapshot(), self.transaction(xid)) else {
            return (None, 0);
        };
        let (top, mut work) = (own.top(), 0);
        let mut xids = Vec::new();
        // SAFETY: the builder keeps its snapshot until the next record is decoded.
        let mut snapshot = pg_sys::SnapshotData { active_count: 0, ..unsafe { *committed } };
        if top.catalog_change_count() > 0 {
            let Some(command) = current_command(top, &mut work) else { return (None, work) };
            xids.extend(top.family().map(OpenTransaction::xid));
            xids.sort_unstable_by_key(|&xid| u32::from(xid));
            (snapshot.subxip, snapshot.subxcnt) = (xids.as_mut_ptr(), xids.len() as i32);
            snapshot.curcid = command;
        }
        // SAFETY: the snapshot and its arrays outlive the call, and a scan registers a copy of it.
        // The hash lies in the memory of the transaction, and goes with that.
        let result = unsafe {
            with_historic_transaction(&mut snapshot, |snapshot| {
                pg_sys::SetupHistoricSnapshot(snapshot, tuplecid_hash(top));
                read()
            })
        };
        match result {
            Err(error) if error.report().state.interrupts() => error.throw(),
            result => (result.ok(), work),
        }
    }

    #[inline]
    fn transaction(&self, xid: u32) -> Option<OpenTransaction> {
        // SAFETY: this callback runs between two replays.
        unsafe { OpenTransaction::find(self.0.raw().reorder, xid) }
    }

    /// The one that the server has given, or will give, to every open transaction.
    #[inline]
    fn snapshot(&self) -> Option<pg_sys::Snapshot> {
        let builder = self.0.raw().snapshot_builder;
        // SAFETY: decoding has a builder, and its state is checked first.
        unsafe {
            (ffi::SnapBuildCurrentState(builder) == ffi::SNAPBUILD_CONSISTENT)
                .then(|| version::latest_snapshot(builder))
        }
    }
}

/// The command id that a replay would have reached by now.
///
/// Each change to a catalog row queues one command id and one tuplecid. If their counts differ, then
/// either some of the former have left memory, or a subtransaction has aborted and left the latter
/// behind. Those would make changes that lie ahead in the log look as if they had been made.
fn current_command(top: OpenTransaction, work: &mut usize) -> Option<CommandId> {
    let (mut count, mut command) = (0, 0);
    *work += top.family().count();
    for change in top.family().flat_map(OpenTransaction::changes) {
        *work += 1;
        // SAFETY: a change in the transaction's list, whose action tells the member of its union.
        unsafe {
            if (*change).action
                == ReorderBufferChangeType::REORDER_BUFFER_CHANGE_INTERNAL_COMMAND_ID
            {
                (count, command) = (count + 1, command.max((*change).data.command_id));
            }
        }
    }
    (count == top.catalog_change_count()).then_some(command)
}

/// What `ReorderBufferBuildTupleCidHash` would build, in the current memory context.
fn tuplecid_hash(top: OpenTransaction) -> *mut pg_sys::HTAB {
    /// `ReorderBufferTupleCidEnt`, which reorderbuffer.c keeps to itself. It is the same in 14 to 18.
    #[repr(C)]
    struct Entry {
        key: Key,
        commands: [CommandId; 3],
    }
    #[repr(C)]
    struct Key(version::RelFileLocator, pg_sys::ItemPointerData, u16);

    if top.catalog_change_count() == 0 {
        return null_mut();
    }
    // SAFETY: the sizes are those of what is stored, and each change is a tuplecid.
    unsafe {
        let (keysize, entrysize) = (size_of::<Key>(), size_of::<Entry>());
        let hcxt = pg_sys::CurrentMemoryContext;
        let control = pg_sys::HASHCTL { keysize, entrysize, hcxt, ..Default::default() };
        let flags = pg_sys::HASH_ELEM | pg_sys::HASH_BLOBS | pg_sys::HASH_CONTEXT;
        let size = top.catalog_change_count() as _;
        let hash = pg_sys::hash_create(c"walfeed tuplecids".as_ptr(), size, &control, flags as i32);
        for change in top.tuplecids() {
            let logged = &(*change).data.tuplecid;
            let (key, mut found) = (Key(version::tuplecid_file(change), logged.tid, 0), false);
            let enter = pg_sys::HASHACTION::HASH_ENTER;
            let entry = pg_sys::hash_search(hash, (&raw const key).cast(), enter, &mut found);
            // The newest comes first, and has the row's final `cmax`.
            if !found {
                (*entry.cast::<Entry>()).commands = [logged.cmin, logged.cmax, logged.combocid];
            }
        }
        hash
    }
}

/// Runs `body` in a transaction or subtransaction that is then rolled back, so that any error can
/// be passed over.
///
/// # Safety
/// `snapshot` is a valid historic one, and none is set up.
unsafe fn with_historic_transaction<T>(
    snapshot: pg_sys::Snapshot,
    body: impl FnOnce(pg_sys::Snapshot) -> Result<T>,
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
        pg_sys::SetupHistoricSnapshot(snapshot, null_mut());
        let teardown = Teardown;
        if is_nested {
            pg_sys::BeginInternalSubTransaction(null());
        } else {
            pg_sys::StartTransactionCommand();
        }
        let result = catch(|| body(snapshot));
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
