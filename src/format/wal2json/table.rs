//! What both formats say of a table and its columns, worked out once.

use std::rc::Rc;

use super::text::quoted;
use super::value::{Encoders, ValueWriter};
use crate::error::Result;
use crate::filter::Mask;
use crate::json::Buffer;
use crate::options::wal2json::{Style, Version};
use crate::pg::Oid;
use crate::pg::catalog::TableEntry;
use crate::pg::catalog::defaults::Defaults;
use crate::pg::charset::InvalidText;
use crate::pg::datum::Cell;
use crate::pg::reader::{self, DefaultStyles};
use crate::pg::relation::Relation;
use crate::pg::types::TEXT_TYPE;
use crate::plan::{Column, Plan};

/// All text here is JSON.
pub(super) struct Table {
    pub plan: Rc<Plan>,
    pub schema: Vec<u8>,
    pub name: Vec<u8>,
    /// One for each of the plan's columns.
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    /// Its place among the table's fields.
    pub place: usize,
    /// Its place among a row's cells.
    pub source: usize,
    pub name: Vec<u8>,
    pub type_name: Vec<u8>,
    pub type_oid: Vec<u8>,
    pub optional: Vec<u8>,
    pub position: Vec<u8>,
    pub default: Vec<u8>,
    pub in_identity: bool,
    pub in_primary_key: bool,
    /// `None` under a mask.
    writer: Option<ValueWriter>,
}

impl Table {
    pub fn new(plan: Rc<Plan>, reported: &TableEntry, style: &Style) -> Result<Self> {
        let relation = Relation::open(reported.oid)?;
        let defaults = style.defaults.then(|| Defaults::of(reported.oid));
        let primary_key = shown_primary_key(&plan, &relation);
        let styles = DefaultStyles::now();
        let field = |(place, column): (usize, &Column)| {
            let attribute = &column.attribute;
            let (type_name, type_oid) = described_type(column, style)?;
            let default = defaults.as_ref().filter(|_| column.mask.is_none());
            let default = default.and_then(|defaults| defaults.sql(attribute));
            let is_optional = !attribute.not_null || matches!(column.mask, Some(Mask::Null));
            let writer =
                || ValueWriter::new(type_oid, &column.encoder, styles, style.numbers_as_strings);
            Ok(Field {
                place,
                source: column.source,
                name: quoted(&attribute.name),
                type_name: quoted(&type_name),
                type_oid: type_oid.to_u32().to_string().into(),
                optional: is_optional.to_string().into(),
                position: attribute.number.to_string().into(),
                default: default.map_or(b"null".into(), |sql| quoted(&sql)),
                in_identity: column.in_key || plan.has_old_row,
                in_primary_key: primary_key.contains(&attribute.number),
                writer: column.mask.is_none().then(writer).transpose()?,
            })
        };
        Ok(Self {
            fields: plan.columns.iter().enumerate().map(field).collect::<Result<_>>()?,
            schema: quoted(&reported.schema_name),
            name: quoted(&reported.name),
            plan,
        })
    }

    #[inline]
    pub fn write_value(
        &self,
        out: &mut Buffer,
        field: &Field,
        cells: &[Cell],
        encoders: &mut Encoders,
    ) -> Result<()> {
        let column = &self.plan.columns[field.place];
        let written = match (cells[field.source], &field.writer, &column.mask) {
            (Cell::Value(value), Some(writer), _) => {
                writer.write(out, &column.encoder, value, encoders)
            }
            (Cell::Value(value), None, Some(mask)) => {
                mask.write(out, &mut encoders.values, &column.encoder, value)
            }
            _ => {
                out.extend(b"null");
                Ok(())
            }
        };
        written.map_err(|InvalidText| self.plan.invalid_value(column, &encoders.values.charset))
    }
}

impl Field {
    /// False for a large value that an update left alone, which is left out.
    #[inline]
    pub fn is_logged(&self, cells: &[Cell]) -> bool {
        !matches!(cells[self.source], Cell::OnDisk(_))
    }
}

/// Empty unless the reader sees all of it: a part would pass for the whole.
fn shown_primary_key(plan: &Plan, relation: &Relation) -> Vec<i16> {
    let is_shown = |number: &i16| {
        plan.columns.iter().any(|column| {
            column.attribute.number == *number && matches!(column.mask, None | Some(Mask::Hash(_)))
        })
    };
    relation.listed_primary_key().filter(|key| key.iter().all(is_shown)).unwrap_or_default()
}

/// The name to give for a column's type, and the oid to give and to write values by.
fn described_type(column: &Column, style: &Style) -> Result<(Vec<u8>, Oid)> {
    let own = match column.mask {
        Some(Mask::Hash(_) | Mask::Last4) => (TEXT_TYPE, -1),
        _ => (column.attribute.type_oid, column.attribute.modifier),
    };
    let looks_through = style.domain_data_type && style.types;
    let (oid, modifier) = reader::under_domain(own.0)?.filter(|_| looks_through).unwrap_or(own);
    let spelled = || unquote(reader::type_name(oid, modifier));
    // Format 2 knows nothing of `include-typmod`, and takes only the name from under a domain.
    Ok(match style.version {
        Version::One if style.typmod => (spelled(), oid),
        Version::One => (reader::stored_type_name(oid)?, oid),
        Version::Two => (spelled(), own.0),
    })
}

/// A name that is one quoted identifier loses its quotes. Any other, such as `"char"[]`, stays.
fn unquote(name: Vec<u8>) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = &name[..] else { return name };
    let mut plain = Vec::new();
    let mut bytes = inner.iter();
    while let Some(&byte) = bytes.next() {
        if byte == b'"' && bytes.next() != Some(&b'"') {
            return name;
        }
        plain.push(byte);
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::unquote;

    #[test]
    fn only_a_lone_identifier_loses_its_quotes() {
        assert_eq!(unquote(br#""a ""b""""#.to_vec()), br#"a "b""#);
        for name in ["text", r#""char"[]"#, r#"s."T""#, r#""S"."T""#] {
            assert_eq!(unquote(name.into()), name.as_bytes());
        }
    }
}
