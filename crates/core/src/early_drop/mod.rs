//! Which log records can be dropped before the reorder buffer queues them, with no change to the
//! events. Whatever is in doubt is kept, and is then filtered at its replay as usual.

mod open_rows;
#[cfg(test)]
mod tests;
mod verdicts;

use std::hash::Hash;

use open_rows::OpenRows;
pub use open_rows::Queued;
use rustc_hash::FxHashMap;
use verdicts::Verdicts;

use crate::{Lsn, Oid};

/// Forgetting a witness only keeps another.
const MAX_WITNESSES: usize = 16 * 1024;

/// A relation's file, which is all that a heap record knows of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RelFile {
    pub tablespace: Oid,
    pub number: Oid,
}

#[derive(Clone, Copy)]
pub struct HeapRecord {
    pub kind: HeapKind,
    /// Of the transaction or subtransaction that wrote it.
    pub xid: u32,
    pub lsn: Lsn,
    pub len: u32,
    pub file: RelFile,
    pub origin: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapKind {
    /// An insert, an update, or the last multi-insert of a batch. It uses up the TOAST chunks
    /// before it.
    Row,
    /// Any other multi-insert. The chunks of a whole batch come before its first record.
    PartOfBatch,
    /// Of a row or of a chunk. Those of an update's old chunks come between its new ones and itself.
    Delete,
    ToastChunk,
    /// The row of `INSERT ... ON CONFLICT`, which one of the next two follows.
    SpeculativeInsert,
    SpeculativeConfirm,
    SpeculativeAbort,
}

/// What a look at the catalogs has found of a file.
pub struct Judgement {
    /// True only if the reader is sure to get no row of it.
    pub is_unwanted: bool,
    /// How many queued changes had to be visited.
    pub work: usize,
}

/// The server, as it stands at the record that is being read.
pub trait Log {
    /// Equal for two records whose replays would see the same catalogs.
    type View: Copy + Eq + Hash;

    /// `None` if that cannot be known.
    fn view(&self, xid: u32) -> Option<Self::View>;

    fn judge(&mut self, record: &HeapRecord, view: Self::View) -> Judgement;

    /// Whether the replay of an unwanted row could still have an effect, such as an error for a name
    /// that has gone. One row then stays as a witness for its like.
    fn needs_witness(&self, view: &Self::View) -> bool;

    /// Takes these changes back out of the reorder buffer: all of them, or else none.
    fn withdraw(&mut self, xid: u32, queued: Queued) -> bool;

    fn top_xid(&self, xid: u32) -> u32;

    /// False once it has aborted. A subtransaction that was released stays open.
    fn is_open(&self, xid: u32) -> bool;
}

pub struct EarlyDrop<V> {
    verdicts: Verdicts<V>,
    open_rows: OpenRows,
    /// By view, top transaction, file and origin: the xid of the row that was kept.
    witnesses: FxHashMap<(V, u32, RelFile, u16), u32>,
}

impl<V> Default for EarlyDrop<V> {
    fn default() -> Self {
        let (verdicts, open_rows, witnesses) = Default::default();
        Self { verdicts, open_rows, witnesses }
    }
}

impl<V: Copy + Eq + Hash> EarlyDrop<V> {
    /// Must see every heap record that the server would otherwise queue.
    ///
    /// A row's chunks and its speculative insert are queued, and withdrawn if its last record is
    /// dropped. So one verdict decides for all of it, whatever commits in between.
    #[inline(always)]
    pub fn drops(&mut self, record: &HeapRecord, log: &mut impl Log<View = V>) -> bool {
        use HeapKind::*;
        if matches!(record.kind, Row | PartOfBatch | Delete) && self.open_rows.is_empty() {
            return self.is_droppable(record, log);
        }
        self.drops_with_open_rows(record, log)
    }

    #[inline(never)]
    fn drops_with_open_rows(&mut self, record: &HeapRecord, log: &mut impl Log<View = V>) -> bool {
        match record.kind {
            HeapKind::ToastChunk | HeapKind::SpeculativeInsert => {
                self.open_rows.extend(record, |xid| log.is_open(xid));
                false
            }
            HeapKind::SpeculativeAbort => {
                self.open_rows.close(record.xid);
                false
            }
            HeapKind::Delete => self.is_droppable(record, log),
            HeapKind::PartOfBatch => {
                let drops = self.is_droppable(record, log);
                if !drops {
                    self.open_rows.pin(record.xid);
                }
                drops
            }
            HeapKind::Row | HeapKind::SpeculativeConfirm => {
                match self.open_rows.close(record.xid) {
                    None => record.kind == HeapKind::Row && self.is_droppable(record, log),
                    Some(row) => {
                        row.may_go_with(record)
                            && self.is_droppable(record, log)
                            && log.withdraw(record.xid, row.queued)
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn is_droppable(&mut self, record: &HeapRecord, log: &mut impl Log<View = V>) -> bool {
        if self.verdicts.keeps(record) {
            return false;
        }
        self.is_droppable_in_view(record, log)
    }

    #[inline(never)]
    fn is_droppable_in_view(&mut self, record: &HeapRecord, log: &mut impl Log<View = V>) -> bool {
        let Some(view) = log.view(record.xid) else { return false };
        if !self.verdicts.is_unwanted(record, view, || log.judge(record, view)) {
            return false;
        }
        if !log.needs_witness(&view) {
            return true;
        }
        if self.witnesses.len() >= MAX_WITNESSES {
            self.witnesses.clear();
        }
        // An origin can be filtered at the replay.
        let key = (view, log.top_xid(record.xid), record.file, record.origin);
        // If the witness's subtransaction aborts later, so does every one that has begun since.
        let stands = |&witness: &u32| witness == record.xid || log.is_open(witness);
        let has_witness = self.witnesses.get(&key).is_some_and(stands);
        if !has_witness {
            self.witnesses.insert(key, record.xid);
        }
        has_witness
    }
}
