//! Enum labels, looked up once each.

use rustc_hash::FxHashMap;

use crate::pg::datum::Value;
use crate::pg::types::enum_label;

/// One map serves all enums: no two labels share an oid.
#[derive(Default)]
pub struct Labels(FxHashMap<u32, Box<[u8]>>);

impl Labels {
    #[inline]
    pub fn of(&mut self, value: Value<'_>) -> &[u8] {
        let oid = u32::from_le_bytes(value.fixed());
        let look_up = || enum_label(oid.into()).unwrap_or_else(|error| error.throw()).into();
        self.0.entry(oid).or_insert_with(look_up)
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
