//! The target database: reads its tables and types, asks `schema` what to do, and does it.
//!
//! [`Target`]'s methods are spread over these files, each of which calls only those after it:
//! `open`, `partitions`, `mirrors`, `loads`, `tables`, `alter`, `steps`, `inheritance`, `new_types`, `current_types`, `types`,
//! `hidden_types`, `tracking`, `sharing`, `privileges`, `state`.

mod alter;
mod catalog;
mod check;
mod current_types;
mod definitions;
mod hidden_types;
mod inheritance;
mod known_types;
mod loads;
mod metadata;
mod mirrors;
mod new_types;
mod open;
mod partitions;
mod privileges;
mod progress;
mod sharing;
mod state;
mod steps;
mod tables;
mod tracking;
mod types;
mod upgrade;

pub use check::check;
pub use loads::create_keys_table;
pub use metadata::origin_name;
pub use mirrors::Obstacle;
pub use state::Target;
