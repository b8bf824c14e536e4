//! The fields that name a table.

use walfeed_core::NamedTable;
use walfeed_core::json::{self, Buffer};

use super::object::Object;
use crate::pg::charset::Charset;

/// `"schema":"...","table":"..."`
pub(super) fn name_fields(out: &mut Buffer, table: &NamedTable, charset: &Charset) {
    out.extend(b"\"schema\":");
    json::string(out, &table.name.schema, charset.escapes());
    json::string(Object(out).field("table"), &table.name.table, charset.escapes());
}

pub(super) fn name(out: &mut Buffer, table: &NamedTable, charset: &Charset) {
    out.push(b'{');
    name_fields(out, table, charset);
    out.push(b'}');
}

pub(super) fn identify<'a>(
    out: &'a mut Buffer,
    table: &NamedTable,
    charset: &Charset,
) -> Object<'a> {
    name_fields(out, table, charset);
    Object(out).number("table_id", table.oid.into());
    Object(out)
}
