//! What the option `apply-details` adds: the definitions of types and partitions as they were at the
//! change. By the time that the command asks the catalogs, they may be others, or gone.

use rustc_hash::FxHashSet;
use walfeed_core::json::{self, Buffer, list};
use walfeed_core::plan::columns::Column;
use walfeed_core::value::number::unsigned;
use walfeed_core::{Oid, Result};

use super::names::identify;
use super::object::Object;
use crate::pg::catalog::Catalogs;
use crate::pg::catalog::definitions::{Definition, definition, qualified_name};
use crate::pg::catalog::types::type_name;
use crate::pg::charset::Charset;
use crate::pg::{guard, is_built_in};
use crate::plan::{PartitionChange, Plan};

/// The type that the column is sent as, unless that is built in.
pub(super) fn user_type(column: &Column) -> Option<Oid> {
    Some(column.attribute.type_oid).filter(|&oid| !is_built_in(oid) && !column.is_masked_as_text())
}

/// Each type comes after those that it is made from.
pub(super) fn types(out: &mut Buffer, plan: &Plan, charset: &Charset) -> Result<()> {
    let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
    for oid in plan.columns.iter().filter_map(user_type) {
        collect(oid, &mut seen, &mut found)?;
    }
    let named = found.into_iter().map(|(oid, each)| Ok((oid, qualified_name(oid)?, each)));
    list(out, named.collect::<Result<Vec<_>>>()?, |out, (oid, name, definition)| {
        write_type(out, oid, &name, &definition, charset)
    });
    Ok(())
}

fn collect(oid: Oid, seen: &mut FxHashSet<Oid>, found: &mut Vec<(Oid, Definition)>) -> Result<()> {
    guard::check_stack_depth();
    if is_built_in(oid) || !seen.insert(oid) {
        return Ok(());
    }
    let definition = definition(oid)?;
    definition.parts().into_iter().try_for_each(|part| collect(part, seen, found))?;
    if !matches!(definition, Definition::Other(_)) {
        found.push((oid, definition));
    }
    Ok(())
}

fn write_type(out: &mut Buffer, oid: Oid, name: &[Vec<u8>; 2], of: &Definition, charset: &Charset) {
    let text = |out: &mut Buffer, bytes: &[u8]| {
        json::string(out, &charset.decode_lossy(bytes), charset.escapes())
    };
    let texts = |out: &mut Buffer, each: &[Vec<u8>]| list(out, each, |out, bytes| text(out, bytes));
    out.extend(format!(r#"{{"id":{oid}"#).as_bytes());
    let mut fields = Object(out);
    texts(fields.field("name"), name);
    match of {
        Definition::Enum(labels) => list(fields.field("enum"), labels, |out, (oid, label)| {
            out.push(b'[');
            unsigned(out, (*oid).into());
            out.push(b',');
            text(out, label);
            out.push(b']');
        }),
        &Definition::Domain(base, modifier) => {
            text(fields.field("domain"), &type_name(base, modifier))
        }
        Definition::Range { subtype, multirange: [schema, name] } => {
            texts(fields.field("range"), &[type_name(*subtype, -1), schema.clone(), name.clone()])
        }
        Definition::Composite(all) => {
            list(fields.field("composite"), all, |out, field| match field {
                Some(it) => texts(out, &[it.name.clone(), type_name(it.type_oid, it.modifier)]),
                None => out.extend(b"null"),
            })
        }
        Definition::Other(_) => {}
    }
    fields.end();
}

pub(super) fn partitions(out: &mut Buffer, changes: &[PartitionChange], charset: &Charset) {
    list(out, changes, |out, PartitionChange { table, is_dropped, parent, shows_bound }| {
        out.push(b'{');
        let mut fields = identify(out, table, charset);
        fields.boolean("dropped", *is_dropped);
        if let Some(parent) = parent {
            fields.number("parent_id", (*parent).into());
            if let Some(bound) = Catalogs::NOW.bound_sql(table.oid).filter(|_| *shows_bound) {
                fields.lossy_text("bound", &bound, charset);
                if let Some(key) = Catalogs::NOW.key_sql(table.oid) {
                    fields.lossy_text("key", &key, charset);
                }
            }
        }
        fields.end();
    });
}
