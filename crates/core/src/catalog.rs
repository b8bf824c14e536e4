//! Plain copies of what the catalogs say. The plugin reads them, and decisions are made from them.

use std::fmt;

use crate::action::{Action, Actions};

pub type Oid = u32;

/// A table's schema and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\"{}.{}\"", self.schema, self.table)
    }
}

#[derive(Clone, Debug)]
pub struct NamedTable {
    pub oid: Oid,
    pub name: TableName,
    pub is_partitioned: bool,
    pub is_partition: bool,
}

/// A column that has not been dropped.
#[derive(Clone, Default)]
pub struct Attribute {
    /// In the database's encoding.
    pub name: Vec<u8>,
    pub number: i16,
    pub type_oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
    pub not_null: bool,
    pub generated: bool,
    /// A generated column that is computed when read, so the log never holds it.
    pub is_virtual: bool,
}

impl Attribute {
    /// Its index in a row.
    pub fn index(&self) -> usize {
        self.number as usize - 1
    }
}

/// A replica identity: what the log holds of a row's old version. Columns go by number.
pub enum Identity {
    Nothing,
    Key(Vec<i16>),
    Full { primary_key: Option<Vec<i16>> },
}

#[derive(PartialEq)]
pub struct Publication {
    pub oid: Oid,
    pub name: Vec<u8>,
    pub all_tables: bool,
    pub via_root: bool,
    pub stored_generated: bool,
    pub actions: Actions,
}

impl Publication {
    /// The existing rows are loaded whatever the actions, as a subscription loads them.
    pub fn publishes(&self, action: Action) -> bool {
        action == Action::Read || self.actions.has(action)
    }
}

/// A row of `pg_publication_rel`.
#[derive(Clone, PartialEq)]
pub struct Membership {
    pub publication: Oid,
    /// The row filter, as a `pg_node_tree`.
    pub filter: Option<Vec<u8>>,
    pub columns: Option<Vec<i16>>,
}

/// The publications that list one table.
#[derive(Clone, Default)]
pub struct Listings {
    pub by_name: Vec<Membership>,
    pub by_schema: Vec<Oid>,
}

impl Listings {
    pub fn publications(&self) -> impl Iterator<Item = Oid> {
        self.by_name.iter().map(|each| each.publication).chain(self.by_schema.iter().copied())
    }
}
