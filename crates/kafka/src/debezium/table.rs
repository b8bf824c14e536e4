//! A table's rows as the structs of Debezium's keys and values.

use std::cell::Cell;

use serde::Deserialize;
use serde_json::value::RawValue;
use walfeed_client::Control;
use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::{Event, Members, TableName, unquote};
use walfeed_core::Buffer;
use walfeed_core::json::close_object;

use super::properties::Properties;
use super::schema::{Schema, quoted};
use super::types::{Definition, FieldType};
use super::value::{Converter, Outcome};
use super::{default, envelope};

#[derive(Deserialize)]
struct Relation<'a> {
    schema: String,
    table: String,
    #[serde(borrow)]
    columns: Vec<Described<'a>>,
}

#[derive(Deserialize)]
struct Described<'a> {
    #[serde(borrow)]
    name: &'a RawValue,
    key: bool,
    nullable: bool,
    generated: bool,
    unique_key: Option<u16>,
    default: Option<String>,
    definition: Definition,
}

pub struct Table {
    name: TableName,
    /// `,"schema":"...","table":"..."`
    pub source_names: Vec<u8>,
    /// What comes before the payload of a key, and of a value in the stream and in a load. Empty
    /// without schemas.
    pub key_wrapper: Vec<u8>,
    pub value_wrappers: [Vec<u8>; 2],
    columns: Vec<Column>,
    /// Indexes in `columns`, in the order of the key.
    key: Vec<usize>,
    /// Why several rows may get one key, or a row's delete another.
    pub key_flaw: Option<&'static str>,
    control: Control,
}

struct Column {
    /// As the plugin writes it, with its quotes.
    name: Box<[u8]>,
    /// `None` if Debezium leaves the column out.
    field: Option<Field>,
}

struct Field {
    /// `,"name":`
    label: Vec<u8>,
    converter: Converter,
    schema: String,
    /// The JSON for a null.
    null: Vec<u8>,
    /// The JSON for a value that Debezium cannot hold, and for one that is not in the log.
    lost: Option<Vec<u8>>,
    placeholder: Option<Vec<u8>>,
    is_lost_in_stream: bool,
    /// For a generated column: Debezium streams through pgoutput, which does not send it.
    is_only_loaded: bool,
    has_warned: Cell<bool>,
}

/// For each column, its JSON as the plugin wrote it, if the row has that.
pub struct Row<'a> {
    cells: Vec<Option<&'a [u8]>>,
    part: Part,
}

/// Which member of which event a row is.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// It has only the replica identity. In the others, a column that is missing is a large value.
    Key,
    Changed,
    Read,
}

impl Row<'_> {
    /// As it is for a delete under `REPLICA IDENTITY NOTHING`.
    pub fn is_empty(&self) -> bool {
        self.part == Part::Key && self.cells.iter().all(Option::is_none)
    }
}

