//! Which `relation` events the reader is sure to have, like pgoutput's `schema_sent`.

use rustc_hash::FxHashMap;
use walfeed_core::Oid;

use crate::format::Description;

/// Dropped tables leave entries behind. Forgetting is safe: the table is described again.
const MAX_TABLES: usize = 28_000;

#[derive(Default)]
pub(super) struct SentRelations(FxHashMap<Oid, [u8; 32]>);

impl SentRelations {
    /// Whether this is the last description sent. A plan that was rebuilt may well give the same.
    #[inline]
    pub fn is_known(&self, table: Oid, description: &Description) -> bool {
        self.0.get(&table) == Some(&description.digest)
    }

    pub fn remember(&mut self, table: Oid, description: &Description) {
        if self.0.len() >= MAX_TABLES {
            self.forget();
        }
        self.0.insert(table, description.digest);
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
