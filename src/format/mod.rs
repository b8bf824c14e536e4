//! Events to bytes.

pub mod native;
pub mod wal2json;
