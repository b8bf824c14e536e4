//! The parts of walfeed that need no PostgreSQL server. This interface is internal, and may change
//! in any release.

mod action;
mod catalog;
pub mod ddl_record;
pub mod early_drop;
mod error;
mod interner;
pub mod json;
mod lsn;
pub mod options;
pub mod parse;
pub mod partial;
pub mod plan;
pub mod token;
pub mod value;

pub use action::*;
pub use catalog::*;
pub use error::*;
pub use interner::Interner;
pub use json::Buffer;
pub use lsn::*;
