//! What a load does to the copy, if it comes in chunks between the stream's transactions. It reaches
//! its table in one of two ways:
//!
//! - *In place*, committed chunk by chunk, so that it can be resumed. If the table had rows, the keys
//!   that are written meanwhile are noted in a table, and the other rows are deleted at the end.
//! - *Aside* (`side`), in one transaction of a second connection, which first deletes the old rows.
//!   Readers see those until it commits, and a stop loses it.

mod incremental;
mod side;
mod sweep;

pub use incremental::Loads;
