//! A list that is searched by a table's name, at a cost that does not grow with its exact names.

use std::ops::Deref;

use rustc_hash::FxHashMap;

use super::{Item, Pattern};
use crate::TableName;

#[derive(Clone, Debug)]
pub struct Patterns<T> {
    all: Vec<T>,
    /// Indexes in `all`. Of a name that is repeated, the last counts.
    exact: FxHashMap<TableName, usize>,
    wildcards: Vec<usize>,
}

pub type Items = Patterns<Item>;

impl<T: AsRef<Pattern>> Patterns<T> {
    /// The index of the entry that has this very name.
    pub fn position(&self, name: &TableName) -> Option<usize> {
        self.exact.get(name).copied()
    }

    pub fn has_wildcard(&self) -> bool {
        !self.wildcards.is_empty()
    }

    /// The indexes of the entries that match.
    pub fn matching(&self, name: &TableName) -> impl Iterator<Item = usize> {
        let matches = |&index: &usize| self.all[index].as_ref().matches(name);
        self.position(name).into_iter().chain(self.wildcards.iter().copied().filter(matches))
    }
}

impl<T: AsRef<Pattern>> From<Vec<T>> for Patterns<T> {
    fn from(all: Vec<T>) -> Self {
        let mut list = Self { all, ..Self::default() };
        for (index, entry) in list.all.iter().enumerate() {
            match entry.as_ref().exact_name() {
                Some(name) => _ = list.exact.insert(name, index),
                None => list.wildcards.push(index),
            }
        }
        list
    }
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { all: Vec::new(), exact: FxHashMap::default(), wildcards: Vec::new() }
    }
}

impl<T> Deref for Patterns<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.all
    }
}

impl AsRef<Pattern> for Pattern {
    fn as_ref(&self) -> &Pattern {
        self
    }
}

impl AsRef<Pattern> for Item {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

#[test]
fn a_search_finds_what_a_scan_would() {
    let items =
        Items::from(super::parse_tables("a, s.a, *.a, b*, \"b*\"", &str::to_owned).unwrap());
    for schema in ["public", "s", "t"] {
        for table in ["a", "b", "b*", "c"] {
            let name = TableName { schema: schema.into(), table: table.into() };
            let mut found: Vec<_> = items.matching(&name).collect();
            found.sort_unstable();
            let scanned = (0..items.len()).filter(|&index| items[index].pattern.matches(&name));
            assert_eq!(found, scanned.collect::<Vec<_>>(), "{name}");
        }
    }
}
