//! Format 1: a transaction is one object, and a row's columns are parallel lists.

use walfeed_core::options::wal2json::Style;
use walfeed_core::value::number::unsigned;
use walfeed_core::{Action, Buffer, Result, write_lsn};

use super::table::{Field, Row, Table};
use super::text::{string, write_content, write_time};
use super::value::Encoders;
use crate::format::Outcome;
use crate::pg::decoding::Message;
use crate::pg::row::Cell;

/// The depths of the members of a transaction, of a change, and of an object in a change.
const TRANSACTION: usize = 1;
const CHANGE: usize = 3;
const KEY: usize = 4;

/// Writes the punctuation, with or without `pretty-print`.
#[derive(Clone, Copy)]
struct Printer {
    pretty: bool,
}

impl Printer {
    #[inline]
    fn of(style: &Style) -> Self {
        Self { pretty: style.pretty }
    }

    #[inline]
    fn space(self, out: &mut Buffer, space: &[u8]) {
        if self.pretty {
            out.extend(space);
        }
    }

    #[inline]
    fn line(self, out: &mut Buffer, depth: usize) {
        self.space(out, &b"\n\t\t\t\t"[..=depth]);
    }

    /// Starts an object's first member, whose value the caller writes.
    #[inline]
    fn first<'a>(self, out: &'a mut Buffer, depth: usize, name: &str) -> &'a mut Buffer {
        self.line(out, depth);
        out.push(b'"');
        out.extend(name.as_bytes());
        out.extend(b"\":");
        self.space(out, b" ");
        out
    }

    #[inline]
    fn next<'a>(self, out: &'a mut Buffer, depth: usize, name: &str) -> &'a mut Buffer {
        out.push(b',');
        self.first(out, depth, name)
    }

    /// Ends an object whose members are at `depth`.
    #[inline]
    fn close(self, out: &mut Buffer, depth: usize) {
        self.line(out, depth - 1);
        out.push(b'}');
    }

    #[inline]
    fn separate(self, out: &mut Buffer, index: usize) {
        if index > 0 {
            out.push(b',');
            self.space(out, b" ");
        }
    }

    fn list(self, out: &mut Buffer, fields: &[&Field], item: fn(&Field) -> &[u8]) {
        out.push(b'[');
        for (index, field) in fields.iter().enumerate() {
            self.separate(out, index);
            out.extend(item(field));
        }
        out.push(b']');
    }
}

pub fn begin(out: &mut Buffer, commit: &Outcome, style: &Style) {
    let printer = Printer::of(style);
    out.push(b'{');
    let mut member = |is_wanted, name, write: &dyn Fn(&mut Buffer)| {
        if is_wanted {
            write(printer.first(out, TRANSACTION, name));
            out.push(b',');
        }
    };
    member(style.xids, "xid", &|out| unsigned(out, (commit.xid as u32).into()));
    member(style.lsn, "nextlsn", &|out| write_lsn(out, commit.end_lsn));
    member(style.timestamp, "timestamp", &|out| write_time(out, commit.recorded_time));
    member(style.origin, "origin", &|out| unsigned(out, commit.origin.into()));
    printer.first(out, TRANSACTION, "change").push(b'[');
    end_piece(out, style);
}

pub fn commit(out: &mut Buffer, style: &Style) {
    let printer = Printer::of(style);
    printer.space(out, b"\t");
    out.push(b']');
    printer.close(out, TRANSACTION);
}

/// Writes one element of a transaction's list, whose members `write` writes.
#[inline]
pub fn change(
    out: &mut Buffer,
    has_changes: &mut bool,
    style: &Style,
    write: impl FnOnce(&mut Buffer) -> Result<()>,
) -> Result<()> {
    let printer = Printer::of(style);
    printer.space(out, b"\t\t");
    out.extend(if std::mem::replace(has_changes, true) { b",{" } else { b"{" });
    write(out)?;
    printer.close(out, CHANGE);
    end_piece(out, style);
    Ok(())
}

/// In chunks, the end of a message stands for the line break.
#[inline]
fn end_piece(out: &mut Buffer, style: &Style) {
    if !style.chunks {
        Printer::of(style).space(out, b"\n");
    }
}

/// The members of a message.
pub fn message(out: &mut Buffer, message: &Message, style: &Style) {
    let printer = Printer::of(style);
    printer.first(out, CHANGE, "kind").extend(b"\"message\"");
    let transactional: &[u8] = if message.source.is_some() { b"true" } else { b"false" };
    printer.next(out, CHANGE, "transactional").extend(transactional);
    string(printer.next(out, CHANGE, "prefix"), message.prefix);
    write_content(printer.next(out, CHANGE, "content"), message.content);
}

/// A message outside any transaction: a whole object, even in chunks.
pub fn lone_message(out: &mut Buffer, lone: &Message, style: &Style) {
    let printer = Printer::of(style);
    out.push(b'{');
    printer.first(out, TRANSACTION, "change").push(b'[');
    printer.line(out, CHANGE - 1);
    out.push(b'{');
    message(out, lone, style);
    printer.close(out, CHANGE);
    printer.space(out, b"\n");
    commit(out, style);
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Columns,
    OldKeys,
}

impl Part {
    fn has(self, field: &Field) -> bool {
        self == Self::Columns || field.in_identity
    }

    /// A null in the old row is left out.
    #[inline]
    fn shows(self, field: &Field, cells: &[Cell]) -> bool {
        match self {
            Self::Columns => field.is_logged(cells),
            Self::OldKeys => matches!(cells[field.source], Cell::Value(_)),
        }
    }

