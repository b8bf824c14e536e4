//! The option `on-table-error=resync`: which tables each transaction goes on without.

use rustc_hash::FxHashMap;
use walfeed_core::{Error, NamedTable, Result, Scope, TableName};

use crate::pg::decoding::{Source, Step};
use crate::pg::report::Warnings;

#[derive(Default)]
pub(super) struct TableErrors {
    resyncs: bool,
    /// By top-level xid, the reported tables that have had their `resync`, and the subtransaction
    /// that it went with.
    left_out: FxHashMap<u32, FxHashMap<TableName, Option<u32>>>,
    warnings: Warnings,
}

impl TableErrors {
    pub fn new(resyncs: bool) -> Self {
        Self { resyncs, ..Self::default() }
    }

    #[inline]
    pub fn step(&mut self, xid: u32, step: Step) {
        match step {
            _ if self.left_out.is_empty() => {}
            Step::StreamStart | Step::StreamStop => {}
            // The reader drops that `resync`, and all that was left out after it is rolled back too.
            Step::StreamAbort(subxid @ Some(_)) => {
                self.left_out.entry(xid).or_default().retain(|_, source| *source != subxid);
            }
            _ => _ = self.left_out.remove(&xid),
        }
    }

    #[inline]
    pub fn leaves_out(&self, xid: u32, table: &TableName) -> bool {
        !self.left_out.is_empty()
            && self.left_out.get(&xid).is_some_and(|own| own.contains_key(table))
    }

    /// The table to go on without, if the reader has asked for that. Otherwise the error comes back.
    pub fn table_of(&mut self, error: Error) -> Result<NamedTable> {
        match &error.report().scope {
            Scope::Reader => Err(error),
            Scope::Table(table) if self.resyncs => {
                self.warnings.warn(&error);
                Ok(table.clone())
            }
            _ => Err(error.further_hint(
                "With on-table-error=resync the reader goes on without the table, which must then be loaded again.",
            )),
        }
    }

    /// For when the table's `resync` has been sent.
    pub fn leave_out(&mut self, xid: u32, source: Source, table: TableName) {
        self.left_out.entry(xid).or_default().insert(table, source.xid.map(u32::from));
    }
}
