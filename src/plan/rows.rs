//! Applying a plan's filters and masks to a row.

use walfeed_core::options::MaskMethod;
use walfeed_core::partial::{Bound, Partial};
use walfeed_core::plan::columns::Column;
use walfeed_core::plan::mask;
use walfeed_core::{Action, Buffer, Error, Result};

use super::Plan;
use crate::pg::charset::InvalidText;
use crate::pg::row::{Cell, Key, Row, Value};
use crate::pg::unwind;
use crate::value::{Values, Written};

impl Plan {
    /// The action to report for a change with this old and new row, or `None` to send nothing.
    /// `no_row` stands in for one that the log lacks.
    #[inline(never)]
    pub fn judge<'a>(
        &self,
        action: Action,
        rows: [Option<Row<'a>>; 2],
        no_row: Row<'a>,
        values: &mut Values,
    ) -> Result<Option<Action>> {
        self.filters.judge(action, rows, |row, filter| {
            unwind::catch(|| Ok(row.unwrap_or(no_row).satisfies(filter, &mut values.labels)))
        })
    }

    /// The key of a row of its table, unmasked. `None` if it has none, or the row lacks a part.
    pub fn key_of(&self, cells: &[Cell]) -> Option<Key> {
        let columns = self.key.as_ref()?.iter().map(|&index| self.columns[index].source);
        Key::of(&self.table, cells, columns)
    }

    /// For the loss of the partition with these bounds. `None` if a reader could not find its rows by
    /// them, or would learn what a mask or a filter hides.
    pub(super) fn without(&self, bounds: &[Bound]) -> Option<Partial> {
        let is_filtered = |source| {
            let mut inputs = self.filters.all.iter().flat_map(|filter| &filter.inputs);
            inputs.any(|input| input.index() == source)
        };
        let may_show = bounds.iter().all(|bound| {
            let column = self.columns.iter().find(|column| *column.name == *bound.column());
            column.is_some_and(|column| column.mask.is_none() && !is_filtered(column.source))
        });
        may_show.then(|| Partial { removed: vec![bounds.into()], ..Partial::default() })
    }

    /// Writes a cell of `column` as JSON, through its mask.
    #[inline(always)]
    pub fn write_cell(
        &self,
        out: &mut Buffer,
        column: &Column,
        cell: &Cell,
        values: &mut Values,
    ) -> Result<()> {
        let written = match (cell, column.mask) {
            (Cell::Value(value), None) => values.write(out, value),
            (Cell::Value(value), Some(method @ (MaskMethod::Hash | MaskMethod::Last4))) => {
                self.write_masked(out, method, value, values)
            }
            _ => {
                out.extend(b"null");
                Ok(())
            }
        };
        written.map_err(|InvalidText| self.invalid_value(column.source, values))
    }

    #[inline(never)]
    fn write_masked(
        &self,
        out: &mut Buffer,
        method: MaskMethod,
        value: &Value,
        values: &mut Values,
    ) -> Written {
        values.with_literal(value, |literal, charset| {
            let text = charset.decode(literal)?;
            match method {
                MaskMethod::Last4 => {
                    walfeed_core::json::string(out, &mask::last_four(&text), charset.escapes())
                }
                _ => mask::hash(out, &text, self.mask_key.as_ref().expect("a hash has its key")),
            }
            Ok(())
        })
    }

    /// The error for invalid text in the cell at this index of a row.
    #[cold]
    pub fn invalid_value(&self, source: usize, values: &Values) -> Error {
        let column = self.columns.iter().find(|column| column.source == source);
        let (column, table) = (column.map_or("", |column| &column.name), &self.reported.name);
        values.charset.invalid(format_args!("a value in column \"{column}\" of table {table}"))
    }

    /// Sets for each column whether the reader would see it change.
    pub fn find_changes(
        &self,
        changed: &mut Vec<bool>,
        [old, new]: [&[Cell]; 2],
        values: &mut Values,
    ) -> Result<()> {
        changed.clear();
        for column in &self.columns {
            let (before, after) = (&old[column.source], &new[column.source]);
            let differs = match (before, after) {
                (Cell::Null, Cell::Null) | (_, Cell::Unchanged) => false,
                (Cell::Value(before), Cell::Value(after)) => !before.has_bytes_of(after),
                _ => true,
            };
            // That a value changed behind its mask is hidden too.
            let mut masked = |cell| {
                let mut out = Buffer::default();
                self.write_cell(&mut out, column, cell, values).map(|()| out)
            };
            changed.push(
                differs
                    && (column.mask.is_none() || masked(before)?.bytes() != masked(after)?.bytes()),
            );
        }
        Ok(())
    }
}
