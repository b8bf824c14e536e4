//! A reader's selection, with the feed and the publications that it names.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use walfeed_core::options::{Item, Items, Pattern, Selection};
use walfeed_core::plan::select::{Selected, Selector};
use walfeed_core::plan::strict::{fails_open, first_flawed};
use walfeed_core::{Error, NamedTable, Oid, Publication, Result};

use super::Plan;
use super::build::build;
use super::feed::{Effect, Feed};
use super::mask_key::KeyFile;
use super::name_watch::{Lists, NameWatch, Run};
use super::names::{idle_exclusions, publications};
use super::strict;
use crate::pg::catalog::{Catalogs, TableEntry, feeds, publication};
use crate::pg::charset::Charset;
use crate::pg::invalidation::Dependency;
use crate::pg::report::Warnings;
use crate::pg::row::Draft;
use crate::pg::sql::Call;

pub struct Planner {
    pub selection: Rc<Selection>,
    pub charset: Charset,
    /// Whether the format describes the labels of enums, so that a new one outdates a plan.
    pub watches_labels: bool,
    pub(super) feed: Option<Feed>,
    publications: Option<Vec<Publication>>,
    key_file: KeyFile,
    pub(super) names: NameWatch,
    /// Stands in for a list that is not given.
    no_items: Items,
    /// Whether the reader has yet to hear if its present lists fail open.
    owes_warning: bool,
    warnings: RefCell<Warnings>,
}

impl Planner {
    pub fn new(selection: Rc<Selection>, charset: Charset) -> Result<Self> {
        let (publications, key_file, names, no_items, warnings) = Default::default();
        let (feed, owes_warning) = (selection.feed.clone().map(Feed::new), true);
        let planner = Self {
            selection,
            charset,
            watches_labels: false,
            feed,
            publications,
            key_file,
            names,
            no_items,
            owes_warning,
            warnings,
        };
        if let Some(items) =
            planner.selection.tables.as_ref().filter(|_| planner.selection.is_strict())
            && let Some(index) = first_flawed(items)
        {
            return Err(planner.refusal(&items[index], "option \"tables\""));
        }
        Ok(planner)
    }

    fn refusal(&self, item: &Item, owner: &str) -> Error {
        strict::refusal(item, owner, |lineage| self.select(lineage, Catalogs::NOW), &self.charset)
    }

    /// Takes an invalidation. `None` stands for everything.
    pub(super) fn outdate(&mut self, change: Option<Dependency>) {
        self.names.outdate(change);
        if matches!(change, Some(Dependency::Publications) | None) {
            self.publications = None;
        }
    }

    /// Reads the feed, and returns whether it differs from the last time.
    pub fn read_feed(&mut self, catalogs: Catalogs) -> Result<bool> {
        let Some(feed) = &mut self.feed else { return Ok(false) };
        let differs = feed.read(catalogs, &self.charset)?;
        if differs {
            self.names.outdate(None);
            self.owes_warning = true;
        }
        Ok(differs)
    }

    /// Finds the feed, which has been read, and the publications.
    pub fn resolve(&mut self, catalogs: Catalogs) -> Result<()> {
        if let (Some(feed), false) = (&self.feed, self.selection.ignore_missing) {
            feed.require()?;
        }
        self.find_publications(catalogs)?;
        match &self.feed {
            Some(Feed { name, items, flawed: Some(index), .. }) if self.selection.is_strict() => {
                Err(self.refusal(&items[*index], &format!("feed \"{name}\"")).detail(
                    "An edit of a feed applies only to later changes. The option \"tables\" in its place reads past the others.",
                ))
            }
            _ => Ok(()),
        }
    }

    fn find_publications(&mut self, catalogs: Catalogs) -> Result<()> {
        if let (Some(names), None) = (&self.selection.publications, &self.publications) {
            let found = publications(catalogs, names, self.selection.ignore_missing, &self.charset);
            self.publications = Some(found?);
        }
        Ok(())
    }

    /// Checks the names that may have gone since the last check.
    pub fn check_names(&mut self) -> Result<()> {
        self.check_each_name(&mut |_, check| check())?;
        if std::mem::take(&mut self.owes_warning) && self.selection.strict.is_none() {
            let warning = self.lists().selecting.into_iter().find_map(fails_open);
            self.warn(warning.as_slice());
        }
        Ok(())
    }

    /// As [`Planner::check_names`], for a call that reads one table, and without the warnings. Other
    /// names cannot bear on a table that is named exactly and has no relatives, so a load of each of
    /// many such tables checks one name each time.
    pub fn check_names_for(&mut self, table: Option<Oid>) -> Result<()> {
        let Some(table) = table else { return Ok(()) };
        let lineage = Catalogs::NOW.lineage(table);
        self.names.outdate(None);
        self.names.only = match &lineage[..] {
            [alone] if Catalogs::NOW.children(table).is_empty() => {
                Some(alone.named(&self.charset).name)
            }
            _ => None,
        };
        self.check_each_name(&mut |_, check| check())
    }

    /// Each warning comes once.
    pub fn warn(&self, warnings: &[Error]) {
        warnings.iter().for_each(|warning| self.warnings.borrow_mut().warn(warning));
    }

