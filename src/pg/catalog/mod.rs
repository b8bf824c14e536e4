//! Reading the catalogs. While decoding, they appear as they were at the change.
//!
//! Everything here needs a transaction, and locks nothing but catalogs. What it returns is a
//! copy, which holds none of the server's resources.

pub mod defaults;
pub mod definitions;
pub mod feeds;
pub mod grants;
mod names;
mod partitions;
pub mod publication;
pub mod relation;
mod scan;
mod tables;
pub mod types;

pub use names::{
    event_trigger_is_on, in_transaction, is_table, origin_name, origin_name_anywhere, qualified,
    relation_by_name,
};
pub use scan::{Catalogs, Commits, Fingerprint, is_readable};
pub use tables::{KeyIndex, TableEntry, partition_key, unique_key};