impl Table {
    pub fn new(event: Event, properties: &Properties, control: &Control) -> Result<Self> {
        let Relation { schema, table, columns: described } = event.parse()?;
        let name = TableName { schema, table };
        let columns: Vec<_> = described.iter().map(|each| Column::new(each, properties)).collect();
        let mut key =
            Vec::from_iter((0..columns.len()).filter(|&at| described[at].unique_key.is_some()));
        key.sort_by_key(|&at| described[at].unique_key);
        if key.is_empty() {
            // The selection hides a part of the primary key, and shows the replica identity.
            key.extend((0..columns.len()).filter(|&at| described[at].key));
        }
        for (column, each) in
            columns.iter().zip(&described).filter(|(column, _)| column.field.is_none())
        {
            let (column, kind) = (String::from_utf8_lossy(&column.name), &each.definition.name);
            control.warn(one_line(&format!(
                "column {column} of table {name} is left out: Debezium's format has no field for its type, {kind}"
            )));
        }
        let is_lost =
            |at: &&usize| columns[**at].field.as_ref().is_none_or(|field| field.is_lost_in_stream);
        if let Some(&at) = key.iter().find(is_lost) {
            let column = String::from_utf8_lossy(&columns[at].name);
            return Err(Error::new(one_line(&format!(
                "Debezium's format leaves out column {column} of table {name}, which is part of its key"
            )))
            .hint("Its rows would share keys. Add [[debezium]] include.unknown.datatypes=true, or leave the table out."));
        }
        let rounds = |&at: &usize| {
            let converter = columns[at].field.as_ref().map(|field| &field.converter);
            converter.is_some_and(|converter| described[at].definition.is_rounded_by(converter))
        };
        let key_flaw = match key.iter().all(|&at| described[at].key) {
            true => key.iter().any(rounds).then_some("is rounded"),
            false => Some("is not its replica identity, or may repeat"),
        };
        let source_names = envelope::source_names(&name.schema, &name.table);
        let (key_wrapper, value_wrappers, control) =
            (Vec::new(), Default::default(), control.clone());
        let mut table = Self {
            name,
            source_names,
            key_wrapper,
            value_wrappers,
            columns,
            key,
            key_flaw,
            control,
        };
        if properties.has_schemas {
            let prefix = envelope::topic(&properties.topic_prefix, &table.name);
            let key = table.structure(table.key.iter().copied(), Part::Read);
            table.key_wrapper = key.named(&format!("{prefix}.Key")).wrapper();
            table.value_wrappers = [Part::Changed, Part::Read].map(|part| {
                let row = table.structure(0..table.columns.len(), part);
                envelope::row_schema(&prefix, &row.named(&format!("{prefix}.Value"))).wrapper()
            });
        }
        Ok(table)
    }

    fn structure(&self, indexes: impl Iterator<Item = usize>, part: Part) -> Schema {
        let fields = indexes.filter_map(|at| Some(self.columns[at].field(part)?.schema.clone()));
        Schema::structure(&Vec::from_iter(fields))
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    #[inline]
    pub fn row<'a>(&self, object: &'a [u8], part: Part) -> Result<Row<'a>> {
        let (mut cells, mut next) = (vec![None; self.columns.len()], 0);
        for (name, value) in Members::of(object) {
            let is_it = |column: &Column| *column.name == *name;
            let later = self.columns[next..].iter().position(is_it).map(|offset| next + offset);
            let at = later.or_else(|| self.columns.iter().position(is_it)).ok_or_else(|| {
                let column = String::from_utf8_lossy(name);
                Error::new(one_line(&format!(
                    "column {column} of table {} was not described",
                    self.name
                )))
            })?;
            (cells[at], next) = (Some(value), at + 1);
        }
        Ok(Row { cells, part })
    }

    pub fn write_key(&self, out: &mut Buffer, row: &Row) -> Result<()> {
        self.write(out, row, self.key.iter().copied())
    }

    #[inline]
    pub fn write_value(&self, out: &mut Buffer, row: &Row) -> Result<()> {
        self.write(out, row, 0..self.columns.len())
    }

    #[inline]
    fn write(
        &self,
        out: &mut Buffer,
        row: &Row,
        indexes: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let start = out.len();
        for at in indexes {
            let Some(field) = self.columns[at].field(row.part) else { continue };
            out.extend(&field.label);
            let before = out.len();
            match row.cells[at] {
                None if row.part != Part::Key => match &field.placeholder {
                    Some(placeholder) => out.extend(placeholder),
                    None => out.extend(self.lose(at, field, Loss::NotLogged)?),
                },
                None | Some(b"null") => out.extend(&field.null),
                Some(_) if field.is_lost_in_stream && row.part != Part::Read => {
                    self.warn(at, field, Loss::NoForm);
                    out.extend(&field.null);
                }
                Some(json) => match field.converter.write_json(out, json) {
                    Some(Outcome::Whole) => {}
                    Some(Outcome::Bent) => self.warn(at, field, Loss::NoForm),
                    None => {
                        out.truncate(before);
                        out.extend(self.lose(at, field, Loss::NoForm)?);
                    }
                },
            }
        }
        close_object(out, start);
        Ok(())
    }

    /// Debezium sends a null, or stops if the field is required.
    #[cold]
    fn lose<'a>(&self, at: usize, field: &'a Field, loss: Loss) -> Result<&'a [u8]> {
        let (problem, hint) = self.describe(at, field, loss);
        let json = field.lost.as_ref().ok_or_else(|| {
            Error::new(format!("{problem}, and the column is NOT NULL")).hint(hint)
        })?;
        self.warn(at, field, loss);
        Ok(json)
    }

    #[cold]
    fn warn(&self, at: usize, field: &Field, loss: Loss) {
        if !field.has_warned.replace(true) {
            let (problem, hint) = self.describe(at, field, loss);
            self.control
                .warn(format_args!("{problem}, so it is lost, as it is in Debezium. {hint}"));
        }
    }

    fn describe(&self, at: usize, field: &Field, loss: Loss) -> (String, &'static str) {
        let (column, table) = (String::from_utf8_lossy(&self.columns[at].name), &self.name);
        let (lack, hint) = match (loss, &field.converter) {
            (Loss::NotLogged, _) => (
                "no placeholder for a large value that was left out",
                "Add [[unchanged]] fetch, or raise any max-value-bytes.",
            ),
            _ if field.is_lost_in_stream => {
                ("no form for a value", "Add [[debezium]] include.unknown.datatypes=true.")
            }
            (_, Converter::Decimal(..)) => {
                ("no form for a value", "Add [[debezium]] decimal.handling.mode=string.")
            }
            (_, Converter::Timestamp(_)) => {
                ("no form for a value", "Add [[debezium]] time.precision.mode=isostring.")
            }
            _ => (
                "no form for a value",
                "Use the native format, or leave the column out with [[options]] tables.",
            ),
        };
        (
            one_line(&format!("Debezium's format has {lack} in column {column} of table {table}")),
            hint,
        )
    }
}

