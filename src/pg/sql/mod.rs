//! What the extension's functions need of the server. None of it is for use while decoding.

mod call;
pub mod event_trigger;
pub mod privileges;
mod rows;
mod scan;

pub use call::{Call, TriggerEvent, return_nothing};
pub use rows::{Output, RowSource, return_rows};
pub use scan::{TableScan, lock};