    /// Everything that comes before the list of values.
    fn describe(self, out: &mut Buffer, fields: &[&Field], style: &Style) {
        let printer = Printer::of(style);
        let list = |out: &mut Buffer, is_wanted, depth, name, fields, item| {
            if is_wanted {
                printer.list(printer.next(out, depth, name), fields, item);
            }
        };
        match self {
            Self::Columns => {
                list(out, true, CHANGE, "columnnames", fields, |field| &field.name);
                list(out, style.types, CHANGE, "columntypes", fields, |field| &field.type_name);
                list(out, style.type_oids, CHANGE, "columntypeoids", fields, |f| &f.type_oid);
                let positions = style.column_positions;
                list(out, positions, CHANGE, "columnpositions", fields, |field| &field.position);
                let typed = if_typed(fields, style);
                list(out, style.not_null, CHANGE, "columnoptionals", typed, |f| &f.optional);
                list(out, style.defaults, CHANGE, "columndefaults", fields, |field| &field.default);
                printer.next(out, CHANGE, "columnvalues");
            }
            Self::OldKeys => {
                printer.next(out, CHANGE, "oldkeys").push(b'{');
                printer.list(printer.first(out, KEY, "keynames"), fields, |field| &field.name);
                list(out, style.types, KEY, "keytypes", fields, |field| &field.type_name);
                list(out, style.type_oids, KEY, "keytypeoids", fields, |field| &field.type_oid);
                printer.next(out, KEY, "keyvalues");
            }
        }
    }
}

/// Without `include-types`, two lists are still sent, but empty.
fn if_typed<'a>(fields: &'a [&'a Field], style: &Style) -> &'a [&'a Field] {
    if style.types { fields } else { &[] }
}

/// The fields of one part, and their description for a row that leaves none out.
struct Prepared {
    part: Part,
    indexes: Vec<usize>,
    description: Vec<u8>,
}

pub(super) struct Template {
    table: Table,
    style: Style,
    /// From `kind` to `table`, for an insert, an update and a delete.
    heads: [Vec<u8>; 3],
    columns: Prepared,
    old_keys: Prepared,
    primary_key: Vec<u8>,
}

impl Template {
    pub(super) fn new(table: Table, style: &Style) -> Self {
        let printer = Printer::of(style);
        let head = |kind: &str| {
            Buffer::collect(|out| {
                string(printer.first(out, CHANGE, "kind"), kind.as_bytes());
                if style.schemas {
                    printer.next(out, CHANGE, "schema").extend(&table.schema);
                }
                printer.next(out, CHANGE, "table").extend(&table.name);
            })
        };
        let prepare = |part: Part| {
            let fields: Vec<_> = table.fields.iter().filter(|field| part.has(field)).collect();
            let indexes = fields.iter().map(|field| field.index).collect();
            let description = Buffer::collect(|out| part.describe(out, &fields, style));
            Prepared { part, indexes, description }
        };
        Self {
            heads: ["insert", "update", "delete"].map(head),
            columns: prepare(Part::Columns),
            old_keys: prepare(Part::OldKeys),
            primary_key: Buffer::collect(|out| primary_key(out, &table, style)),
            style: *style,
            table,
        }
    }

    /// The members of a change.
    #[inline]
    pub fn row(&self, out: &mut Buffer, row: &Row, encoders: &mut Encoders) -> Result<()> {
        let [insert, update, delete] = &self.heads;
        out.extend(match row.action {
            Action::Insert | Action::Read => insert,
            Action::Update => update,
            Action::Delete | Action::Truncate => delete,
        });
        if let Some(new) = row.new {
            self.part(out, &self.columns, new, encoders)?;
        }
        out.extend(&self.primary_key);
        if let Some(old) = row.old {
            self.part(out, &self.old_keys, old, encoders)?;
            Printer::of(&self.style).close(out, KEY);
        }
        Ok(())
    }

    fn part(
        &self,
        out: &mut Buffer,
        prepared: &Prepared,
        cells: &[Cell],
        encoders: &mut Encoders,
    ) -> Result<()> {
        let Prepared { part, indexes, description } = prepared;
        let fields = indexes.iter().map(|&index| &self.table.fields[index]);
        let shown = fields.filter(|field| part.shows(field, cells));
        if shown.clone().count() == indexes.len() {
            out.extend(description);
        } else {
            part.describe(out, &shown.clone().collect::<Vec<_>>(), &self.style);
        }
        out.push(b'[');
        for (index, field) in shown.enumerate() {
            Printer::of(&self.style).separate(out, index);
            self.table.write_value(out, field, cells, encoders)?;
        }
        out.push(b']');
        Ok(())
    }
}

/// Whatever the replica identity is. A table without a primary key has no member `pk`.
fn primary_key(out: &mut Buffer, table: &Table, style: &Style) {
    let printer = Printer::of(style);
    let key: Vec<_> = table.fields.iter().filter(|field| field.in_primary_key).collect();
    if style.primary_key && !key.is_empty() {
        printer.next(out, CHANGE, "pk").push(b'{');
        printer.list(printer.first(out, KEY, "pknames"), &key, |field| &field.name);
        let typed = if_typed(&key, style);
        printer.list(printer.next(out, KEY, "pktypes"), typed, |field| &field.type_name);
        printer.close(out, KEY);
    }
}
