//! Drops the caches when DDL has committed in the middle of the transaction being decoded.
//!
//! Before 14.18, 15.13, 16.9 and 17.5, `SnapBuildDistributeNewCatalogSnapshot` gives an open
//! transaction the new snapshot but not the invalidations. What was cached for its earlier changes
//! then stays for good, so a table that has entered or left a publication is lost or leaked.

use pgrx::pg_sys;

use crate::pg::catalog::{self, Catalogs, Commits};
use crate::pg::version;

pub(super) struct StaleCaches {
    /// The commits that the transaction's last callback could see.
    visible: Option<Commits>,
}

impl StaleCaches {
    /// `None` on a server without the defect.
    pub fn where_needed() -> Option<Self> {
        (!version::distributes_invalidations()).then_some(Self { visible: None })
    }

    /// Before each callback.
    #[inline(never)]
    pub fn check(&mut self) {
        if !catalog::is_readable() {
            return;
        }
        let now = Catalogs::NOW.commits();
        if self.visible.replace(now).is_some_and(|before| before != now) {
            // SAFETY: the server may do the same at any catalog access, and keeps open relations.
            unsafe { pg_sys::InvalidateSystemCaches() }
        }
    }

    /// Between transactions, the server's own invalidations are enough.
    pub fn begin_transaction(&mut self) {
        self.visible = None;
    }
}
