//! Turns a table's existing rows into `read` events, for a snapshot and for a chunk.

use walfeed_core::options::Options;
use walfeed_core::{Action, Buffer, Lsn, Result};

use crate::format::native::{Native, Template};
use crate::format::{Change, Format, Tag};
use crate::pg::charset::Charset;
use crate::pg::row::Row;
use crate::plan::Plan;
use crate::value::Values;

/// How much of the buffer is kept from one event to the next.
const KEEP_BYTES: usize = 4 << 20;

pub struct RowWriter {
    pub format: Native,
    /// Of the table that is being read.
    pub template: Template,
    pub values: Values,
    pub out: Buffer,
}

impl RowWriter {
    pub fn new(format: Native, options: &Options, charset: Charset) -> Self {
        let values = Values::new(charset, options.values);
        Self { format, template: Template::default(), values, out: Buffer::default() }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.out.reset(KEEP_BYTES);
    }

    /// Returns false if a filter holds the row back.
    #[inline]
    pub fn row(&mut self, plan: &Plan, row: Row) -> Result<bool> {
        let (action, values) = (Action::Read, &mut self.values);
        let passes = plan.filters.all.is_empty()
            || plan.judge(action, [None, Some(row)], row, values)?.is_some();
        if passes {
            let new = Some(row.cells());
            let change = Change { plan, action, lsn: Lsn(0), old: None, new, only: None };
            self.format.row(&mut self.out, &Tag::default(), &change, &self.template, values)?;
        }
        Ok(passes)
    }
}
