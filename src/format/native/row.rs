//! Inserts, updates and deletes.

use super::table::list;
use super::{Event, Tag};
use crate::error::{Error, Result, SqlState};
use crate::filter::Mask;
use crate::json::{self, Buffer};
use crate::options::Options;
use crate::pg::charset::InvalidText;
use crate::pg::datum::Cell;
use crate::pg::decoding::Action;
use crate::pg::guard;
use crate::plan::{Column, Plan};
use crate::value::{Values, close_object};

/// A change that passed the filters, as what it is reported.
pub struct Row<'a> {
    pub plan: &'a Plan,
    pub action: Action,
    /// The whole old row, or its key with nulls for the rest.
    pub old: Option<&'a [Cell<'a>]>,
    pub new: Option<&'a [Cell<'a>]>,
    /// For each column, whether to send it. `None` sends all.
    pub only: Option<&'a [bool]>,
}

pub struct RowWriter {
    key_on_inserts: bool,
    max_value_bytes: Option<usize>,
}

impl RowWriter {
    pub fn new(options: &Options) -> Self {
        Self { key_on_inserts: options.include.key, max_value_bytes: options.max_value_bytes }
    }

    #[inline]
    pub fn write(&self, out: &mut Buffer, tag: &Tag, row: &Row, values: &mut Values) -> Result<()> {
        guard::catch(|| self.event(out, tag, row, values))
            .map_err(|error| identify(error, row, values))
    }

    #[inline(always)]
    fn event(&self, out: &mut Buffer, tag: &Tag, row: &Row, values: &mut Values) -> Result<()> {
        let (mut event, old, new) = match row.action {
            Action::Insert => (Event::new(out, "insert"), None, row.new),
            Action::Read => (Event::new(out, "read"), None, row.new),
            Action::Update => (Event::new(out, "update"), row.old, row.new),
            Action::Delete | Action::Truncate => (Event::new(out, "delete"), row.old, None),
        };
        event.tag(tag).0.push(b',');
        event.0.snippet(&row.plan.reported.fields);
        if !row.is_new() || self.key_on_inserts {
            key(event.field("key"), row, values)?;
        }
        let old = old.filter(|_| row.plan.has_old_row);
        let mut is_whole = true;
        if let Some(old) = old {
            is_whole &= self.object(event.field("old"), row, old, values)?;
        }
        if let Some(new) = new {
            is_whole &= self.object(event.field("new"), row, new, values)?;
        }
        if !is_whole {
            self.name_omissions(&mut event, row, [old, new], values);
        }
        event.end();
        Ok(())
    }

    /// Returns false if it left a value out.
    fn object(
        &self,
        out: &mut Buffer,
        row: &Row,
        cells: &[Cell],
        values: &mut Values,
    ) -> Result<bool> {
        let start = out.len();
        let mut is_whole = true;
        let sends_all = row.only.is_none() && self.max_value_bytes.is_none();
        for (place, column) in row.plan.columns.iter().enumerate() {
            let cell = &cells[column.source];
            if !(sends_all && matches!(cell, Cell::Value(_))) {
                if !row.sends(place) {
                    continue;
                }
                if is_unchanged(column, cell) || self.is_oversize(column, cell) {
                    is_whole = false;
                    continue;
                }
            }
            member(out, row.plan, column, cell, values)?;
        }
        close_object(out, start);
        Ok(is_whole)
    }

    /// A masked value is short, whatever it stands for.
    #[inline(always)]
    fn is_oversize(&self, column: &Column, cell: &Cell) -> bool {
        let (Some(limit), Cell::Value(value)) = (self.max_value_bytes, cell) else { return false };
        !column.in_key
            && column.mask.is_none()
            && value.variable_len().is_some_and(|len| len > limit)
    }

    #[cold]
    fn name_omissions(
        &self,
        event: &mut Event,
        row: &Row,
        sent: [Option<&[Cell]>; 2],
        values: &Values,
    ) {
        let mut name = |field, is_omitted: &dyn Fn(&Column, &Cell) -> bool| {
            let omitted = |column: &&Column| {
                sent.iter().flatten().any(|cells| is_omitted(column, &cells[column.source]))
            };
            let mut columns = row.columns().filter(omitted).peekable();
            if columns.peek().is_some() {
                list(event.field(field), columns, |out, column| {
                    json::string(out, &column.name, values.charset.escapes())
                });
            }
        };
        name("unchanged", &is_unchanged);
        name("oversize", &|column, cell| self.is_oversize(column, cell));
    }
}

