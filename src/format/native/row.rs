//! Inserts, updates and deletes.

use std::rc::Rc;

use walfeed_core::json::{self, Buffer, Snippet, close_object, list};
use walfeed_core::options::MaskMethod;
use walfeed_core::plan::columns::Column;
use walfeed_core::{Action, Error, Interner, Result, SqlState};

use super::Native;
use super::names::name_fields;
use super::object::Object;
use crate::format::{Change, Tag};
use crate::pg::charset::Charset;
use crate::pg::row::Cell;
use crate::pg::unwind;
use crate::plan::Plan;
use crate::value::Values;

/// A column's index in a row, and `,"name":`.
type ColumnLabel = (u16, Snippet);

pub(super) type SharedLabels = Interner<Vec<(usize, String)>, [ColumnLabel]>;

/// The constant parts of a table's rows, ready to copy.
pub(super) struct Labels {
    table: Snippet<64>,
    columns: Rc<[ColumnLabel]>,
    has_masks: bool,
}

impl Labels {
    pub fn new(plan: &Plan, charset: &Charset, shared: &mut SharedLabels) -> Self {
        let mut out = Buffer::default();
        name_fields(&mut out, &plan.reported, charset);
        let table = Snippet::new(out.bytes());
        let label = |column: &Column| {
            out.truncate(0);
            out.push(b',');
            json::string(&mut out, &column.name, charset.escapes());
            out.push(b':');
            (column.source as u16, Snippet::new(out.bytes()))
        };
        let has_masks = plan.columns.iter().any(|column| column.mask.is_some());
        let key = plan.columns.iter().map(|column| (column.source, column.name.to_string()));
        let columns = shared.intern(key.collect(), plan.columns.iter().map(label).collect());
        Self { table, columns, has_masks }
    }
}

impl Native {
    #[inline(always)]
    pub(super) fn write_row(
        &self,
        out: &mut Buffer,
        tag: &Tag,
        row: &Change,
        labels: &Labels,
        values: &mut Values,
    ) -> Result<()> {
        let (mut event, old, new) = match row.action {
            Action::Insert => (Object::event(out, "insert"), None, row.new),
            Action::Read => (Object::event(out, "read"), None, row.new),
            Action::Update => (Object::event(out, "update"), row.old, row.new),
            Action::Delete | Action::Truncate => (Object::event(out, "delete"), row.old, None),
        };
        event.tag(tag).0.push(b',');
        event.0.snippet(&labels.table);
        if self.debezium_details {
            event.number("lsn", row.lsn.0);
        }
        if !row.is_new() || self.key_on_inserts {
            key(event.field("key"), row, labels, values)?;
        }
        let old = old.filter(|_| row.plan.has_old_row);
        let mut is_whole = true;
        if let Some(old) = old {
            is_whole &= self.object(event.field("old"), row, labels, old, values)?;
        }
        if let Some(new) = new {
            is_whole &= self.object(event.field("new"), row, labels, new, values)?;
        }
        if !is_whole {
            self.name_omissions(&mut event, row, [old, new]);
        }
        event.end();
        Ok(())
    }

    /// Returns false if it left a value out.
    fn object(
        &self,
        out: &mut Buffer,
        row: &Change,
        labels: &Labels,
        cells: &[Cell],
        values: &mut Values,
    ) -> Result<bool> {
        let start = out.len();
        let mut is_whole = true;
        if labels.has_masks || row.only.is_some() || self.max_value_bytes.is_some() {
            for (index, column) in
                row.plan.columns.iter().enumerate().filter(|(at, _)| row.sends(*at))
            {
                let cell = &cells[column.source];
                if is_unchanged(column, cell) || self.is_oversize(column, cell) {
                    is_whole = false;
                    continue;
                }
                out.snippet(&labels.columns[index].1);
                row.plan.write_cell(out, column, cell, values)?;
            }
        } else {
            // Most rows take this loop, which tests no option.
            for (source, label) in labels.columns.iter() {
                match &cells[usize::from(*source)] {
                    Cell::Value(value) => {
                        out.snippet(label);
                        if values.write(out, value).is_err() {
                            return Err(row.plan.invalid_value(usize::from(*source), values));
                        }
                    }
                    Cell::Null => {
                        out.snippet(label);
                        out.extend(b"null");
                    }
                    Cell::Unchanged => is_whole = false,
                }
            }
        }
        close_object(out, start);
        Ok(is_whole)
    }

