//! Everything that can be decided once for each table, so that a row only consults it.

mod build;
mod cache;
mod lineage;
mod names;
mod publications;
mod truncate;

use std::cell::OnceCell;

pub use build::Planner;
pub use cache::PlanCache;

use crate::error::Error;
use crate::filter::{Filters, Mask};
use crate::json::Snippet;
use crate::options::{Actions, TableName};
use crate::pg::Oid;
use crate::pg::relation::Attribute;
use crate::pg::tuple::Layout;
use crate::value::Encoder;

/// How to send the changes of a selected table.
pub struct Plan {
    /// The table that they are reported under: itself or an ancestor.
    pub reported: Reported,
    pub actions: Actions,
    pub layout: Layout,
    pub filters: Filters,
    /// The selected columns, in the reported table's order.
    pub columns: Vec<Column>,
    pub key: Key,
    /// Whether the log holds the whole old row.
    pub has_old_row: bool,
    /// The table's shape in the reader's format, once that has been needed.
    pub description: OnceCell<Description>,
}

pub struct Description {
    pub bytes: Box<[u8]>,
    pub digest: [u8; 32],
}

pub struct Reported {
    pub oid: Oid,
    pub name: TableName,
    /// `"schema":"...","table":"..."`
    pub fields: Snippet,
    pub is_partitioned: bool,
}

pub struct Column {
    /// `,"name":`
    pub label: Snippet,
    /// Its place among a row's cells.
    pub source: usize,
    pub encoder: Encoder,
    pub mask: Option<Mask>,
    pub in_key: bool,
    pub name: String,
    /// As the reported table defines it.
    pub attribute: Attribute,
}

pub enum Key {
    /// Places in `Plan::columns`.
    Columns(Vec<usize>),
    /// There is none that finds exactly one row of the reported table.
    Unknown,
    /// The selection hides a part of it. An update or a delete gets this error.
    Hidden(Error),
}
