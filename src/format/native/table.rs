//! The events about whole tables.

use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::row::cell_value;
use super::{Event, Tag};
use crate::ddl_record::Record;
use crate::error::Result;
use crate::filter::Mask;
use crate::json::{self, Buffer};
use crate::pg::charset::Charset;
use crate::pg::datum::Cell;
use crate::pg::decoding::Truncation;
use crate::pg::types::{base_type, type_name};
use crate::plan::{Column, DdlEffect, DdlTable, Description, Plan, Reported};
use crate::value::Values;

pub fn truncate(out: &mut Buffer, tag: &Tag, tables: &[Rc<Plan>], truncation: &Truncation) {
    let mut event = Event::new(out, "truncate");
    names(event.tag(tag).field("tables"), tables.iter().map(|plan| &plan.reported));
    event
        .boolean("cascade", truncation.cascade)
        .boolean("restart_identity", truncation.restart_identity)
        .end();
}

pub fn resync(out: &mut Buffer, tag: &Tag, table: &Reported, reason: &str) {
    let mut event = Event::new(out, "resync");
    event.tag(tag).0.push(b',');
    event.0.snippet(&table.fields);
    json::string(event.field("reason"), reason, json::Escapes::NonAscii);
    event.end();
}

pub fn relation(out: &mut Buffer, tag: &Tag, description: &[u8]) {
    let mut event = Event::new(out, "relation");
    event.tag(tag).0.push(b',');
    event.0.extend(description);
    event.end();
}

pub fn ddl(
    out: &mut Buffer,
    tag: &Tag,
    record: &Record,
    effect: &DdlEffect,
    values: &mut Values,
) -> Result<()> {
    let mut event = Event::new(out, "ddl");
    event.tag(tag).lossy_text("tag", &record.tag, &values.charset);
    if let Some(sql) = record.sql.as_ref().filter(|_| !effect.is_private) {
        event.lossy_text("sql", sql, &values.charset);
    }
    let mut written = Ok(());
    list(event.field("tables"), &effect.tables, |out, table| {
        if written.is_ok() {
            written = ddl_table(out, table, values);
        }
    });
    event.end();
    written
}

fn ddl_table(out: &mut Buffer, table: &DdlTable, values: &mut Values) -> Result<()> {
    out.push(b'{');
    let (mut fields, previous) = match table {
        DdlTable::Selected { plan, previous } => {
            let mut fields = identify(out, &plan.reported);
            let mut written = Ok(());
            list(fields.field("columns"), &plan.columns, |out, column| {
                let mut fields = describe(out, column, &values.charset);
                if let (cell @ Cell::Value(_), true) =
                    (plan.layout.backfill(column.source), written.is_ok())
                {
                    written = cell_value(fields.field("backfill"), plan, column, &cell, values);
                }
                fields.end();
            });
            written?;
            (fields, previous)
        }
        DdlTable::Left { now, previous } => {
            let mut fields = identify(out, now);
            fields.field("columns").extend(b"[]");
            fields.boolean("selected", false);
            (fields, previous)
        }
        DdlTable::Dropped(table) => {
            let mut fields = identify(out, table);
            fields.boolean("dropped", true);
            (fields, &None)
        }
    };
    if let Some(previous) = previous {
        name(fields.field("previous"), previous);
    }
    fields.end();
    Ok(())
}

/// The fields of the table's `relation` event. The first call reads the catalogs.
pub fn description<'a>(plan: &'a Plan, charset: &Charset) -> &'a Description {
    plan.description.get_or_init(|| {
        let mut out = Buffer::default();
        let mut fields = identify(&mut out, &plan.reported);
        list(fields.field("columns"), &plan.columns, |out, column| {
            describe(out, column, charset).end()
        });
        Description { bytes: out.bytes().into(), digest: Sha256::digest(out.bytes()).into() }
    })
}

fn identify<'a>(out: &'a mut Buffer, table: &Reported) -> Event<'a> {
    out.snippet(&table.fields);
    let mut fields = Event(out);
    fields.number("table_id", table.oid.to_u32().into());
    fields
}

fn name(out: &mut Buffer, table: &Reported) {
    out.push(b'{');
    out.snippet(&table.fields);
    out.push(b'}');
}

pub(super) fn names<'a>(out: &mut Buffer, tables: impl Iterator<Item = &'a Reported>) {
    list(out, tables, name);
}

/// Leaves the column's object open.
fn describe<'a>(out: &'a mut Buffer, column: &Column, charset: &Charset) -> Event<'a> {
    let attribute = &column.attribute;
    let declared = (attribute.type_oid, attribute.modifier);
    let [own, base] =
        [declared, base_type(declared.0, declared.1)].map(|(oid, modifier)| match column.mask {
            Some(Mask::Hash(_) | Mask::Last4) => b"text".into(),
            Some(Mask::Null) | None => type_name(oid, modifier),
        });
    out.extend(b"{\"name\":");
    json::string(out, &column.name, charset.escapes());
    let mut fields = Event(out);
    fields
        .number("attnum", attribute.number as u64)
        .lossy_text("type", &own, charset)
        .lossy_text("base_type", &base, charset)
        .boolean("key", column.in_key)
        .boolean("nullable", !attribute.not_null || matches!(column.mask, Some(Mask::Null)))
        .boolean("generated", attribute.generated);
    fields
}

pub(super) fn list<T>(
    out: &mut Buffer,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Buffer, T),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}
