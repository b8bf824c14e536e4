//! What a run would send beyond the earlier ones. All are applied to the source as it is today, so
//! DDL and edits of feeds and publications make no difference, and only the options do.

use std::collections::{BTreeSet, HashSet};

use walfeed_core::options::{Item, Items, MaskMethod, Selection};
use walfeed_core::plan::select::{Selected, Selector};
use walfeed_core::{Listings, NamedTable};

use crate::event::TableName;

pub struct Run {
    pub selection: Selection,
    /// The feed's rules and the publications' tables, if it has such and they can be read.
    pub feed: Option<Items>,
    pub published: Option<Items>,
}

pub struct Table {
    /// The table, then its ancestors from the nearest up.
    pub lineage: Vec<NamedTable>,
    pub columns: Vec<String>,
}

/// From worst to mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// It shows a column that was hidden or masked.
    Reveals,
    /// It drops a row filter, or selects every table.
    Widens,
    Differs,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub kind: Kind,
    pub table: Option<TableName>,
    pub text: String,
}

#[derive(Default)]
pub struct Outcome {
    pub changes: BTreeSet<Change>,
    pub remasked: Vec<TableName>,
    /// The earlier runs, by index, that are the last to have selected some table.
    pub still_needed: BTreeSet<usize>,
}

/// What one run sends of one table: the rules of its lists, and those of its publications.
struct Rules<'a> {
    listed: Selected<'a>,
    published: Vec<&'a Item>,
}

impl Run {
    fn rules(&self, table: &Table) -> Option<Rules<'_>> {
        let mut selection =
            Selector { selection: &self.selection, feed: self.feed.as_ref(), publications: None }
                .select(table.lineage.clone(), |_| Listings::default())?;
        let mut published = Vec::new();
        if let Some(items) = &self.published {
            let listed =
                |(level, each): (usize, &NamedTable)| Some((level, items.position(&each.name)?));
            let (level, index) = selection.lineage.iter().enumerate().rev().find_map(listed)?;
            selection.level = selection.level.min(level);
            published.push(&items[index]);
        }
        Some(Rules { listed: selection, published })
    }

    fn items(&self) -> impl Iterator<Item = &Item> {
        [&self.selection.tables, &self.feed].into_iter().flatten().flat_map(|items| items.iter())
    }
}

impl Rules<'_> {
    fn name(&self) -> TableName {
        let name = &self.listed.reported().name;
        TableName::new(&name.schema, &name.table)
    }

    /// `None` if the column is not sent.
    fn mask(&self, column: &str) -> Option<Option<MaskMethod>> {
        let is_sent =
            self.listed.keeps(column) && self.published.iter().all(|item| item.keeps(column));
        is_sent.then(|| self.listed.mask(column))
    }

    fn filters(&self) -> BTreeSet<&str> {
        let published = self.published.iter().filter_map(|item| item.filter.as_deref());
        self.listed.filters().into_iter().chain(published).collect()
    }
}

/// `earlier` starts with the last run.
pub fn compare(new: &Run, earlier: &[Run], tables: &[Table]) -> Outcome {
    let mut outcome = Outcome::default();
    let selects_all = outcome.compare_options(&new.selection, &earlier[0]);
    let gone = gone_tables(earlier, tables);
    for table in tables.iter().chain(&gone) {
        let last = earlier.iter().enumerate().find_map(|(at, run)| Some((at, run.rules(table)?)));
        let Some(now) = new.rules(table) else {
            outcome.still_needed.extend(last.map(|(at, _)| at));
            continue;
        };
        if !selects_all && last.as_ref().is_none_or(|(at, _)| *at > 0) {
            outcome.add(
                Kind::Differs,
                Some(now.name()),
                format!("table {} is selected too", now.name()),
            );
        }
        if let Some((_, before)) = last {
            outcome.compare_rules(&now, &before, table);
        }
    }
    outcome.remasked.sort_unstable();
    outcome.remasked.dedup();
    outcome
}

/// A table that has been dropped or renamed may still have changes in the slot.
fn gone_tables(earlier: &[Run], tables: &[Table]) -> Vec<Table> {
    let mut known: HashSet<_> = tables.iter().map(|table| table.lineage[0].name.clone()).collect();
    let restricted = earlier.iter().flat_map(Run::items).filter(|item| item.is_restricted());
    let table = |item: &Item| {
        let name = item.pattern.exact_name().filter(|name| known.insert(name.clone()))?;
        let lineage = vec![NamedTable { oid: 0, name, is_partitioned: false, is_partition: false }];
        Some(Table { lineage, columns: Vec::new() })
    };
    restricted.filter_map(table).collect()
}

impl Outcome {
    fn add(&mut self, kind: Kind, table: Option<TableName>, text: String) {
        self.changes.insert(Change { kind, table, text });
    }

    /// Returns whether it selects every table, where the last run did not.
    fn compare_options(&mut self, new: &Selection, last: &Run) -> bool {
        let old = &last.selection;
        if let Some(name) =
            old.feed.as_ref().filter(|_| last.feed.is_none() && new.feed != old.feed)
        {
            self.add(
                Kind::Reveals,
                None,
                format!("feed \"{name}\" is left out, and cannot be read to see what it hid"),
            );
        }
        if old.publications.is_some()
            && last.published.is_none()
            && new.publications != old.publications
        {
            self.add(
                Kind::Reveals,
                None,
                "a publication is gone, so what it hid cannot be seen".into(),
            );
        }
        if old.is_strict() && !new.is_strict() {
            self.add(Kind::Differs, None, "option \"strict\" is off".into());
        }
        let selects_all =
            (old.names_tables() && !new.names_tables()) || (old.narrows() && !new.narrows());
        if selects_all {
            self.add(Kind::Widens, None, "every table is selected".into());
        }
        selects_all
    }

