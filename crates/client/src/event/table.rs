//! The fields of the events that are about whole tables.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use walfeed_core::partial::Partial;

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub attnum: i16,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The type under any domains.
    pub base_type: String,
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

impl Relation {
    pub fn key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.key)
    }

    pub fn has_same_columns(&self, other: &Self) -> bool {
        fn identity(column: &Column) -> (i16, &str, &str) {
            (column.attnum, &column.name, &column.type_name)
        }
        self.columns.iter().map(identity).eq(other.columns.iter().map(identity))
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