#[derive(Clone, Copy)]
enum Loss {
    NotLogged,
    NoForm,
}

impl Column {
    fn new(described: &Described, properties: &Properties) -> Self {
        let name = described.name.get().as_bytes();
        let field_type = described.definition.field_type(properties);
        Self {
            name: name.into(),
            field: field_type.map(|kind| Field::new(described, kind, properties)),
        }
    }

    #[inline]
    fn field(&self, part: Part) -> Option<&Field> {
        self.field.as_ref().filter(|field| part == Part::Read || !field.is_only_loaded)
    }
}

impl Field {
    fn new(described: &Described, kind: FieldType, properties: &Properties) -> Self {
        let Described { nullable, definition, .. } = described;
        let name = unquote(described.name.get().as_bytes()).unwrap_or_default();
        let default =
            described.default.as_ref().and_then(|sql| default::parse(sql, definition, &kind));
        let shown = default.as_deref().map(String::from_utf8_lossy);
        let replacement = default.clone().filter(|_| properties.replaces_null);
        let lost = replacement.or(nullable.then(|| b"null".into()));
        let is_optional = *nullable
            || matches!(kind.converter, Converter::Shape(shape) if shape.is_always_optional());
        let stand_in = || {
            Buffer::collect(|out| {
                let written = match kind.converter {
                    Converter::ZonedTimestamp(_) => {
                        Converter::ZonedTimestamp(0).write(out, "1970-01-01")
                    }
                    ref converter => converter.write(out, converter.stand_in()),
                };
                if written.is_none() {
                    out.extend(b"null");
                }
            })
        };
        Self {
            label: format!(",{}:", quoted(&name)).into(),
            schema: kind.schema.field(&name, is_optional, shown.as_deref()),
            null: lost.clone().or_else(|| default.clone()).unwrap_or_else(stand_in),
            lost,
            placeholder: definition.placeholder(&kind, properties),
            converter: kind.converter,
            is_lost_in_stream: definition.is_lost_in_stream(properties),
            is_only_loaded: described.generated && described.unique_key.is_none() && !described.key,
            has_warned: Cell::new(false),
        }
    }
}
