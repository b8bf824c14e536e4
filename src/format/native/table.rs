//! The events about whole tables.

use std::rc::Rc;

use sha2::{Digest, Sha256};
use walfeed_core::ddl_record::Record;
use walfeed_core::json::{self, Buffer, list};
use walfeed_core::options::MaskMethod;
use walfeed_core::plan::columns::Column;
use walfeed_core::{NamedTable, Oid};

use super::details::Details;
use super::names::{identify, name, name_fields};
use super::object::Object;
use super::{Native, apply_details};
use crate::format::{Description, Reason, Tag};
use crate::pg::catalog::types::{base_type, type_name};
use crate::pg::decoding::Truncation;
use crate::pg::row::{Cell, Scratch};
use crate::plan::{DdlEffect, DdlTable, Plan};
use crate::value::Values;

impl Native {
    /// Plans that are reported under one name are adjacent.
    pub fn snapshot_begin<'a>(
        &self,
        out: &mut Buffer,
        plans: impl Iterator<Item = &'a Plan>,
        snapshot: Option<String>,
    ) {
        let mut tables: Vec<_> = plans.map(|plan| &plan.reported).collect();
        tables.dedup_by_key(|table| table.oid);
        let mut event = Object::event(out, "snapshot_begin");
        list(event.field("tables"), tables, |out, table| name(out, table, &self.charset));
        if let Some(snapshot) = snapshot {
            event.lossy_text("snapshot", snapshot.as_bytes(), &self.charset);
        }
        event.end();
    }

    pub(super) fn truncate(
        &self,
        out: &mut Buffer,
        tag: &Tag,
        plans: &[Rc<Plan>],
        how: &Truncation,
    ) {
        let mut event = Object::event(out, "truncate");
        let tables = event.tag(tag).field("tables");
        list(tables, plans, |out, plan| name(out, &plan.reported, &self.charset));
        event
            .boolean("cascade", how.cascade)
            .boolean("restart_identity", how.restart_identity)
            .end();
    }

    pub(super) fn resync(&self, out: &mut Buffer, tag: &Tag, table: &NamedTable, reason: Reason) {
        let mut event = Object::event(out, "resync");
        event.tag(tag).0.push(b',');
        name_fields(event.0, table, &self.charset);
        let mut text =
            |name, text: &str| _ = event.lossy_text(name, text.as_bytes(), &self.charset);
        match reason {
            Reason::Change(change, partial) => {
                text("reason", change);
                if let Some(partial) = partial.filter(|_| self.load_details) {
                    partial.write(event.field("partial"), self.charset.escapes());
                }
            }
            Reason::Error(state) => {
                text("reason", "error");
                text("sqlstate", &state.to_string());
            }
        }
        event.end();
    }

    /// The fields of the table's `relation` event. This reads the catalogs.
    pub(super) fn describe_table(&self, plan: &Plan) -> Description {
        let bytes = Buffer::collect(|out| {
            let details =
                self.debezium_details.then(|| Details::of(plan.reported.oid, &plan.columns));
            let column = |out: &mut _, column| {
                let mut fields = self.describe_column(out, plan, column);
                if let Some(details) = &details {
                    let written = details.write(&mut fields, column, &self.charset);
                    written.unwrap_or_else(|error| error.throw());
                }
                fields.end();
            };
            list(
                identify(out, &plan.reported, &self.charset).field("columns"),
                &plan.columns,
                column,
            );
            self.define_types(out, plan);
        });
        Description {
            name: plan.reported.name.clone(),
            digest: Sha256::digest(&bytes).into(),
            bytes,
        }
    }

    pub(super) fn ddl(
        &self,
        out: &mut Buffer,
        tag: &Tag,
        record: &Record,
        effect: &DdlEffect,
        scratch: Scratch,
        values: &mut Values,
    ) {
        let mut event = Object::event(out, "ddl");
        event.tag(tag).lossy_text("tag", &record.tag, &values.charset);
        if let Some(sql) = record.sql.as_ref().filter(|_| !effect.is_private) {
            event.lossy_text("sql", sql, &values.charset);
        }
        list(event.field("tables"), &effect.tables, |out, table| {
            let is_created = |oid| self.load_details && effect.created.contains(&oid);
            self.ddl_table(out, table, is_created, scratch, values)
        });
        if self.apply_details {
            apply_details::partitions(event.field("partitions"), &effect.partitions, &self.charset);
        }
        event.end();
    }

    fn ddl_table(
        &self,
        out: &mut Buffer,
        table: &DdlTable,
        is_created: impl Fn(Oid) -> bool,
        scratch: Scratch,
        values: &mut Values,
    ) {
        out.push(b'{');
        let (named, previous) = match table {
            DdlTable::Selected(plan, previous) => (&plan.reported, previous),
            DdlTable::Left(now, previous) => (now, previous),
            DdlTable::Dropped(table) => (table, &None),
        };
        let mut fields = identify(out, named, &values.charset);
        match table {
            DdlTable::Selected(plan, _) => {
                list(fields.field("columns"), &plan.columns, |out, column| {
                    let mut fields = self.describe_column(out, plan, column);
                    if let cell @ Cell::Value(_) = plan.table.backfill(column.source, scratch) {
                        let written =
                            plan.write_cell(fields.field("backfill"), column, &cell, values);
                        written.unwrap_or_else(|error| error.throw());
                    }
                    fields.end();
                });
                self.define_types(fields.0, plan);
            }
            DdlTable::Left(..) => fields.0.extend(br#","columns":[],"selected":false"#),
            DdlTable::Dropped(_) => _ = fields.boolean("dropped", true),
        }
        if is_created(named.oid) {
            fields.boolean("created", true);
        }
        if let Some(previous) = previous {
            name(fields.field("previous"), previous, &values.charset);
        }
        fields.end();
    }

    /// Leaves the column's object open.
    fn describe_column<'a>(&self, out: &'a mut Buffer, plan: &Plan, column: &Column) -> Object<'a> {
        let (attribute, charset) = (&column.attribute, &self.charset);
        let declared = (attribute.type_oid, attribute.modifier);
        let [own, base] = [declared, base_type(declared.0, declared.1)].map(|(oid, modifier)| {
            if column.is_masked_as_text() { b"text".into() } else { type_name(oid, modifier) }
        });
        out.extend(b"{\"name\":");
        json::string(out, &column.name, charset.escapes());
        let mut fields = Object(out);
        fields
            .number("attnum", attribute.number as u64)
            .lossy_text("type", &own, charset)
            .lossy_text("base_type", &base, charset)
            .boolean("key", column.in_key)
            .boolean("nullable", column.is_nullable())
            .boolean("generated", attribute.generated);
        if let Some(method) = column.mask {
            fields.lossy_text("mask", method.keyword().as_bytes(), charset);
        }
        if let (Some(MaskMethod::Hash), Some(key)) = (column.mask, &plan.mask_key) {
            key.write_id(fields.field("mask_key"));
        }
        if let Some(oid) = apply_details::user_type(column).filter(|_| self.apply_details) {
            fields.number("type_id", oid.into());
        }
        fields
    }

    fn define_types(&self, out: &mut Buffer, plan: &Plan) {
        if self.apply_details {
            let written = apply_details::types(Object(out).field("types"), plan, &self.charset);
            written.unwrap_or_else(|error| error.throw());
        }
    }
}

pub fn snapshot_end(out: &mut Buffer, rows: u64) {
    Object::event(out, "snapshot_end").number("rows", rows).end();
}

pub fn relation(out: &mut Buffer, tag: &Tag, description: &Description) {
    let mut event = Object::event(out, "relation");
    event.tag(tag).0.push(b',');
    event.0.extend(&description.bytes);
    event.end();
}
