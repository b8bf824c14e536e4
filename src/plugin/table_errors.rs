//! The option `on-table-error=resync`: which tables each transaction goes on without.

use rustc_hash::FxHashMap;
use walfeed_core::{Error, Result, Scope, TableName};

use super::framing::Framer;
use crate::format::{Format, Reason};
use crate::pg::decoding::{Context, Source, Step};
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
}

impl<F: Format> Framer<F> {
    /// Whether the current transaction goes on without this table.
    #[inline]
    pub fn leaves_out(&self, table: &TableName) -> bool {
        let left_out = &self.table_errors.left_out;
        !left_out.is_empty() && left_out.get(&self.xid()).is_some_and(|own| own.contains_key(table))
    }

    /// Goes on without the error's table, if the reader has asked for that. Otherwise returns the error.
    #[cold]
    pub fn leave_out(&mut self, context: &Context, source: Source, error: Error) -> Result<()> {
        let table = match &error.report().scope {
            Scope::Reader => return Err(error),
            Scope::Table(table) if self.table_errors.resyncs => table,
            _ => return Err(error.further_hint(
                "With on-table-error=resync the reader goes on without the table, which must then be loaded again.",
            )),
        };
        if !self.leaves_out(&table.name) {
            self.table_errors.warnings.warn(&error);
            let reason = Reason::Error(error.report().state);
            self.send_resync(context, source, table, reason)?;
            let xid = self.xid();
            let own = self.table_errors.left_out.entry(xid).or_default();
            own.insert(table.name.clone(), source.xid.map(u32::from));
        }
        Ok(())
    }
}
