//! Events to bytes.

pub mod native;
