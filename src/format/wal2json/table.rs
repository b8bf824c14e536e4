//! What both formats say of a table and its columns, worked out once.

use std::rc::Rc;

use walfeed_core::options::wal2json::{Style, Version};
use walfeed_core::plan::columns::Column;
use walfeed_core::{Action, Buffer, Oid, Result};

use super::text::quoted;
use super::value::{Encoders, ValueWriter};
use crate::pg::catalog::defaults::Defaults;
use crate::pg::catalog::{TableEntry, relation, types};
use crate::pg::charset::InvalidText;
use crate::pg::reader::DefaultStyles;
use crate::pg::row::Cell;
use crate::plan::Plan;
use crate::value::Values;

pub(super) struct Row<'a> {
    pub action: Action,
    /// For an insert or an update.
    pub new: Option<&'a [Cell<'a>]>,
    /// For an update or a delete: the cells that hold the row's identity before it.
    pub old: Option<&'a [Cell<'a>]>,
}

/// All text here is JSON.
pub(super) struct Table {
    pub plan: Rc<Plan>,
    pub schema: Vec<u8>,
    pub name: Vec<u8>,
    /// One for each of the plan's columns.
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    /// Its index in the table's fields.
    pub index: usize,
    /// Its index in a row.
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
        let defaults = style.defaults.then(|| Defaults::of(reported.oid));
        let primary_key = shown_primary_key(&plan)?;
        let styles = DefaultStyles::now();
        let field = |(index, column): (usize, &Column)| {
            let attribute = &column.attribute;
            let (type_name, type_oid) = described_type(column, style)?;
            let default = defaults.as_ref().filter(|_| column.mask.is_none());
            let default = default.and_then(|defaults| defaults.sql(attribute));
            let kind = plan.table.column_type(column.source).kind();
            let writer = ValueWriter::new(type_oid, kind, styles, style.numbers_as_strings);
            Ok(Field {
                index,
                source: column.source,
                name: quoted(&attribute.name),
                type_name: quoted(&type_name),
                type_oid: type_oid.to_string().into(),
                optional: column.is_nullable().to_string().into(),
                position: attribute.number.to_string().into(),
                default: default.map_or(b"null".into(), |sql| quoted(&sql)),
                in_identity: column.in_key || plan.has_old_row,
                in_primary_key: primary_key.contains(&attribute.number),
                writer: column.mask.is_none().then_some(writer),
            })
        };
        Ok(Self {
            fields: plan.columns.iter().enumerate().map(field).collect::<Result<_>>()?,
            schema: quoted(&reported.schema_name),
            name: quoted(&reported.name),
            plan,
        })
    }

    /// A null or a masked value. It is kept out of the loop over the columns.
    #[inline(never)]
    fn write_other(
        &self,
        out: &mut Buffer,
        of: &Field,
        cell: &Cell,
        values: &mut Values,
    ) -> Result<()> {
        self.plan.write_cell(out, &self.plan.columns[of.index], cell, values)
    }

    #[inline(always)]
    pub fn write_value(
        &self,
        out: &mut Buffer,
        field: &Field,
        cells: &[Cell],
        encoders: &mut Encoders,
    ) -> Result<()> {
        match (&cells[field.source], &field.writer) {
            (Cell::Value(value), Some(writer)) => (writer.write(out, value, encoders))
                .map_err(|InvalidText| self.plan.invalid_value(field.source, encoders.values)),
            (cell, _) => self.write_other(out, field, cell, encoders.values),
        }
    }
}

impl Field {
    /// False for a large value that an update left alone, which is left out.
    #[inline]
    pub fn is_logged(&self, cells: &[Cell]) -> bool {
        !matches!(cells[self.source], Cell::Unchanged)
    }
}

/// Empty unless the reader sees all of it: a part would pass for the whole.
fn shown_primary_key(plan: &Plan) -> Result<Vec<i16>> {
    let is_shown = |number: &i16| {
        plan.columns.iter().any(|each| each.attribute.number == *number && each.can_identify())
    };
    let key = relation::primary_key(plan.reported.oid)?;
    Ok(key.filter(|key| key.iter().all(is_shown)).unwrap_or_default())
}

/// The name to give for a column's type, and the oid to give and to write values by.
fn described_type(column: &Column, style: &Style) -> Result<(Vec<u8>, Oid)> {
    let declared = (column.attribute.type_oid, column.attribute.modifier);
    let own = if column.is_masked_as_text() { (types::TEXT_TYPE, -1) } else { declared };
    let looks_through = style.domain_data_type && style.types;
    let (oid, modifier) = types::under_domain(own.0)?.filter(|_| looks_through).unwrap_or(own);
    let spelled = || unquote(types::type_name_for_reader(oid, modifier));
    // Format 2 knows nothing of `include-typmod`, and takes only the name from under a domain.
    Ok(match style.version {
        Version::One if style.typmod => (spelled(), oid),
        Version::One => (types::stored_type_name(oid)?, oid),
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
