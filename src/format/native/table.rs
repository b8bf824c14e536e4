//! The events about whole tables.

use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::{Event, Tag};
use crate::filter::Mask;
use crate::json::{self, Buffer};
use crate::pg::charset::Charset;
use crate::pg::decoding::Truncation;
use crate::pg::types::{base_type, type_name};
use crate::plan::{Column, Description, Plan};

pub fn truncate(out: &mut Buffer, tag: &Tag, tables: &[Rc<Plan>], truncation: &Truncation) {
    let mut event = Event::new(out, "truncate");
    list(event.tag(tag).field("tables"), tables, |out, plan| {
        out.push(b'{');
        out.snippet(&plan.reported.fields);
        out.push(b'}');
    });
    event
        .boolean("cascade", truncation.cascade)
        .boolean("restart_identity", truncation.restart_identity)
        .end();
}

pub fn resync(out: &mut Buffer, tag: &Tag, plan: &Plan, reason: &str) {
    let mut event = Event::new(out, "resync");
    event.tag(tag).0.push(b',');
    event.0.snippet(&plan.reported.fields);
    json::string(event.field("reason"), reason, json::Escapes::NonAscii);
    event.end();
}

pub fn relation(out: &mut Buffer, tag: &Tag, description: &[u8]) {
    let mut event = Event::new(out, "relation");
    event.tag(tag).0.push(b',');
    event.0.extend(description);
    event.end();
}

/// The fields of the table's `relation` event. The first call reads the catalogs.
pub fn description<'a>(plan: &'a Plan, charset: &Charset) -> &'a Description {
    plan.description.get_or_init(|| {
        let mut out = Buffer::default();
        out.snippet(&plan.reported.fields);
        let mut fields = Event(&mut out);
        fields.number("table_id", plan.reported.oid.to_u32().into());
        list(fields.field("columns"), &plan.columns, |out, column| describe(out, column, charset));
        Description { bytes: out.bytes().into(), digest: Sha256::digest(out.bytes()).into() }
    })
}

fn describe(out: &mut Buffer, column: &Column, charset: &Charset) {
    let attribute = &column.attribute;
    let declared = (attribute.type_oid, attribute.modifier);
    let [own, base] =
        [declared, base_type(declared.0, declared.1)].map(|(oid, modifier)| match column.mask {
            Some(Mask::Hash(_) | Mask::Last4) => b"text".into(),
            Some(Mask::Null) | None => type_name(oid, modifier),
        });
    out.extend(b"{\"name\":");
    json::string(out, &column.name, charset.escapes());
    Event(out)
        .number("attnum", attribute.number as u64)
        .lossy_text("type", &own, charset)
        .lossy_text("base_type", &base, charset)
        .boolean("key", column.in_key)
        .boolean("nullable", !attribute.not_null || matches!(column.mask, Some(Mask::Null)))
        .boolean("generated", attribute.generated)
        .end();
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
