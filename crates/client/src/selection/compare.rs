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
    /// The tables of which a copy would be wrong: their masks differ, or the last run left them out.
    pub outdated: Vec<TableName>,
    /// The tables that the last run left out.
    pub added: Vec<TableName>,
    /// The earlier runs, by index, that are the last to have selected or excluded some table.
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

    /// The name under which it sends the table's rows, if it does.
    pub fn reported_name(&self, table: &Table) -> Option<TableName> {
        self.rules(table).map(|rules| rules.name())
    }

    fn excludes(&self, table: &Table) -> bool {
        let own =
            if table.lineage[0].is_partition { &table.lineage[..] } else { &table.lineage[..1] };
        own.iter().any(|each| self.selection.exclude.matching(&each.name).next().is_some())
    }

    fn names(&self, name: &walfeed_core::TableName) -> bool {
        [&self.selection.tables, &self.feed]
            .into_iter()
            .flatten()
            .any(|items| items.position(name).is_some())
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
    let phantoms = gone.iter().map(|(_, _, table)| table);
    for table in tables.iter().chain(phantoms) {
        let verdict = |(at, run): (usize, &'_ Run)| {
            (run.excludes(table) || run.rules(table).is_some()).then_some(at)
        };
        let last = earlier.iter().enumerate().find_map(verdict);
        let Some(now) = new.rules(table) else {
            outcome.still_needed.extend(last.filter(|_| !new.excludes(table)));
            continue;
        };
        let name = now.name();
        if earlier[0].rules(table).is_none() {
            outcome.added.push(name.clone());
            if !selects_all {
                outcome.add(
                    Kind::Differs,
                    Some(name.clone()),
                    format!("table {name} is selected too"),
                );
            }
        }
        match last.map(|at| earlier[at].rules(table)) {
            Some(Some(before)) => {
                outcome.compare_rules(&now, &before, table, &format!("table {name}"))
            }
            Some(None) => {
                outcome.add(Kind::Reveals, Some(name.clone()), format!("table {name} was excluded"))
            }
            None => {}
        }
        // Names are all that is stored, so any table with the columns of one that is gone may be that.
        for (run, item, former) in
            gone.iter().filter(|(run, item, _)| may_be_renamed(item, run, new, table))
        {
            let subject = format!("table {name}, if it is the former {},", item.pattern);
            run.rules(former)
                .inspect(|before| outcome.compare_rules(&now, before, table, &subject));
        }
    }
    outcome.added.sort_unstable();
    outcome.added.dedup();
    outcome.outdated.extend(outcome.added.iter().cloned());
    outcome.outdated.sort_unstable();
    outcome.outdated.dedup();
    outcome
}

/// A table that has been dropped or renamed may still have changes in the slot. Each comes with the
/// last run and item that restricted it.
fn gone_tables<'a>(earlier: &'a [Run], tables: &[Table]) -> Vec<(&'a Run, &'a Item, Table)> {
    let mut known: HashSet<_> = tables.iter().map(|table| table.lineage[0].name.clone()).collect();
    let items = earlier.iter().flat_map(|run| run.items().map(move |item| (run, item)));
    let table = |(run, item): (&'a Run, &'a Item)| {
        let name = item.pattern.exact_name().filter(|name| known.insert(name.clone()))?;
        let lineage = vec![NamedTable { oid: 0, name, is_partitioned: false, is_partition: false }];
        Some((run, item, Table { lineage, columns: Vec::new() }))
    };
    items.filter(|(_, item)| item.is_restricted()).filter_map(table).collect()
}

/// Whether `table` may be the one that an item of `run` named, and that the new run names no more.
fn may_be_renamed(item: &Item, run: &Run, new: &Run, table: &Table) -> bool {
    let has = |column: &String| table.columns.contains(column);
    let has_columns = item.guarded_columns().any(has) || item.columns.iter().flatten().all(has);
    let is_dropped = item.pattern.exact_name().is_some_and(|name| !new.names(&name));
    !table.columns.is_empty() && has_columns && is_dropped && !run.names(&table.lineage[0].name)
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

    /// `subject` is what messages call the table.
    fn compare_rules(&mut self, now: &Rules, before: &Rules, table: &Table, subject: &str) {
        let name = now.name();
        let mut add =
            |kind, text| self.changes.insert(Change { kind, table: Some(name.clone()), text });
        // The slot may still have rows with a column that has since been dropped or renamed. No column
        // has the empty name, so only a list leaves that out.
        if !before.listed.keeps("") && now.mask("").is_some() {
            add(Kind::Reveals, format!("{subject} has lost its column list"));
        }
        let mut is_remasked = false;
        for column in table.columns.iter().chain(before.listed.guarded_columns()) {
            let (was, is) = (before.mask(column), now.mask(column));
            is_remasked |= was.zip(is).is_some_and(|(was, is)| was != is);
            let state = match (was, is) {
                (_, None | Some(Some(MaskMethod::Null))) | (Some(None), _) => continue,
                (None, _) => "was hidden",
                (was, is) if was != is => "was masked",
                _ => continue,
            };
            add(Kind::Reveals, format!("column \"{column}\" of {subject} {state}"));
        }
        let (old, new) = (before.filters(), now.filters());
        if new.len() < old.len() && new.is_subset(&old) {
            add(Kind::Widens, format!("{subject} has lost a row filter"));
        } else if new != old {
            add(Kind::Differs, format!("{subject} has another row filter"));
        }
        self.outdated.extend(is_remasked.then_some(name));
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
            ("tables=u EXCEPT (ssn)", "tables=u (id)", None),
            ("tables=u (id)", "tables=u EXCEPT (ssn)", Some(Reveals)),
            ("tables=was (id, ssn) MASK (ssn hash)", "tables=u (id, ssn)", Some(Reveals)),
            (
                "tables=was (id, ssn) MASK (ssn hash)",
                "tables=u (id, ssn) MASK (ssn hash)",
                Some(Differs),
            ),
            ("tables=was (other)", "tables=u", Some(Differs)),
            ("tables=later (id)", "tables=later (id), u", Some(Differs)),
            ("tables=u", "tables=u MASK (ssn hash)", None),
            ("tables=u (id)", "tables=u (id, ssn) MASK (ssn null)", None),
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
            ("exclude-tables=u", "", Some(Reveals)),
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
