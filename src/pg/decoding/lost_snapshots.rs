//! Gives a streamed transaction back the snapshots that the server has thrown away.
//!
//! When a block is cut short because a savepoint has rolled back, `ReorderBufferResetTXN` (14 to 18)
//! discards the rest of it, with the snapshots that other transactions' commits had queued there.
//! The transaction would go on without their DDL, and its rows in a table that has just entered a
//! publication would be lost.

use pgrx::pg_sys;

use super::{Reading, Transaction};
use crate::pg::catalog::{self, Catalogs};

#[derive(Default)]
pub(super) struct LostSnapshots {
    cut_short: Vec<u32>,
}

impl LostSnapshots {
    /// At the end of a block. The server saves the old snapshot only afterwards.
    pub fn stop_block(&mut self, transaction: &Transaction) {
        if !catalog::is_readable() {
            self.cut_short.push(transaction.xid());
        }
    }

    /// Before any record is queued, so that no row can be older than the snapshot that it gets.
    #[inline(always)]
    pub fn restore(&mut self, reading: &Reading) {
        if !self.cut_short.is_empty() {
            self.cut_short.drain(..).for_each(|xid| catch_up(reading, xid));
        }
    }
}

#[cold]
fn catch_up(reading: &Reading, xid: u32) {
    let (Some(latest), Some(transaction)) = (reading.snapshot(), reading.transaction(xid)) else {
        return;
    };
    // SAFETY: no replay is running, so nothing else uses the saved snapshot. Like the one that
    // `ReorderBufferCopySnap` made, the new one is a single allocation, and the next block adds the
    // transaction's own xids to a copy of it.
    unsafe {
        let saved = transaction.saved_snapshot();
        if (*saved).is_null() || Catalogs::of(*saved).commits() == Catalogs::of(latest).commits() {
            return;
        }
        let count = (*latest).xcnt as usize;
        let size = size_of::<pg_sys::SnapshotData>() + count * size_of::<pg_sys::TransactionId>();
        let memory = (*reading.context().raw().reorder).context;
        let copy = pg_sys::MemoryContextAlloc(memory, size).cast::<pg_sys::SnapshotData>();
        let xip = copy.add(1).cast::<pg_sys::TransactionId>();
        xip.copy_from_nonoverlapping((*latest).xip, count);
        copy.write(pg_sys::SnapshotData { xip, copied: true, active_count: 1, ..*latest });
        pg_sys::pfree(saved.replace(copy).cast());
        // The block may have filled them with what those commits changed.
        pg_sys::InvalidateSystemCaches();
    }
}
