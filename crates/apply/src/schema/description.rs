//! What is known of a table in the target.

use std::rc::Rc;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::{identifier, literal};
use walfeed_core::partial::Bound;

/// A query for text that changes with the columns of the table whose OID is `c.oid`.
pub const SIGNATURE: &str = "
    SELECT coalesce(sum(hashtextextended(concat_ws(' ', attname, atttypid, atttypmod, attgenerated), attnum)), 0)::text
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0";

/// A table as the target's catalogs have it. Its owner may have made or changed it by hand.
#[derive(Default)]
pub struct TargetTable {
    pub oid: u32,
    /// As [`SIGNATURE`] gives it.
    pub signature: String,
    /// The name for UPDATE, DELETE and TRUNCATE. Unless the table is partitioned it has `ONLY`,
    /// since inheritance children are copied as tables of their own.
    pub only_name: String,
    pub columns: Vec<TargetColumn>,
    /// Only those that fire under our `session_replication_role`.
    pub has_triggers: bool,
    /// Whether a check of it or of a domain calls a user's function, which may read any table.
    pub has_reading_checks: bool,
    /// Whether a foreign key points to it.
    pub is_referenced: bool,
    /// Whether the session has `session_replication_role = replica`, so that no foreign key acts.
    pub is_replica: bool,
    /// The tables whose foreign keys would change their rows when one of this table goes.
    pub cascades_to: Vec<TableName>,
    pub is_partition: bool,
    pub primary_key_name: Option<String>,
    pub indexes: Vec<Index>,
    /// Whether an extension's script created it.
    pub is_extension_member: bool,
    /// For an extension's configuration table: the clause that picks the users' rows, as for `pg_dump`.
    pub extension_rows: Option<String>,
}

#[derive(Default, serde::Deserialize)]
pub struct Index {
    /// An expression, or a column of an exclusion constraint, has no name here, so that it never
    /// counts as part of the key.
    pub columns: Vec<String>,
    /// Or an exclusion constraint's.
    pub is_unique: bool,
    pub is_deferrable: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetColumn {
    pub name: String,
    pub type_name: String,
    /// The type under any domains.
    pub base_type: String,
    /// That without a typmod. A cast to it never truncates a value.
    pub bare_type: String,
    pub bare_oid: u32,
    pub is_enum: bool,
    /// The equality operator of its index, and a COLLATE clause if that index needs one.
    pub operator: String,
    pub collation: String,
    pub is_generated: bool,
    pub is_identity: bool,
    pub is_always_identity: bool,
    pub is_not_null: bool,
    pub is_inherited: bool,
    pub in_primary_key: bool,
}

impl TargetColumn {
    /// SQL that compares two values of the column as its index does. A bare `=` would go by the
    /// search path, which may lack an extension's operator.
    pub fn equals(&self, one: &str, other: &str) -> String {
        let Self { bare_type, operator, collation, .. } = self;
        format!("{one}::{bare_type} {collation} {operator} {other}::{bare_type}")
    }
}

impl TargetTable {
    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The column that takes this one's values.
    pub fn column_for(&self, table: &TableName, source: &Column) -> Result<&TargetColumn> {
        let subject = format!("column \"{}\" of table {table}", source.name);
        match self.column(&source.name) {
            None => Err(Error::new(format!("{subject} is not in the target")).hint(
                "Add it there, have it added and loaded with [[reload]], or add [[options]] ddl=on.",
            )),
            Some(column) if column.is_generated && source.generated == Some(false) => {
                Err(Error::new(format!("{subject} is generated in the target, and not at the source"))
                    .hint(format!(
                        "Leave it out with EXCEPT. Or, to have it take the source's values, run: \
                         ALTER TABLE {} ALTER {} DROP EXPRESSION;",
                        table.sql(),
                        identifier(&source.name)
                    )))
            }
            Some(column) => Ok(column),
        }
    }

    /// For an extension's table: a condition that the row with these columns is not its script's.
    pub fn is_users_row(&self, name: &TableName, columns: &str) -> Option<String> {
        let (clause, alias) = (self.extension_rows.as_ref()?, identifier(&name.table));
        Some(format!("EXISTS (SELECT FROM (SELECT {columns}) AS {alias} {clause}\n)"))
    }

    pub fn fires_foreign_keys(&self) -> bool {
        self.is_referenced && !self.is_replica
    }

    /// The columns that should be unique, if they have an index that does not see to that. Without a
    /// key in the events, that can only be a deferrable primary key.
    pub fn unchecked_key(&self, key: &[&str]) -> &[String] {
        let key = if key.is_empty() { self.primary_key().collect() } else { key.to_vec() };
        let is_within = |index: &&Index| index.columns.iter().all(|name| key.contains(&&**name));
        let mut on_key = self.indexes.iter().filter(is_within);
        let is_checked =
            |index: &Index| index.is_unique && !(index.is_deferrable && self.is_replica);
        let is_whole = |index: &&Index| index.columns.len() == key.len();
        match on_key.clone().any(is_checked) {
            true => &[],
            false => on_key.find(is_whole).map_or(&[], |index| &index.columns),
        }
    }

