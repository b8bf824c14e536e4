//! The target database: reads its tables and types, asks `schema` what to do, and does it.
//!
//! [`Target`]'s methods are spread over these files, each of which calls only those after it:
//! `open`, `loads`, `tables`, `alter`, `enums` and `composites`, `types`, `tracking`, `sharing`, `state`.

mod alter;
mod catalog;
mod composites;
mod enums;
mod loads;
mod metadata;
mod open;
mod progress;
mod sharing;
mod state;
mod tables;
mod tracking;
mod types;
mod upgrade;

pub use loads::create_keys_table;
pub use metadata::METADATA_SCHEMA;
pub use state::Target;
