//! Which `relation` events the reader is sure to have, like pgoutput's `schema_sent`.

use rustc_hash::FxHashMap;
use walfeed_core::{Oid, TableName};

use crate::format::Description;

/// Dropped tables leave entries behind. Forgetting is safe: the table is described again.
const MAX_TABLES: usize = 28_000;

#[derive(Default)]
pub(super) struct SentRelations {
    digests: FxHashMap<Oid, [u8; 32]>,
    /// Rows go by name, so a table is described again once another has been under its name.
    owners: FxHashMap<TableName, Oid>,
}

impl SentRelations {
    /// Whether this is the last description sent. A plan that was rebuilt may well give the same.
    #[inline]
    pub fn is_known(&self, table: Oid, description: &Description) -> bool {
        self.digests.get(&table) == Some(&description.digest)
    }

    pub fn remember(&mut self, table: Oid, description: &Description) {
        if self.digests.len().max(self.owners.len()) >= MAX_TABLES {
            self.forget();
        }
        if let Some(earlier) = self.owners.insert(description.name.clone(), table) {
            self.digests.remove(&earlier);
        }
        self.digests.insert(table, description.digest);
    }

    pub fn forget(&mut self) {
        self.digests.clear();
        self.owners.clear();
    }
}
