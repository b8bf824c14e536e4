//! A snapshot of all that has committed, whatever the calling transaction's isolation level.

use pgrx::pg_sys;

use crate::pg::catalog::Catalogs;
use crate::pg::decoding::full_xid;
use crate::pg::{ffi, guard};

/// It has no `Drop`: after an error the server releases it, otherwise [`Latest::release`] does.
pub(super) struct Latest(pub(super) pg_sys::Snapshot);

impl Latest {
    pub fn take() -> Self {
        // SAFETY: registering copies the snapshot.
        Self(unsafe { pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()) })
    }

    /// As [`Latest::take`], once every commit that a reader could have been sent is visible. One is
    /// in the log before that, and long before while it waits for a synchronous standby.
    pub fn take_after_commits() -> Self {
        let first = Self::take();
        // SAFETY: these take any xid that has been assigned, and wait only for another's.
        unsafe {
            let later = full_xid((*first.0).xmax.into())..ffi::ReadNextFullTransactionId().value;
            for xid in
                first.running().into_iter().chain(later).filter(|_| !pg_sys::RecoveryInProgress())
            {
                guard::check_for_interrupts();
                let xid = pg_sys::TransactionId::from(xid as u32);
                if xid >= pg_sys::FirstNormalTransactionId && pg_sys::TransactionIdDidCommit(xid) {
                    pg_sys::XactLockTableWait(
                        xid,
                        std::ptr::null_mut(),
                        std::ptr::null_mut(),
                        pg_sys::XLTW_Oper::XLTW_None,
                    );
                }
            }
        }
        first.release();
        Self::take()
    }

    pub fn catalogs(&self) -> Catalogs<'_> {
        // SAFETY: the snapshot is registered until `self` is released.
        unsafe { Catalogs::of(self.0) }
    }

    /// As the type `pg_snapshot` is written.
    pub fn text(&self) -> String {
        // SAFETY: the snapshot is registered.
        let [xmin, xmax] =
            unsafe { [(*self.0).xmin, (*self.0).xmax] }.map(|xid| full_xid(xid.into()));
        let running: Vec<_> = self.running().iter().map(u64::to_string).collect();
        format!("{xmin}:{xmax}:{}", running.join(","))
    }

    /// Sorted, and each before `xmax`.
    fn running(&self) -> Vec<u64> {
        // SAFETY: each array has that many xids. A standby lists them all as subtransactions.
        let (xids, xmax) = unsafe {
            let snapshot = &*self.0;
            let (list, count) = match snapshot.takenDuringRecovery {
                true => (snapshot.subxip, snapshot.subxcnt as usize),
                false => (snapshot.xip, snapshot.xcnt as usize),
            };
            (Vec::from_iter((0..count).map(|at| *list.add(at))), full_xid(snapshot.xmax.into()))
        };
        let mut xids: Vec<_> =
            xids.into_iter().map(|xid| full_xid(xid.into())).filter(|xid| *xid < xmax).collect();
        xids.sort_unstable();
        xids
    }

    pub fn release(self) {
        // SAFETY: undoes `take`, and nothing borrows from `self` any more.
        unsafe { pg_sys::UnregisterSnapshot(self.0) }
    }
}

/// Lets `read` see all that has committed.
pub fn with_latest<T>(read: impl FnOnce(Catalogs) -> T) -> T {
    let latest = Latest::take();
    let result = read(latest.catalogs());
    latest.release();
    result
}