    /// A masked value is short, whatever it stands for.
    #[inline(always)]
    pub(super) fn is_oversize(&self, column: &Column, cell: &Cell) -> bool {
        let (Some(limit), Cell::Value(value)) = (self.max_value_bytes, cell) else { return false };
        !column.in_key
            && column.mask.is_none()
            && value.variable_len().is_some_and(|len| len > limit)
    }

    #[cold]
    fn name_omissions(&self, event: &mut Object, row: &Change, sent: [Option<&[Cell]>; 2]) {
        let mut name = |field, is_omitted: &dyn Fn(&Column, &Cell) -> bool| {
            let omitted = |column: &&Column| {
                sent.iter().flatten().any(|cells| is_omitted(column, &cells[column.source]))
            };
            let mut columns = row.columns().filter(omitted).peekable();
            if columns.peek().is_some() {
                list(event.field(field), columns, |out, column| {
                    json::string(out, &column.name, self.charset.escapes())
                });
            }
        };
        name("unchanged", &is_unchanged);
        name("oversize", &|column, cell| self.is_oversize(column, cell));
        if self.load_details {
            self.reference(event, row);
        }
    }
}

impl Change<'_> {
    #[inline(always)]
    fn is_new(&self) -> bool {
        matches!(self.action, Action::Insert | Action::Read)
    }

    #[inline(always)]
    fn sends(&self, index: usize) -> bool {
        self.only.is_none_or(|only| only[index])
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &Column> {
        let columns = self.plan.columns.iter().enumerate();
        columns.filter_map(|(index, column)| self.sends(index).then_some(column))
    }
}

#[inline(always)]
pub(super) fn is_unchanged(column: &Column, cell: &Cell) -> bool {
    matches!(cell, Cell::Unchanged) && column.mask != Some(MaskMethod::Null)
}

/// Says which row it is that has a value which cannot be written. The row has passed the filters,
/// and its key goes through the masks, so this shows nothing that the event would not have.
#[cold]
pub(super) fn identify(error: Error, row: &Change, labels: &Labels, values: &mut Values) -> Error {
    let is_too_large = match error.report().state {
        SqlState::PROGRAM_LIMIT_EXCEEDED => true,
        SqlState::CHARACTER_NOT_IN_REPERTOIRE => false,
        _ => return error,
    };
    let mut detail = format!("The row is of table {}.", row.plan.reported.name);
    let mut text = Buffer::default();
    if row.plan.key.is_some() && unwind::catch(|| key(&mut text, row, labels, values)).is_ok() {
        detail += &format!(" Its key is {}.", String::from_utf8_lossy(text.bytes()));
    }
    let lengths = row.columns().filter(|column| column.mask.is_none()).flat_map(|column| {
        [row.old, row.new].into_iter().flatten().filter_map(|cells| match cells[column.source] {
            Cell::Value(value) => Some((value.variable_len()?, &column.name)),
            Cell::Null | Cell::Unchanged => None,
        })
    });
    if let Some((len, column)) = lengths.max().filter(|_| is_too_large) {
        detail += &format!(" Its largest value, in column \"{column}\", has {len} bytes.");
    }
    error.detail(detail)
}

/// The row's identity before the change; for an insert, after it.
#[inline]
fn key(out: &mut Buffer, row: &Change, labels: &Labels, values: &mut Values) -> Result<()> {
    let cells = if row.is_new() { row.new } else { row.old.or(row.new) };
    let (Some(indexes), Some(cells)) = (&row.plan.key, cells) else {
        out.extend(b"null");
        return Ok(());
    };
    let start = out.len();
    for &index in indexes {
        let column = &row.plan.columns[index];
        let cell @ Cell::Value(_) = &cells[column.source] else {
            // `heap_update` of early 14 releases does not log an unchanged key that is TOASTed.
            out.truncate(start);
            out.extend(b"null");
            return Ok(());
        };
        out.snippet(&labels.columns[index].1);
        row.plan.write_cell(out, column, cell, values)?;
    }
    close_object(out, start);
    Ok(())
}
