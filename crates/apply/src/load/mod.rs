//! What a load does to the copy, if it comes in chunks between the stream's transactions. It reaches
//! its table in one of two ways:
//!
//! - *In place*, committed chunk by chunk, so that it can be resumed.
//! - *Aside* (`side`), in one transaction of a second connection. Readers see the old rows until it
//!   commits, and a stop loses it.
//!
//! Either way it writes over the old rows, notes the keys (`written`), and deletes the other rows at the
//! end (`sweep`). A table that cannot be written over is loaded aside, after its rows are deleted.

mod incremental;
mod side;
mod sweep;
mod written;

pub use incremental::Loads;
