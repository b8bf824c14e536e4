//! What is known of a table in the target.

use std::rc::Rc;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Relation, TableName};
use walfeed_client::pq::{identifier, literal};
use walfeed_core::partial::Bound;

/// A table as the target's catalogs have it. Its owner may have made or changed it by hand.
#[derive(Default)]
pub struct TargetTable {
    /// The name for UPDATE, DELETE and TRUNCATE. Unless the table is partitioned it has `ONLY`,
    /// since inheritance children are copied as tables of their own.
    pub only_name: String,
    pub columns: Vec<TargetColumn>,
    /// Only those that fire under our `session_replication_role`.
    pub has_triggers: bool,
    /// Whether a foreign key points to it.
    pub is_referenced: bool,
    pub primary_key_name: Option<String>,
    /// The columns of each unique index and exclusion constraint.
    pub unique_indexes: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetColumn {
    pub name: String,
    pub type_name: String,
    /// The type without domains or a typmod. A cast to it never truncates a value.
    pub bare_type: String,
    pub is_generated: bool,
    pub is_always_identity: bool,
    pub in_primary_key: bool,
}

impl TargetTable {
    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.in_primary_key).map(|column| &*column.name)
    }

    /// Whether changes to rows with different keys must keep their order: a trigger could see it,
    /// and so could a unique index that does not include the whole key.
    pub fn is_order_sensitive(&self, key: &[&str]) -> bool {
        self.has_triggers || !self.has_no_other_unique_index(key)
    }

    /// Whether a load can write its rows over the old ones. Otherwise one of those could stand in the
    /// way, could not be found quickly, or could keep an identity that an UPDATE cannot set.
    pub fn can_be_overwritten(&self, key: &[&str]) -> bool {
        let is_fixed =
            |column: &TargetColumn| column.is_always_identity && !key.contains(&&*column.name);
        !self.unique_indexes.is_empty()
            && self.has_no_other_unique_index(key)
            && !self.columns.iter().any(is_fixed)
    }

    /// Whether two rows with different keys can never conflict.
    fn has_no_other_unique_index(&self, key: &[&str]) -> bool {
        let holds_key = |index: &Vec<String>| {
            !key.is_empty() && key.iter().all(|name| index.iter().any(|column| column == name))
        };
        self.unique_indexes.iter().all(holds_key)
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
            unique_indexes: vec![columns.iter().map(|&name| name.into()).collect()],
            ..TargetTable::default()
        };
        assert!(!with_index(&["b", "a", "c"]).is_order_sensitive(&["a", "b"]));
        assert!(with_index(&["a"]).is_order_sensitive(&["a", "b"]));
        assert!(with_index(&["a"]).is_order_sensitive(&[]));
        assert!(!TargetTable::default().is_order_sensitive(&[]));
    }
}
