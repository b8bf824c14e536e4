//! What is known of each file, and when it pays to look at the catalogs again.
//!
//! A look costs as much as decoding some tens of rows. So looks are paid for with credit that
//! records earn, counted in short rows, and no mix of DDL and tables can make them a large cost.

use rustc_hash::FxHashMap;

use super::{HeapRecord, Judgement, RelFile};

const MAX_FILES: usize = 64 * 1024;
const MAX_CREDIT: i64 = 256 * 1024;
/// A look that finds an unwanted file soon pays for itself, and any other never does.
const PRICE_IF_UNWANTED: i64 = 64;
const PRICE_IF_WANTED: i64 = 1024;
/// How much of a wanted file goes by before its verdict is held against the view again.
pub(super) const PATIENCE: i32 = 4096;

pub(super) struct Verdicts<V> {
    /// With what is left of [`PATIENCE`]. To keep is always safe, so these hold in any view.
    wanted: FxHashMap<RelFile, i32>,
    /// Whether the file is unwanted in that view, and in no other.
    judged: FxHashMap<RelFile, (V, bool)>,
    credit: i64,
}

impl<V> Default for Verdicts<V> {
    fn default() -> Self {
        Self { wanted: FxHashMap::default(), judged: FxHashMap::default(), credit: MAX_CREDIT }
    }
}

#[inline]
fn weight(record: &HeapRecord) -> i32 {
    1 + (record.len / 128) as i32
}

impl<V: Copy + Eq> Verdicts<V> {
    /// The quick answer, for a file that was wanted not long ago.
    #[inline(always)]
    pub fn keeps(&mut self, record: &HeapRecord) -> bool {
        let Some(patience) = self.wanted.get_mut(&record.file) else { return false };
        *patience -= weight(record);
        if *patience > 0 {
            return true;
        }
        self.wanted.remove(&record.file);
        self.credit += i64::from(PATIENCE);
        false
    }

    #[inline]
    pub fn is_unwanted(
        &mut self,
        record: &HeapRecord,
        view: V,
        judge: impl FnOnce() -> Judgement,
    ) -> bool {
        self.credit = (self.credit + i64::from(weight(record))).min(MAX_CREDIT);
        let is_unwanted = match self.judged.get(&record.file) {
            Some(&(judged_in, is_unwanted)) if judged_in == view => is_unwanted,
            _ if self.credit <= 0 => return false,
            _ => self.record(record.file, view, judge()),
        };
        if !is_unwanted {
            self.wanted.insert(record.file, PATIENCE);
        }
        is_unwanted
    }

    fn record(
        &mut self,
        file: RelFile,
        view: V,
        Judgement { is_unwanted, work }: Judgement,
    ) -> bool {
        self.credit -= if is_unwanted { PRICE_IF_UNWANTED } else { PRICE_IF_WANTED };
        self.credit -= work as i64;
        if self.judged.len() >= MAX_FILES {
            self.judged.clear();
            self.wanted.clear();
        }
        self.judged.insert(file, (view, is_unwanted));
        is_unwanted
    }
}
