//! The plugin's events, as sinks get them.
//!
//! An [`Event`] borrows its JSON, and knows its [`Op`]. A sink that only copies the JSON pays for
//! nothing more. One that needs fields matches on [`Event::body`], and parses those that it wants.

mod body;
mod buffer;
mod members;
mod raw;
mod row;
mod table;
mod types;

pub use body::{Begin, Body, Commit, Message, Payload, RowEvent};
pub use buffer::EventBuffer;
pub use members::{Members, unquote, write_object};
pub use raw::Event;
pub(crate) use raw::take_number;
pub use row::{Fields, Text, TextRow};
pub use table::{Column, Ddl, DdlTable, Partition, Relation, Resync, TableName, Truncate};
pub use types::{TypeDefinition, TypeKind};

pub use crate::op::Op;