    pub fn primary_key(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.in_primary_key).map(|column| &*column.name)
    }

    /// Whether changes to rows with different keys must keep their order: a trigger or a check
    /// could see it, and so could a unique index that does not include the whole key.
    pub fn is_order_sensitive(&self, key: &[&str]) -> bool {
        self.has_triggers || self.has_reading_checks || !self.has_no_other_unique_index(key)
    }

    /// Whether a load can write its rows over the old ones. Otherwise one of those could stand in the
    /// way, could not be found quickly, or could keep an identity that an UPDATE cannot set.
    pub fn can_be_overwritten(&self, key: &[&str]) -> bool {
        let is_fixed =
            |column: &TargetColumn| column.is_always_identity && !key.contains(&&*column.name);
        self.indexes.iter().any(|index| index.is_unique)
            && self.extension_rows.is_none()
            && self.has_no_other_unique_index(key)
            && !self.columns.iter().any(is_fixed)
    }

    /// Whether two rows with different keys can never conflict.
    fn has_no_other_unique_index(&self, key: &[&str]) -> bool {
        let holds_key = |index: &Index| {
            !key.is_empty()
                && key.iter().all(|name| index.columns.iter().any(|column| column == name))
        };
        self.indexes.iter().filter(|index| index.is_unique).all(holds_key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its changes are applied.
    Following,
    /// It awaits a load, or is being loaded aside. Readers see its rows as they were.
    Stale,
    /// It is being loaded in place, and its changes are applied meanwhile.
    Loading,
    /// The source no longer reports it.
    Unselected,
}

impl State {
    pub fn takes_changes(self) -> bool {
        matches!(self, Self::Following | Self::Loading)
    }
}

/// A row of `walfeed_apply.tables`: what one source has done to a table.
#[derive(Clone)]
pub struct Entry {
    pub state: State,
    /// The OID of the source's table that now has this name.
    pub table_id: Option<u32>,
    /// The source's row filter, which all of its rows satisfy.
    pub row_filter: Option<String>,
    /// The description that the target's table was last made to match.
    pub relation: Option<Rc<Relation>>,
    /// While it is loading over old rows: the table, beside the metadata, of the keys written so far.
    pub written_keys: Option<String>,
}

/// Another source that feeds the same table.
pub struct OtherSource {
    /// The name of its replication origin.
    pub origin: String,
    pub row_filter: Option<String>,
    pub relation: Option<Relation>,
}

/// A condition for the rows of the source's partition that has these bounds.
pub fn within_bounds(bounds: &[Bound]) -> String {
    let tests = bounds.iter().map(|bound| {
        let column = identifier(bound.column());
        match bound {
            Bound::Range { from, to, .. } => {
                let ends = [(">=", from), ("<", to)].into_iter();
                let ends = ends.filter_map(|(test, end)| {
                    Some(format!(" AND {column} {test} {}", literal(end.as_ref()?)))
                });
                format!("{column} IS NOT NULL{}", ends.collect::<String>())
            }
            Bound::List { values, .. } => {
                let tests = values.iter().map(|value| match value {
                    Some(value) => format!("{column} = {}", literal(value)),
                    None => format!("{column} IS NULL"),
                });
                format!("({})", tests.collect::<Vec<_>>().join(" OR "))
            }
        }
    });
    tests.collect::<Vec<_>>().join(" AND ")
}

/// For a change that would break the table for its other sources.
pub fn refuse_if_shared(others: &[OtherSource], name: &TableName, action: &str) -> Result<()> {
    let Some(OtherSource { origin, .. }) = others.last() else { return Ok(()) };
    Err(Error::new(format!("table {name} is also fed by {origin}, so apply will not {action}"))
        .hint("Make the change in the target once every source has reached it, and run again."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unique_index_without_the_whole_key_makes_the_order_matter() {
        let with_index = |columns: &[&str]| TargetTable {
            indexes: vec![Index {
                columns: columns.iter().map(|&name| name.into()).collect(),
                is_unique: true,
                ..Index::default()
            }],
            ..TargetTable::default()
        };
        assert!(!with_index(&["b", "a", "c"]).is_order_sensitive(&["a", "b"]));
        assert!(with_index(&["a"]).is_order_sensitive(&["a", "b"]));
        assert!(with_index(&["a"]).is_order_sensitive(&[]));
        assert!(!TargetTable::default().is_order_sensitive(&[]));
    }
}
