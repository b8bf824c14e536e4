//! What the extension's functions need of the server. None of it is for use while decoding.

mod call;
pub mod event_trigger;
pub mod privileges;
mod scan;

pub use call::{Call, Output, RowSource, TriggerEvent, return_nothing, return_rows};
pub use scan::{TableScan, lock};
