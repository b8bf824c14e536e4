//! Everything that can be decided once for each table, so that a row only consults it. This folder
//! reads the catalogs and keeps the results; the rules are in `walfeed_core::plan`.

mod build;
mod cache;
mod ddl;
pub mod feed;
mod files;
mod mask_key;
mod name_watch;
mod names;
mod planner;
mod rows;
mod strict;
mod truncate;

use std::rc::Rc;

pub use build::filter_as_query;
pub use cache::PlanCache;
pub use ddl::{DdlEffect, DdlTable, PartitionChange, Resync};
pub use files::FileJudge;
pub use mask_key::KeyFile;
pub use names::check_feed;
pub use planner::Planner;
use walfeed_core::plan::columns::Column;
use walfeed_core::plan::filters::Filters;
use walfeed_core::plan::mask::MaskKey;
use walfeed_core::{Actions, Error, NamedTable};

use crate::pg::is_built_in;
use crate::pg::row::Table;

/// What to send of a selected table's changes, in any format.
pub struct Plan {
    /// The table that they are reported under: itself or an ancestor.
    pub reported: NamedTable,
    pub actions: Actions,
    pub table: Rc<Table>,
    /// In the order of the table's predicates.
    pub filters: Filters,
    /// The selected columns, in the reported table's order.
    pub columns: Vec<Column>,
    /// Indexes in `columns`. `None` if no key finds exactly one row of the reported table.
    pub key: Option<Vec<usize>>,
    /// Whether the log holds the whole old row.
    pub has_old_row: bool,
    /// Whether the selection names columns, masks or filters for it.
    pub is_restricted: bool,
    /// Present if a column is masked by `hash`.
    pub mask_key: Option<Rc<MaskKey>>,
    /// The ways in which it may show what its reader meant to hide.
    pub warnings: Vec<Error>,
}

impl Plan {
    /// Whether a column may be of an enum, or hold one.
    fn may_have_enum(&self) -> bool {
        self.columns.iter().any(|column| !is_built_in(column.attribute.type_oid))
    }
}
