//! A sink that keeps tables in another database, the target, equal to the selection.
//!
//! ```text
//! sink (what commits together) -> replica (what an event means) -> rows (batches) -> session
//!                                    '-> target (reads and alters tables and types)
//!                                           '-> schema (decides what to alter; no I/O)
//! ```
//!
//! A table is *stale* when the stream alone cannot bring its copy up to date, as after a `resync`
//! event. Its changes are skipped until a load of it begins.
//!
//! `verify` and `cutover` read both databases by queries of their own.
//!
//! The crate is internal to walfeed, and its interface may change in any release.

mod copy;
pub mod cutover;
mod first_load;
mod job;
mod load;
mod replica;
mod rows;
mod run;
mod schema;
mod scope;
mod session;
mod settings;
mod sink;
mod source;
mod target;
pub mod verify;

pub use copy::Copy;
pub use job::Apply;
/// For its fuzz target.
pub use rows::Encoder;
pub use settings::{ApplySettings, OnConflict};