impl Row<'_> {
    #[inline(always)]
    fn is_new(&self) -> bool {
        matches!(self.action, Action::Insert | Action::Read)
    }

    #[inline(always)]
    fn sends(&self, place: usize) -> bool {
        self.only.is_none_or(|only| only[place])
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        let columns = self.plan.columns.iter().enumerate();
        columns.filter_map(|(place, column)| self.sends(place).then_some(column))
    }
}

#[inline(always)]
fn is_unchanged(column: &Column, cell: &Cell) -> bool {
    matches!(cell, Cell::OnDisk(_)) && !matches!(column.mask, Some(Mask::Null))
}

/// Says which row it is that has a value which cannot be written. The row has passed the filters,
/// and its key goes through the masks, so this shows nothing that the event would not have.
#[cold]
fn identify(error: Error, row: &Row, values: &mut Values) -> Error {
    let is_too_large = match error.report().state {
        SqlState::PROGRAM_LIMIT_EXCEEDED => true,
        SqlState::CHARACTER_NOT_IN_REPERTOIRE => false,
        _ => return error,
    };
    let mut detail = format!("The row is of table {}.", row.plan.reported.name);
    let mut text = Buffer::default();
    if row.plan.key.is_some() && guard::catch(|| key(&mut text, row, values)).is_ok() {
        detail += &format!(" Its key is {}.", String::from_utf8_lossy(text.bytes()));
    }
    let lengths = row.columns().filter(|column| column.mask.is_none()).flat_map(|column| {
        [row.old, row.new].into_iter().flatten().filter_map(|cells| match cells[column.source] {
            Cell::Value(value) => Some((value.variable_len()?, &column.name)),
            Cell::Null | Cell::OnDisk(_) => None,
        })
    });
    if let Some((len, column)) = lengths.max().filter(|_| is_too_large) {
        detail += &format!(" Its largest value, in column \"{column}\", has {len} bytes.");
    }
    error.detail(detail)
}

/// The row's identity before the change; for an insert, after it.
#[inline]
fn key(out: &mut Buffer, row: &Row, values: &mut Values) -> Result<()> {
    let cells = if row.is_new() { row.new } else { row.old.or(row.new) };
    match (&row.plan.key, cells) {
        (Some(places), Some(cells)) => {
            let start = out.len();
            for column in places.iter().map(|&place| &row.plan.columns[place]) {
                let cell @ Cell::Value(_) = &cells[column.source] else {
                    // Servers before 14.2 do not log a key that is stored out of line.
                    out.truncate(start);
                    out.extend(b"null");
                    return Ok(());
                };
                member(out, row.plan, column, cell, values)?;
            }
            close_object(out, start);
        }
        _ => out.extend(b"null"),
    }
    Ok(())
}

#[inline(always)]
fn member(
    out: &mut Buffer,
    plan: &Plan,
    column: &Column,
    cell: &Cell,
    values: &mut Values,
) -> Result<()> {
    out.snippet(&column.label);
    cell_value(out, plan, column, cell, values)
}

#[inline(always)]
pub(super) fn cell_value(
    out: &mut Buffer,
    plan: &Plan,
    column: &Column,
    cell: &Cell,
    values: &mut Values,
) -> Result<()> {
    let written = match (cell, &column.mask) {
        (Cell::Value(value), None) => values.write(out, &column.encoder, value),
        (Cell::Value(value), Some(mask)) => mask.write(out, values, &column.encoder, *value),
        (Cell::Null | Cell::OnDisk(_), _) => {
            out.extend(b"null");
            Ok(())
        }
    };
    written.map_err(|InvalidText| plan.invalid_value(column, &values.charset))
}

/// Notes for each column whether the reader would see it change.
pub fn find_changes(
    changed: &mut Vec<bool>,
    plan: &Plan,
    old: &[Cell],
    new: &[Cell],
    values: &mut Values,
) -> Result<()> {
    changed.clear();
    for column in &plan.columns {
        let (before, after) = (old[column.source], new[column.source]);
        let differs = match (before, after) {
            (Cell::Null, Cell::Null) | (_, Cell::OnDisk(_)) => false,
            (Cell::Value(before), Cell::Value(after)) => before.bytes() != after.bytes(),
            _ => true,
        };
        // That a value changed behind its mask is hidden too.
        let mut masked = |cell| {
            let mut out = Buffer::default();
            cell_value(&mut out, plan, column, &cell, values).map(|()| out)
        };
        changed.push(
            differs && (column.mask.is_none() || masked(before)?.bytes() != masked(after)?.bytes()),
        );
    }
    Ok(())
}
