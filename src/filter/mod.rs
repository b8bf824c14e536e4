//! What keeps data in the server: row filters and masks.

mod mask;
mod rows;

pub use mask::{Mask, MaskKey};
pub use rows::{Filters, RowFilter, refused};
