//! What only the command reads: the events around a chunk, the answers to a fetch, and the `ref` by
//! which it asks for one.

use walfeed_core::json::{Buffer, list};
use walfeed_core::plan::columns::Column;
use walfeed_core::token::{Lacking, LackingColumn};
use walfeed_core::value::number::unsigned;
use walfeed_core::{Action, Lsn, Oid, Result};

use super::Native;
use super::object::Object;
use super::row::is_unchanged;
use crate::format::Change;
use crate::pg::row::Cell;
use crate::plan::Plan;
use crate::value::Values;

pub struct ChunkBegin {
    /// As the type `pg_snapshot` is written.
    pub snapshot: String,
    /// Every commit that the snapshot sees is before this.
    pub lsn: Lsn,
    /// Every transaction that has written so far has an earlier id.
    pub next_xid: u64,
    pub table_id: Option<Oid>,
    /// Whether the table has no order to read it by, and so comes in one piece.
    pub is_whole: bool,
    pub restarts: bool,
}

#[derive(Clone, Copy)]
pub enum Unfetched {
    /// No selected row has the key, so a later event deletes or moves it.
    Gone,
    /// The table has changed so that the values cannot be had.
    Lost,
}

pub fn chunk_begin(out: &mut Buffer, chunk: ChunkBegin) {
    let mut event = Object::event(out, "chunk_begin");
    plain_text(event.field("snapshot"), &[&chunk.snapshot]);
    if let Some(table) = chunk.table_id {
        event.number("table_id", table.into());
    }
    event.number("next_xid", chunk.next_xid);
    event.lsn("lsn", chunk.lsn).boolean("whole", chunk.is_whole);
    event.boolean("restarts", chunk.restarts).end();
}

pub fn chunk_end(out: &mut Buffer, scanned: u64, next: Option<&str>) {
    let mut event = Object::event(out, "chunk_end");
    if let Some(next) = next {
        plain_text(event.field("next"), &[next]);
    }
    event.number("scanned", scanned).end();
}

/// Every commit before `visible` is seen, and none from `lsn` on.
pub fn fetch_begin(out: &mut Buffer, visible: Lsn, lsn: Lsn) {
    Object::event(out, "fetch_begin").lsn("visible", visible).lsn("lsn", lsn).end();
}

pub fn unfetched(out: &mut Buffer, why: Unfetched) {
    match why {
        Unfetched::Gone => Object::event(out, "gone").end(),
        Unfetched::Lost => Object::event(out, "lost").end(),
    }
}

impl Native {
    pub fn for_chunks(self) -> Self {
        Self { relations: true, key_on_inserts: true, ..self }
    }

    /// Each value comes as `[position, value]`, or as `[position]` if it is oversize.
    pub fn fetched(
        &self,
        out: &mut Buffer,
        plan: &Plan,
        columns: &[(usize, &Column)],
        cells: &[Cell],
        values: &mut Values,
    ) -> Result<()> {
        let (mut event, mut written) = (Object::event(out, "fetched"), Ok(()));
        list(event.field("values"), columns, |out, &(position, column)| {
            out.push(b'[');
            unsigned(out, position as u64);
            if written.is_ok() && !self.is_oversize(column, &cells[column.source]) {
                out.push(b',');
                written = plan.write_cell(out, column, &cells[column.source], values);
            }
            out.push(b']');
        });
        event.end();
        written
    }

    /// The last field of a row with `unchanged`. It starts with `n` if the row may be new under its
    /// key, so that no reader can have the values, and otherwise with `s`.
    pub(super) fn reference(&self, event: &mut Object, row: &Change) {
        let Some(cells) = row.new else { return };
        let in_new =
            row.columns().filter(|column| !self.is_oversize(column, &cells[column.source]));
        let lacking =
            in_new.enumerate().filter(|(_, column)| is_unchanged(column, &cells[column.source]));
        let describe = |(position, column): (usize, &Column)| LackingColumn {
            source: column.source,
            position,
            type_and_modifier: (column.attribute.type_oid, column.attribute.modifier),
            mask: column.mask,
        };
        let lacking =
            Lacking { table: row.plan.table.oid(), columns: lacking.map(describe).collect() };
        if let Some(key) = row.plan.key_of(cells).filter(|_| !lacking.columns.is_empty()) {
            let is_new = row.action == Action::Insert || row.old.is_some();
            plain_text(event.field("ref"), &[if is_new { "n" } else { "s" }, &key.seal(&lacking)]);
        }
    }
}

/// For ASCII that needs no escape.
fn plain_text(out: &mut Buffer, parts: &[&str]) {
    out.push(b'"');
    parts.iter().for_each(|part| out.extend(part.as_bytes()));
    out.push(b'"');
}
