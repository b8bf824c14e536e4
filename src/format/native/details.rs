//! What the option `debezium-details` adds to the columns of a `relation` event: all else that
//! Debezium reads from the catalogs, as it was at the change.

use walfeed_core::json::{Buffer, list};
use walfeed_core::plan::columns::Column;
use walfeed_core::{Oid, Result};

use super::object::Object;
use crate::pg::catalog::defaults::Defaults;
use crate::pg::catalog::types::{self, TEXT_TYPE};
use crate::pg::catalog::unique_key;
use crate::pg::charset::Charset;
use crate::pg::guard;

pub(super) struct Details {
    key: Vec<i16>,
    defaults: Defaults,
}

impl Details {
    pub fn of(table: Oid, columns: &[Column]) -> Self {
        let is_sent = |number: &i16| {
            columns.iter().any(|each| each.attribute.number == *number && each.can_identify())
        };
        // A part of a key would give several rows one key.
        let key = unique_key(table).filter(|key| key.iter().all(is_sent));
        Self { key: key.unwrap_or_default(), defaults: Defaults::of(table) }
    }

    pub fn write(&self, fields: &mut Object, column: &Column, charset: &Charset) -> Result<()> {
        let attribute = &column.attribute;
        if let Some(place) = self.key.iter().position(|number| *number == attribute.number) {
            fields.number("unique_key", place as u64 + 1);
        }
        // Many rows hold the default, so it would show what a mask hides.
        if let Some(sql) = self.defaults.portable_sql(attribute).filter(|_| column.mask.is_none()) {
            fields.lossy_text("default", &sql, charset);
        }
        let declared = match column.is_masked_as_text() {
            true => (TEXT_TYPE, -1),
            false => (attribute.type_oid, attribute.modifier),
        };
        write_type(fields.field("definition"), declared, column.mask.is_none(), charset)
    }
}

fn write_type(
    out: &mut Buffer,
    (declared, modifier): (Oid, i32),
    shows_labels: bool,
    charset: &Charset,
) -> Result<()> {
    let (oid, modifier) = types::base_type(declared, modifier);
    out.extend(format!(r#"{{"oid":{oid},"modifier":{modifier}"#).as_bytes());
    let mut fields = Object(out);
    fields.lossy_text("name", &types::stored_type_name(oid)?, charset);
    fields.boolean("is_domain", oid != declared);
    if let Some(labels) = types::enum_labels(oid)? {
        list(fields.field("labels"), labels.iter().filter(|_| shows_labels), |out, label| {
            walfeed_core::json::string(out, &charset.decode_lossy(label), charset.escapes());
        });
    }
    if let Some((element, delimiter)) = types::array_element(oid)? {
        guard::check_stack_depth();
        fields.number("delimiter", delimiter.into());
        write_type(fields.field("element"), (element, modifier), shows_labels, charset)?;
    }
    fields.end();
    Ok(())
}
