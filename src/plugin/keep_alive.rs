//! Keeps a walsender from timing out in a long run of changes that send nothing. From
//! PostgreSQL 16, `ReorderBufferProcessTXN` does this itself.

use crate::pg::decoding::Context;

const CHANGES_PER_REPORT: u32 = 100;

#[derive(Default)]
pub(super) struct KeepAlive {
    unreported: u32,
}

impl KeepAlive {
    /// For each change, sent or not.
    #[inline]
    pub fn count_change(&mut self, context: &Context) {
        if Context::NEEDS_PROGRESS_REPORTS {
            self.unreported += 1;
            if self.unreported >= CHANGES_PER_REPORT {
                self.unreported = 0;
                context.report_progress(false);
            }
        }
    }
}
