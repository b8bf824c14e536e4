//! Checks that the names in the options exist, so that a typo or a rename cannot leak data.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use walfeed_core::options::{Item, Items, Pattern};
use walfeed_core::{Error, NamedTable, Oid, Publication, Result, SqlState};

use super::build::compile_filter;
use crate::pg::catalog::{self, Catalogs, publication, relation};
use crate::pg::charset::Charset;
use crate::pg::{guard, report};

const HINT: &str = "Correct the name.";
const IGNORE: &str = "To read across a schema change, use missing-names=ignore.";
pub(super) const IGNORE_RISK: &str = "Without strict=on, that would also send a renamed column \
    bare, if EXCEPT or MASK hides it.";

/// Which items have their filters compiled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Filters {
    /// Enough after DDL, since the table's own plan compiles the filter again.
    None,
    OfExactNames,
    /// Those of patterns too, on every table that they match.
    All,
}

/// Checks a feed's rules before they are stored.
pub fn check_feed(items: &Items, charset: &Charset) -> Result<()> {
    let (mut warned, mut gaps) = (FxHashSet::default(), Gaps::new(items));
    let mut names = Names::new(Filters::All, charset, &mut warned);
    (0..items.len()).try_for_each(|index| names.check_item(items, index, &mut gaps, "feed"))
}

/// What one list's checks remember of its other items, by their indexes.
#[derive(Default)]
pub(super) struct Gaps {
    /// The restricted items whose tables are missing.
    pub missing: BTreeSet<usize>,
    /// The items whose tables may have partitions or parents.
    pub may_have_relatives: BTreeSet<usize>,
}

impl Gaps {
    pub fn new(list: &Items) -> Self {
        Self { missing: BTreeSet::new(), may_have_relatives: (0..list.len()).collect() }
    }
}

pub(super) struct Names<'a> {
    filters: Filters,
    /// Passes over each missing name whose loss can only send less of a strict selection.
    pub ignores_missing: bool,
    charset: &'a Charset,
    warned: &'a mut FxHashSet<Pattern>,
    /// The database's tables, listed only if a pattern needs them.
    tables: Option<Vec<NamedTable>>,
    /// The tables that exact names have led to.
    pub found: Vec<(Oid, Pattern)>,
}

impl<'a> Names<'a> {
    pub fn new(filters: Filters, charset: &'a Charset, warned: &'a mut FxHashSet<Pattern>) -> Self {
        Self { filters, ignores_missing: false, charset, warned, tables: None, found: Vec::new() }
    }

    pub fn check_item(
        &mut self,
        list: &Items,
        index: usize,
        gaps: &mut Gaps,
        option: &str,
    ) -> Result<()> {
        let item = &list[index];
        let matches = self.matching(&item.pattern);
        let is_exact = item.pattern.exact().is_some();
        match matches[..] {
            _ if !item.is_restricted() => {}
            _ if !is_exact => self.check_guarded_columns(item, &matches)?,
            [table] => {
                gaps.missing.remove(&index);
                if !self.ignores_missing {
                    self.check_columns(item, table)?;
                }
            }
            _ if self.could_select_another(list, gaps) => {
                let message = format!("table {} does not exist", item.pattern);
                return Err(Error::new(SqlState::UNDEFINED_TABLE, message)
                    .detail("Another item could select it under another name, without these restrictions.")
                    .hint(HINT)
                    .of_rule());
            }
            _ => _ = gaps.missing.insert(index),
        }
        let needed = if is_exact { Filters::OfExactNames } else { Filters::All };
        if let Some(sql) =
            item.filter.as_ref().filter(|_| self.filters >= needed && !self.ignores_missing)
        {
            for &table in &matches {
                compile_filter(sql, &[table], &item.pattern, self.charset)?;
            }
        }
        if matches.is_empty() {
            self.warn(&item.pattern, option);
        }
        Ok(())
    }

    pub fn check_exclusion(&mut self, pattern: &Pattern) {
        if self.excludes_nothing(pattern) {
            self.warn(pattern, "exclude-tables");
        }
    }

    /// Excluding everything is a way to read messages alone, even where there is no table.
    pub fn excludes_nothing(&mut self, pattern: &Pattern) -> bool {
        !pattern.is_everything() && self.matching(pattern).is_empty()
    }

    fn warn(&mut self, pattern: &Pattern, option: &str) {
        if !self.ignores_missing && self.warned.insert(pattern.clone()) {
            report::warn(&matches_nothing(pattern, option));
        }
    }

