//! The health of a server's slots, and what holds WAL back or stalls one.

mod examine;
mod queries;
mod report;
mod thresholds;

pub use examine::{connect, examine};
pub use report::{Finding, Report, Slot, Status};
pub use thresholds::Thresholds;
