//! A snapshot of all that has committed, whatever the calling transaction's isolation level.

use pgrx::pg_sys;

use crate::pg::catalog::Catalogs;
use crate::pg::decoding::full_xid;

/// It has no `Drop`: after an error the server releases it, otherwise [`Latest::release`] does.
pub(super) struct Latest(pub(super) pg_sys::Snapshot);

impl Latest {
    pub fn take() -> Self {
        // SAFETY: registering copies the snapshot.
        Self(unsafe { pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()) })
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
    pub fn running(&self) -> Vec<u64> {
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