    /// Every error that [`Planner::check_names`] could give, and the exclusions that match nothing.
    pub fn name_problems(&mut self, call: &Call) -> Result<Vec<(Pattern, Error)>> {
        let mut problems = idle_exclusions(&self.selection.exclude, &self.charset);
        self.check_each_name(&mut |item, check| {
            problems.extend(call.attempt(check)?.err().map(|error| (item.pattern.clone(), error)));
            Ok(())
        })?;
        Ok(problems)
    }

    fn check_each_name(&mut self, run: Run) -> Result<()> {
        if self.selection.ignore_missing && !self.selection.is_strict() {
            return Ok(());
        }
        let lists = lists(&self.selection, &self.feed, &self.no_items);
        self.names.check(lists, &self.charset, run)
    }

    fn lists(&self) -> Lists<'_> {
        lists(&self.selection, &self.feed, &self.no_items)
    }

    pub(super) fn selector(&self) -> Selector<'_> {
        let feed = self.feed.as_ref().map(|feed| &feed.items);
        Selector { selection: &self.selection, feed, publications: self.publications.as_deref() }
    }

    /// `None` for a table that is not selected. Publications are read as of `catalogs`.
    pub fn select(&self, lineage: &[TableEntry], catalogs: Catalogs) -> Option<Selected<'_>> {
        select(self.selector(), lineage, catalogs, &self.charset)
    }

    /// Builds the plan of the table that `lineage` starts with, and that `draft` is for.
    pub fn plan(
        &self,
        draft: &Draft,
        lineage: &[TableEntry],
        at: Catalogs,
    ) -> Result<Option<Plan>> {
        for entry in lineage {
            draft.depend_on([Dependency::Relation(entry.oid), Dependency::on_schema(entry.schema)]);
            draft.depend_on(self.publications.is_some().then_some(Dependency::Publications));
        }
        let Some(selected) = self.select(lineage, at) else { return Ok(None) };
        let (charset, entry) = (&self.charset, &lineage[selected.level]);
        if charset.decode(&entry.schema_name).and(charset.decode(&entry.name)).is_err() {
            let name = &selected.reported().name;
            return Err(charset.invalid(format_args!("the name of table {name}")));
        }
        let plan = match self.names.failure_for(self.lists(), &selected.lineage) {
            Some(error) => Err(error.clone()),
            None => build(draft, &selected, &self.selection, &self.key_file, at, charset),
        };
        plan.map(Some).map_err(|error| error.in_table(selected.reported()))
    }

    /// The feed's rules as they were last read.
    pub fn feed_rules(&self) -> Option<&[u8]> {
        self.feed.as_ref()?.rules.as_deref()
    }

    /// The reported tables among `tables` that two versions of the feed's rules send differently.
    pub fn affected_by_edit(
        &mut self,
        tables: &[Oid],
        [old, new]: [Option<&[u8]>; 2],
    ) -> Result<Vec<NamedTable>> {
        self.find_publications(Catalogs::NOW)?;
        let (Some(feed), charset) = (&self.feed, &self.charset) else { return Ok(Vec::new()) };
        // Rules that `strict` refuses must not name tables in a `resync` either.
        let is_refused = |items: &_| self.selection.is_strict() && first_flawed(items).is_some();
        let versions = [feed.parse(old, charset)?, feed.parse(new, charset)?]
            .map(|items| if is_refused(&items) { Items::default() } else { items });
        let (mut seen, mut affected) = (FxHashSet::default(), Vec::new());
        for &table in tables {
            let lineage = Catalogs::NOW.lineage(table);
            let both = versions.each_ref().map(|items| {
                let selector = Selector { feed: Some(items), ..self.selector() };
                select(selector, &lineage, Catalogs::NOW, charset)
            });
            let effect = |at: usize| both[at].as_ref().map(|each| Effect::of(each, charset));
            let holds_rows = lineage.first().is_some_and(|table| !table.is_partitioned);
            if holds_rows && effect(0).transpose()? != effect(1).transpose()? {
                let names = both.iter().flatten().map(Selected::reported);
                affected.extend(names.filter(|reported| seen.insert(reported.oid)).cloned());
            }
        }
        Ok(affected)
    }
}

fn lists<'a>(selection: &'a Selection, feed: &'a Option<Feed>, none: &'a Items) -> Lists<'a> {
    let given = [selection.tables.as_ref(), feed.as_ref().map(|feed| &feed.items)];
    Lists { selecting: given.map(|list| list.unwrap_or(none)), selection }
}

fn select<'a>(
    selector: Selector<'a>,
    lineage: &[TableEntry],
    catalogs: Catalogs,
    charset: &Charset,
) -> Option<Selected<'a>> {
    let table = lineage.first()?;
    let is_wanted_view = table.is_materialized_view && selector.selection.materialized_views;
    // The name goes first, which keeps a look ahead out of the syscaches.
    let is_ours = table.schema_name == feeds::SCHEMA && feeds::is_extension_table(table.oid);
    if !(table.is_logged_table || is_wanted_view) || is_ours {
        return None;
    }
    let named = lineage.iter().map(|entry| entry.named(charset)).collect();
    selector.select(named, |level| publication::listings(catalogs, &lineage[level]))
}
