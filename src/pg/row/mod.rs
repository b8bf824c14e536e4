//! Rows and values, as the rest of the plugin sees them.
//!
//! A row comes only from a change or a scan, deformed by its own table's description. So each value
//! carries its column's type, a row runs only its own table's filters, and both borrow from the
//! callback or the scan whose memory they lie in.

mod cache;
mod function;
mod key;
mod table;
mod types;
mod value;

pub use cache::{Entry, TableCache};
pub use function::{float4_text, float8_text, money_as_numeric};
pub use key::Key;
pub(super) use table::RowBuffer;
pub use table::{Draft, Row, Scratch, Table};
pub use types::{Kind, ScalarType};
pub use value::{Array, Cell, Composite, Content, Scalar, Value};

pub use super::storage::range::Range;
