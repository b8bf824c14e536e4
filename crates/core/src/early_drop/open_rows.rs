//! The rows of which some records have been queued, and whose last record is still to come.

use rustc_hash::FxHashMap;

use super::{HeapKind, HeapRecord, RelFile};
use crate::Lsn;

/// The TOAST chunks and the speculative insert that end a transaction's list of changes.
#[derive(Clone, Copy)]
pub struct Queued {
    pub first: Lsn,
    pub count: usize,
}

pub(super) struct OpenRow {
    pub queued: Queued,
    speculative: Option<RelFile>,
    /// Whether a row that was kept may point to these chunks.
    is_pinned: bool,
}

impl OpenRow {
    /// Whether it can be withdrawn if this record is dropped.
    pub fn may_go_with(&self, last: &HeapRecord) -> bool {
        let confirms = (last.kind == HeapKind::SpeculativeConfirm).then_some(last.file);
        !self.is_pinned && self.speculative == confirms
    }
}

/// By xid. An entry must last as long as its transaction: without it the row would be dropped, and
/// its chunks left for the next.
#[derive(Default)]
pub(super) struct OpenRows {
    rows: FxHashMap<u32, OpenRow>,
    /// The size at which to look for the rows that an abort has left.
    prune_at: usize,
}

impl OpenRows {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn extend(&mut self, record: &HeapRecord, is_open: impl Fn(u32) -> bool) {
        if self.rows.len() >= self.prune_at {
            self.rows.retain(|&xid, _| is_open(xid));
            self.prune_at = self.rows.len() * 2 + 16;
        }
        let queued = Queued { first: record.lsn, count: 0 };
        let empty = OpenRow { queued, speculative: None, is_pinned: false };
        let row = self.rows.entry(record.xid).or_insert(empty);
        row.queued.count += 1;
        if record.kind == HeapKind::SpeculativeInsert {
            row.speculative = Some(record.file);
        }
    }

    pub fn pin(&mut self, xid: u32) {
        self.rows.entry(xid).and_modify(|row| row.is_pinned = true);
    }

    pub fn close(&mut self, xid: u32) -> Option<OpenRow> {
        self.rows.remove(&xid)
    }
}
