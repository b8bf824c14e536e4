//! Loads existing rows into a sink, in one of two ways.
//!
//! A *first* load (`first`, `exported`) reads every table under the snapshot of a new slot, before
//! the stream begins.
//!
//! An *incremental* load (`loader`) reads one table in chunks while the stream goes on. Each chunk
//! has a snapshot of its own, which sees every commit that was in the log when it was asked for. It
//! is placed before the first transaction that it does not see. So a chunk is never older than what
//! was delivered before it, and every later change comes after it. No key is compared, and no row is
//! dropped.
//!
//! That leaves the events that lack large values, for rows that a reader does not have. `fetch`
//! completes them. A value may be newer than its event, but the last event for each key gets the
//! last value.

mod chunks;
mod events;
mod exported;
mod extension;
pub mod fetch;
mod first;
mod loader;
mod options;
mod rehearsal;
mod retries;
mod tables;
mod whole;

pub use extension::require_functions;
pub(crate) use extension::{has_functions, require_extension};
pub(crate) use first::load_and_create_slot;
pub use loader::{Boundary, Loader};
pub(crate) use options::Needs;
pub use options::{check_settings, lossy_option};
pub(crate) use rehearsal::rehearse;
