//! The fields of the events that are about whole tables.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use walfeed_core::partial::Partial;

use super::types::TypeDefinition;
use crate::pq::identifier;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: &str, table: &str) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    /// Quoted and qualified.
    pub fn sql(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.table))
    }
}

impl Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\"{}.{}\"", self.schema, self.table)
    }
}

/// A table as a `relation` or `ddl` event describes it. `apply` stores this as JSON in the target,
/// so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    #[serde(flatten)]
    pub name: TableName,
    /// The table's OID.
    pub table_id: u32,
    #[serde(default)]
    pub columns: Vec<Column>,
    /// Each after those that it is made from. It needs the option `apply-details`.
    #[serde(default, skip_serializing)]
    pub types: Option<Vec<TypeDefinition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub attnum: i16,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The type under any domains.
    pub base_type: String,
    /// The OID of a type that is not built in. It needs the option `apply-details`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub type_id: Option<u32>,
    /// Release 1.0.0 stored neither this nor the next.
    #[serde(default)]
    pub nullable: Option<bool>,
    #[serde(default)]
    pub generated: Option<bool>,
    /// Whether it is part of the key by which events identify a row.
    pub key: bool,
    /// The method, if it is masked. Release 1.0.0 of the plugin does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<String>,
    /// Tells the keys of the mask `hash` apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask_key: Option<String>,
    /// The value in rows older than the column (`attmissingval`). Parsing it needs `values=text`.
    #[serde(default, skip_serializing)]
    pub backfill: Option<String>,
}

impl Column {
    /// A type can be renamed, and another can take its name.
    pub fn has_type_of(&self, other: &Self) -> bool {
        fn modifier(name: &str) -> &str {
            let unquoted = name.rsplit('"').next().unwrap_or_default();
            unquoted.find('(').map_or("", |start| &unquoted[start..])
        }
        match self.type_id.zip(other.type_id) {
            Some((one, two)) => {
                one == two && modifier(&self.type_name) == modifier(&other.type_name)
            }
            None => self.type_name == other.type_name && self.base_type == other.base_type,
        }
    }
}

impl Relation {
    pub fn key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.key)
    }

    pub fn has_same_columns(&self, other: &Self) -> bool {
        let is_same = |(one, two): (&Column, &Column)| {
            one.attnum == two.attnum && one.name == two.name && one.has_type_of(two)
        };
        self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(is_same)
    }

    pub fn mask_key(&self) -> Option<&str> {
        self.columns.iter().find_map(|column| column.mask_key.as_deref())
    }

    /// The column types that are not built in. The plugin qualifies only those with a schema.
    pub fn user_types(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| &*column.type_name).filter(|name| name.contains('.'))
    }
}

#[derive(Deserialize)]
pub struct Ddl {
    /// The command tag, such as `ALTER TABLE`.
    pub tag: String,
    pub tables: Vec<DdlTable>,
    /// It needs the option `apply-details`.
    #[serde(default)]
    pub partitions: Vec<Partition>,
}

/// A partition or a partitioned table that a statement changed, as it is afterwards.
#[derive(Deserialize)]
pub struct Partition {
    #[serde(flatten)]
    pub name: TableName,
    pub table_id: u32,
    pub dropped: bool,
    pub parent_id: Option<u32>,
    /// `FOR VALUES ...` or `DEFAULT`, unless that would show values of a hidden column.
    pub bound: Option<String>,
    /// What follows `PARTITION BY`, if it is partitioned by plain columns.
    pub key: Option<String>,
}

#[derive(Deserialize)]
pub struct DdlTable {
    #[serde(flatten)]
    pub relation: Relation,
    /// Its name before the statement, if that renamed or moved it.
    pub previous: Option<TableName>,
    #[serde(default)]
    pub dropped: bool,
    /// `Some(false)` if the statement took it out of the selection.
    pub selected: Option<bool>,
}

#[derive(Deserialize)]
pub struct Truncate {
    pub tables: Vec<TableName>,
}

#[derive(Deserialize)]
pub struct Resync {
    #[serde(flatten)]
    pub name: TableName,
    pub reason: String,
    /// `None` if it concerns the whole table.
    pub partial: Option<Partial>,
}
