//! Which `relation` events the reader is sure to have.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::pg::Oid;

/// Dropped tables leave entries behind. To forget only means to describe a table again.
const MAX_TABLES: usize = 50_000;

#[derive(Default)]
pub(super) struct Shapes(FxHashMap<Oid, Rc<[u8]>>);

impl Shapes {
    /// Whether this is the last description sent. A plan that was rebuilt may well give the same.
    #[inline]
    pub fn is_known(&mut self, table: Oid, description: &Rc<[u8]>) -> bool {
        match self.0.get_mut(&table) {
            Some(known) if Rc::ptr_eq(known, description) => true,
            Some(known) if known == description => {
                *known = description.clone();
                true
            }
            _ => false,
        }
    }

    pub fn remember(&mut self, table: Oid, description: &Rc<[u8]>) {
        if self.0.len() >= MAX_TABLES {
            self.forget();
        }
        self.0.insert(table, description.clone());
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
