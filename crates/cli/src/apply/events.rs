//! The events that change a copy, as they are under `values=text`.

use std::borrow::Cow;
use std::fmt::{self, Display};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::pq::identifier;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl Name {
    pub fn new(schema: &str, table: &str) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.table))
    }
}

impl Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\"{}.{}\"", self.schema, self.table)
    }
}

/// A table as the source describes it. The ledger stores these, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Shape {
    #[serde(flatten)]
    pub name: Name,
    pub table_id: u32,
    #[serde(default)]
    pub columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub attnum: i16,
    #[serde(rename = "type")]
    pub type_name: String,
    pub base_type: String,
    pub key: bool,
    /// The value that rows older than the column have.
    #[serde(default, skip_serializing)]
    pub backfill: Option<String>,
}

impl Shape {
    pub fn key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.key)
    }

    pub fn has_same_columns(&self, other: &Self) -> bool {
        fn essence(column: &Column) -> (i16, &str, &str) {
            (column.attnum, &column.name, &column.type_name)
        }
        self.columns.iter().map(essence).eq(other.columns.iter().map(essence))
    }

    /// The types that are not built in, which are the qualified ones.
    pub fn own_types(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| &*column.type_name).filter(|name| name.contains('.'))
    }
}

#[derive(Deserialize)]
pub struct Ddl {
    pub tag: String,
    pub tables: Vec<DdlTable>,
}

#[derive(Deserialize)]
pub struct DdlTable {
    #[serde(flatten)]
    pub shape: Shape,
    pub previous: Option<Name>,
    #[serde(default)]
    pub dropped: bool,
    pub selected: Option<bool>,
}

#[derive(Deserialize)]
pub struct Truncate {
    pub tables: Vec<Name>,
}

#[derive(Deserialize)]
pub struct Commit<'a> {
    pub time: &'a str,
}

/// An `insert`, `update`, `delete` or `read`.
#[derive(Deserialize)]
pub struct Change<'a> {
    #[serde(borrow)]
    pub schema: Text<'a>,
    pub table: Text<'a>,
    pub key: Option<Fields<'a>>,
    pub old: Option<Fields<'a>>,
    #[serde(default)]
    pub new: Fields<'a>,
    #[serde(default)]
    pub unchanged: Vec<String>,
}

/// Borrowed from the event, unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Names and values, in the table's order.
#[derive(Default)]
pub struct Fields<'a>(pub Vec<(Text<'a>, Option<Text<'a>>)>);

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::with_capacity(16)))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a row")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