    fn matching(&mut self, pattern: &Pattern) -> Vec<Oid> {
        guard::check_for_interrupts();
        let charset = self.charset;
        if let Some((schema, table)) = pattern.exact() {
            let [schema, table] = [schema, table].map(|name| charset.encode_lossy(name));
            let table = catalog::relation_by_name(&schema, &table);
            let table = table.filter(|&table| catalog::is_table(table));
            self.found.extend(table.map(|table| (table, pattern.clone())));
            return Vec::from_iter(table);
        }
        let list =
            || Catalogs::NOW.logged_tables().iter().map(|each| each.named(charset)).collect();
        let tables = self.tables.get_or_insert_with(list).iter();
        tables.filter(|each| pattern.matches(&each.name)).map(|each| each.oid).collect()
    }

    /// Whether some item could select a renamed table: it is a pattern, or has partitions or parents.
    fn could_select_another(&mut self, list: &Items, gaps: &mut Gaps) -> bool {
        let has_relatives = |&table: &Oid| {
            Catalogs::NOW.lineage(table).len() > 1 || !Catalogs::NOW.children(table).is_empty()
        };
        while let Some(&index) = gaps.may_have_relatives.first() {
            if list.has_wildcard() || self.matching(&list[index].pattern).iter().any(has_relatives)
            {
                return true;
            }
            gaps.may_have_relatives.remove(&index);
        }
        false
    }

    fn column_names(&self, table: Oid) -> Result<Vec<String>> {
        let attributes = relation::attributes(table)?;
        Ok(attributes.iter().map(|attribute| self.charset.decode_lossy(&attribute.name)).collect())
    }

    fn check_columns(&self, item: &Item, table: Oid) -> Result<()> {
        let present = self.column_names(table)?;
        let is_missing = |column: &&String| !present.contains(column);
        let guarded = item.guarded_columns().find(is_missing);
        let Some(column) = guarded.or(item.columns.iter().flatten().find(is_missing)) else {
            return Ok(());
        };
        let message = format!("column \"{column}\" of table {} does not exist", item.pattern);
        let error = Error::new(SqlState::UNDEFINED_COLUMN, message).hint(HINT).of_rule();
        Err(if guarded.is_some() {
            error
        } else {
            error.further_hint(IGNORE).further_hint(IGNORE_RISK)
        })
    }

    fn check_guarded_columns(&self, item: &Item, tables: &[Oid]) -> Result<()> {
        let mut unseen: Vec<_> = item.guarded_columns().collect();
        for &table in tables {
            if unseen.is_empty() {
                break;
            }
            let present = self.column_names(table)?;
            unseen.retain(|column| !present.contains(column));
        }
        unseen.first().map_or(Ok(()), |column| {
            let message =
                format!("no table that matches {} has a column \"{column}\"", item.pattern);
            Err(Error::new(SqlState::UNDEFINED_COLUMN, message).hint(HINT).of_rule())
        })
    }
}

fn matches_nothing(pattern: &Pattern, option: &str) -> Error {
    let error =
        Error::new(SqlState::WARNING, format!("{pattern} in option \"{option}\" matches no table"))
            .hint("Names fold to lower case unless quoted, and the default schema is public.");
    match option {
        "exclude-tables" => error.further_hint(
            "The table that was meant is sent. For private data use strict=on, which sends only what is named.",
        ),
        _ => error,
    }
}

/// The names in `exclude-tables` that match no table.
pub(super) fn idle_exclusions(excluded: &[Pattern], charset: &Charset) -> Vec<(Pattern, Error)> {
    let mut warned = FxHashSet::default();
    let mut names = Names::new(Filters::None, charset, &mut warned);
    let idle = excluded.iter().filter(|pattern| names.excludes_nothing(pattern));
    idle.map(|pattern| (pattern.clone(), matches_nothing(pattern, "exclude-tables"))).collect()
}

/// A missing publication is an error, since to go on would pass over its changes for good.
pub(super) fn publications(
    catalogs: Catalogs,
    names: &[String],
    ignore_missing: bool,
    charset: &Charset,
) -> Result<Vec<Publication>> {
    let name_of = |publication: &Publication| charset.decode_lossy(&publication.name);
    let mut found = publication::all(catalogs);
    found.retain(|publication| names.contains(&name_of(publication)));
    let is_missing = |name: &&String| !found.iter().any(|each| name_of(each) == **name);
    let Some(name) = names.iter().find(is_missing).filter(|_| !ignore_missing) else {
        return Ok(found);
    };
    Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("publication \"{name}\" does not exist"))
        .detail("Publications are read as they were when the change was made.")
        .hint(HINT)
        .further_hint(IGNORE)
        .further_hint(IGNORE_RISK))
}
