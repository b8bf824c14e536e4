//! Which `relation` events the reader is sure to have.

use rustc_hash::FxHashMap;

use crate::pg::Oid;
use crate::plan::Description;

/// Dropped tables leave entries behind. To forget only means to describe a table again.
const MAX_TABLES: usize = 28_000;

#[derive(Default)]
pub(super) struct Shapes(FxHashMap<Oid, [u8; 32]>);

impl Shapes {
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
