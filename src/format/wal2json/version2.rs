//! Format 2: each row is one object, and each of its columns is one too.

use walfeed_core::options::wal2json::Style;
use walfeed_core::value::number::unsigned;
use walfeed_core::{Action, Buffer, Lsn, Result, write_lsn};

use super::table::{Field, Row, Table};
use super::text::{quoted, string, write_content, write_time};
use super::value::Encoders;
use crate::format::Outcome;
use crate::pg::decoding::Message;
use crate::pg::row::Cell;

/// The members that every record of a transaction repeats.
#[derive(Default)]
pub struct Stamp {
    members: Buffer,
    has_lsn: bool,
}

impl Stamp {
    /// `None` is for a message outside any transaction.
    pub fn set(&mut self, transaction: Option<&Outcome>, style: &Style) {
        self.has_lsn = style.lsn;
        let out = &mut self.members;
        out.truncate(0);
        let mut member = |is_wanted, name: &[u8], write: fn(&mut Buffer, &Outcome)| {
            if is_wanted {
                out.extend(name);
                match transaction {
                    Some(transaction) => write(out, transaction),
                    None => out.extend(b"null"),
                }
            }
        };
        member(style.xids, b",\"xid\":", |out, of| unsigned(out, (of.xid as u32).into()));
        member(style.timestamp, b",\"timestamp\":", |out, of| write_time(out, of.recorded_time));
        member(style.origin, b",\"origin\":", |out, of| unsigned(out, of.origin.into()));
    }

    #[inline]
    fn open(&self, out: &mut Buffer, action: u8, lsn: Lsn) {
        out.extend(b"{\"action\":\"");
        out.extend(&[action, b'"']);
        out.extend(self.members.bytes());
        if self.has_lsn {
            out.extend(b",\"lsn\":");
            write_lsn(out, lsn);
        }
    }
}

/// A begin or a commit, unless `include-transaction` is off.
pub fn boundary(out: &mut Buffer, action: u8, stamp: &Stamp, commit: &Outcome, style: &Style) {
    if style.transaction {
        stamp.open(out, action, commit.lsn);
        if stamp.has_lsn {
            out.extend(b",\"nextlsn\":");
            write_lsn(out, commit.end_lsn);
        }
        out.push(b'}');
    }
}

pub fn truncate(out: &mut Buffer, stamp: &Stamp, lsn: Lsn, table: [&[u8]; 2], style: &Style) {
    stamp.open(out, b'T', lsn);
    out.extend(&names(&quoted(table[0]), &quoted(table[1]), style));
    out.push(b'}');
}

fn names(schema: &[u8], table: &[u8], style: &Style) -> Vec<u8> {
    members(&[(style.schemas, "schema", schema), (true, "table", table)])
}

pub fn message(out: &mut Buffer, stamp: &Stamp, message: &Message) {
    stamp.open(out, b'M', message.lsn);
    out.extend(b",\"transactional\":");
    out.extend(if message.source.is_some() { b"true" } else { b"false" });
    out.extend(b",\"prefix\":");
    string(out, message.prefix);
    out.extend(b",\"content\":");
    write_content(out, message.content);
    out.push(b'}');
}

/// A column's object, around its value.
struct Frame {
    index: usize,
    /// Starts with the comma that all but the first need.
    before: Vec<u8>,
    /// Without the brace, so that it is most often empty.
    after: Vec<u8>,
}

pub(super) struct Template {
    table: Table,
    names: Vec<u8>,
    columns: Vec<Frame>,
    identity: Vec<Frame>,
    /// The primary key, if it is wanted, and the brace.
    end: Vec<u8>,
}

impl Template {
    pub(super) fn new(table: Table, style: &Style) -> Self {
        let frame = |field: &Field, after| Frame {
            index: field.index,
            before: [b",", &describe(field, style)[..], b",\"value\":"].concat(),
            after,
        };
        let column = |field: &Field| {
            let details = members(&[
                (style.not_null, "optional", &field.optional),
                (style.column_positions, "position", &field.position),
                (style.defaults, "default", &field.default),
            ]);
            frame(field, details)
        };
        let identity = table.fields.iter().filter(|field| field.in_identity);
        let key = table.fields.iter().filter(|field| field.in_primary_key);
        let key: Vec<_> = key.map(|field| [&describe(field, style)[..], b"}"].concat()).collect();
        let key = [b"[", &key.join(&b',')[..], b"]"].concat();
        Self {
            names: names(&table.schema, &table.name, style),
            columns: table.fields.iter().map(column).collect(),
            identity: identity.map(|field| frame(field, Vec::new())).collect(),
            end: [&members(&[(style.primary_key, "pk", &key)])[..], b"}"].concat(),
            table,
        }
    }

    #[inline]
    pub fn row(
        &self,
        out: &mut Buffer,
        stamp: &Stamp,
        lsn: Lsn,
        row: &Row,
        encoders: &mut Encoders,
    ) -> Result<()> {
        let action = match row.action {
            Action::Insert | Action::Read => b'I',
            Action::Update => b'U',
            Action::Delete | Action::Truncate => b'D',
        };
        stamp.open(out, action, lsn);
        out.extend(&self.names);
        if let Some(new) = row.new {
            out.extend(b",\"columns\":");
            self.list(out, &self.columns, new, encoders)?;
        }
        if let Some(old) = row.old {
            out.extend(b",\"identity\":");
            self.list(out, &self.identity, old, encoders)?;
        }
        out.extend(&self.end);
        Ok(())
    }

    fn list(
        &self,
        out: &mut Buffer,
        frames: &[Frame],
        cells: &[Cell],
        encoders: &mut Encoders,
    ) -> Result<()> {
        let start = out.len();
        for frame in frames {
            let field = &self.table.fields[frame.index];
            if field.is_logged(cells) {
                out.extend(&frame.before);
                self.table.write_value(out, field, cells, encoders)?;
                if !frame.after.is_empty() {
                    out.extend(&frame.after);
                }
                out.push(b'}');
            }
        }
        if out.len() == start {
            out.push(b'[');
        } else {
            out.set(start, b'[');
        }
        out.push(b']');
        Ok(())
    }
}

/// The start of a column's object.
fn describe(field: &Field, style: &Style) -> Vec<u8> {
    let of_type = members(&[
        (style.types, "type", &field.type_name),
        (style.type_oids, "typeoid", &field.type_oid),
    ]);
    [b"{\"name\":", &field.name[..], &of_type].concat()
}

/// Those that are wanted, each after a comma.
fn members(all: &[(bool, &str, &[u8])]) -> Vec<u8> {
    Buffer::collect(|out| {
        for (_, name, value) in all.iter().filter(|(is_wanted, ..)| *is_wanted) {
            [b",\"", name.as_bytes(), b"\":", value].iter().for_each(|piece| out.extend(piece));
        }
    })
}
