//! Everything that can be decided once for each table, so that a row only consults it.

mod build;
mod cache;
mod ddl;
pub mod feed;
mod names;
mod placement;
mod planner;
mod publications;
mod truncate;

use std::cell::OnceCell;

pub use cache::PlanCache;
pub use ddl::{DdlEffect, DdlTable};
pub use names::check_feed;
use placement::Member;
pub use planner::Planner;
pub use publications::Listings;

use crate::error::Error;
use crate::filter::{Filters, Mask};
use crate::json::{self, Buffer, Snippet};
use crate::options::{Actions, TableName};
use crate::pg::Oid;
use crate::pg::charset::Charset;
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
    /// Places in `columns`. `None` if no key finds exactly one row of the reported table.
    pub key: Option<Vec<usize>>,
    /// Whether the log holds the whole old row.
    pub has_old_row: bool,
    /// Whether the selection names columns, masks or filters for it.
    pub is_restricted: bool,
    /// The table's shape in the reader's format, once that has been needed.
    pub description: OnceCell<Description>,
}

impl Plan {
    #[cold]
    pub fn invalid_value(&self, column: &Column, charset: &Charset) -> Error {
        let (column, table) = (&column.name, &self.reported.name);
        charset.invalid(format_args!("a value in column \"{column}\" of table {table}"))
    }
}

pub struct Description {
    pub bytes: Box<[u8]>,
    pub digest: [u8; 32],
}

#[derive(Clone)]
pub struct Reported {
    pub oid: Oid,
    pub name: TableName,
    /// `"schema":"...","table":"..."`
    pub fields: Snippet<64>,
    pub is_partitioned: bool,
}

impl Reported {
    fn new(table: &Member, charset: &Charset) -> Self {
        let mut fields = Buffer::default();
        for (field, name) in
            [("\"schema\":", &table.name.schema), (",\"table\":", &table.name.table)]
        {
            fields.extend(field.as_bytes());
            json::string(&mut fields, name, charset.escapes());
        }
        let fields = Snippet::new(fields.bytes());
        Self {
            oid: table.oid,
            name: table.name.clone(),
            fields,
            is_partitioned: table.is_partitioned,
        }
    }
}

pub struct Column {
    /// `,"name":`
    pub label: Snippet,
    /// Its place among a row's cells.
    pub source: usize,
    pub encoder: Encoder,
    pub mask: Option<Mask>,
    pub in_key: bool,
    /// No row needs these two, so they are kept out of the way.
    pub name: Box<str>,
    /// As the reported table defines it.
    pub attribute: Box<Attribute>,
}
