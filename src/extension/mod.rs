//! The functions behind `CREATE EXTENSION walfeed`. Their SQL is in `sql/`.

mod arguments;
mod capture;
mod check;
mod feeds;
pub mod readers;
mod snapshot;
mod table_errors;

pub use capture::capture_ddl;
pub use check::CheckOptions;
pub use feeds::guard_feeds;
pub use snapshot::Snapshot;
pub use table_errors::TableErrors;