    fn compare_rules(&mut self, now: &Rules, before: &Rules, table: &Table) {
        let name = now.name();
        // The slot may still have rows with a column that has since been dropped or renamed. Of a table
        // that is gone, the empty name stands for any column that a list left out.
        let former = before.listed.guarded_columns().map(String::as_str);
        let unknown = table.columns.is_empty().then_some("");
        let columns: BTreeSet<_> =
            table.columns.iter().map(String::as_str).chain(former).chain(unknown).collect();
        for column in columns {
            let (was, is) = (before.mask(column), now.mask(column));
            if was.zip(is).is_some_and(|(was, is)| was != is) {
                self.remasked.push(name.clone());
            }
            let state = match (was, is) {
                (_, None | Some(Some(MaskMethod::Null))) | (Some(None), _) => continue,
                (None, _) => "was hidden",
                (was, is) if was != is => "was masked",
                _ => continue,
            };
            let column = if column.is_empty() {
                "any other column".into()
            } else {
                format!("column \"{column}\"")
            };
            self.add(
                Kind::Reveals,
                Some(name.clone()),
                format!("{column} of table {name} {state}"),
            );
        }
        let (old, new) = (before.filters(), now.filters());
        if new.len() < old.len() && new.is_subset(&old) {
            self.add(
                Kind::Widens,
                Some(name.clone()),
                format!("table {name} has lost a row filter"),
            );
        } else if new != old {
            self.add(
                Kind::Differs,
                Some(name.clone()),
                format!("table {name} has another row filter"),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::{Differs, Reveals, Widens};
    use super::*;
    use crate::options::PluginOptions;
    use crate::selection::choice::Choice;

    fn run(options: &str) -> Run {
        let options =
            PluginOptions::from_iter(options.split(';').filter_map(|pair| pair.split_once('=')));
        Run {
            selection: Choice::of(&options).unwrap().parse().unwrap(),
            feed: None,
            published: None,
        }
    }

    /// `p` and its partition `p1`, and `u`, each with the columns `id` and `ssn`.
    fn outcome(new: &str, earlier: &[&str]) -> Outcome {
        let named = |table: &&str| NamedTable {
            oid: 0,
            name: walfeed_core::TableName { schema: "public".into(), table: (*table).into() },
            is_partitioned: *table == "p",
            is_partition: *table == "p1",
        };
        let table = |names: &[&str]| Table {
            lineage: names.iter().map(named).collect(),
            columns: vec!["id".into(), "ssn".into()],
        };
        let earlier: Vec<_> = earlier.iter().copied().map(run).collect();
        compare(&run(new), &earlier, &[table(&["p"]), table(&["p1", "p"]), table(&["u"])])
    }

    #[test]
    fn the_worst_change_between_two_runs() {
        for (old, new, expected) in [
            ("tables=u (id)", "tables=u EXCEPT (ssn)", None),
            ("tables=u", "tables=u MASK (ssn hash)", None),
            ("tables=u (id)", "tables=u MASK (ssn null)", None),
            ("tables=u, p", "tables=u", None),
            ("tables=u (id)", "tables=u (id, ssn) MASK (ssn hash)", Some(Reveals)),
            ("tables=u MASK (ssn hash)", "tables=u MASK (ssn last4)", Some(Reveals)),
            ("tables=u MASK (ssn null)", "", Some(Reveals)),
            ("tables=* EXCEPT (ssn)", "tables=u", Some(Reveals)),
            ("tables=p (id)", "tables=p1", Some(Reveals)),
            ("tables=u MASK (renamed null)", "tables=u", Some(Reveals)),
            ("tables=dropped (id)", "tables=*", Some(Reveals)),
            ("feed=unreadable", "tables=u", Some(Reveals)),
            ("tables=u WHERE (id > 1)", "tables=u", Some(Widens)),
            ("tables=u", "exclude-tables=p", Some(Widens)),
            ("exclude-tables=u", "", Some(Widens)),
            ("tables=u WHERE (id > 1)", "tables=u WHERE (id > 2)", Some(Differs)),
            ("tables=u", "tables=u, p", Some(Differs)),
            ("tables=u (id);strict=on", "tables=u (id)", Some(Differs)),
        ] {
            let worst = outcome(new, &[old]).changes.first().map(|change| change.kind);
            assert_eq!(worst, expected, "from {old} to {new}");
        }
    }

    #[test]
    fn a_table_keeps_its_rules_while_it_is_not_selected() {
        assert_eq!(
            Vec::from_iter(outcome("tables=p", &["tables=p, u (id)", "tables=u"]).still_needed),
            [0]
        );
        let back = outcome("tables=p, u", &["tables=p", "tables=p, u (id)"]);
        assert_eq!(back.changes.first().unwrap().kind, Reveals);
        assert!(back.still_needed.is_empty());
    }
}
