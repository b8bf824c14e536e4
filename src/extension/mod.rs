//! The functions behind `CREATE EXTENSION walfeed`. Their SQL is in `sql/`.

mod arguments;
mod capture;
mod check;
mod feeds;
pub mod incremental;
pub mod readers;
mod row_writer;
mod snapshot;
pub mod verify;

pub use capture::capture_ddl;
pub use check::CheckOptions;
pub use feeds::guard_feeds;
pub use snapshot::Snapshot;
