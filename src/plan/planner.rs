//! A reader's selection, with the feed and the publications that it names.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use walfeed_core::options::{Items, Pattern, Selection};
use walfeed_core::plan::select::{Selected, Selector};
use walfeed_core::{Error, NamedTable, Oid, Publication, Result};

use super::Plan;
use super::build::build;
use super::feed::{Effect, Feed};
use super::mask_key::KeyFile;
use super::name_watch::{Lists, NameWatch, Run};
use super::names::publications;
use crate::pg::catalog::{Catalogs, TableEntry, feeds, publication};
use crate::pg::charset::Charset;
use crate::pg::invalidation::Dependency;
use crate::pg::row::Draft;
use crate::pg::sql::Call;

pub struct Planner {
    pub selection: Rc<Selection>,
    pub charset: Charset,
    pub(super) feed: Option<Feed>,
    publications: Option<Vec<Publication>>,
    key_file: KeyFile,
    names: NameWatch,
}

impl Planner {
    pub fn new(selection: Rc<Selection>, charset: Charset) -> Self {
        let (publications, key_file, names) = Default::default();
        let feed = selection.feed.clone().map(Feed::new);
        Self { selection, charset, feed, publications, key_file, names }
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
        }
        Ok(differs)
    }

    /// Finds the feed, which has been read, and the publications.
    pub fn resolve(&mut self, catalogs: Catalogs) -> Result<()> {
        if let (Some(feed), false) = (&self.feed, self.selection.ignore_missing) {
            feed.require()?;
        }
        self.find_publications(catalogs)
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
        self.check_each_name(&mut |_, check| check())
    }

    /// Every error that [`Planner::check_names`] could give.
    pub fn name_problems(&mut self, call: &Call) -> Result<Vec<(Pattern, Error)>> {
        let mut problems = Vec::new();
        self.check_each_name(&mut |item, check| {
            problems.extend(call.attempt(check)?.err().map(|error| (item.pattern.clone(), error)));
            Ok(())
        })?;
        Ok(problems)
    }

    fn check_each_name(&mut self, run: Run) -> Result<()> {
        if self.selection.ignore_missing {
            return Ok(());
        }
        let (feed, none) = (self.feed.as_ref().map(|feed| &feed.items), Items::default());
        let selecting = [self.selection.tables.as_ref(), feed].map(|list| list.unwrap_or(&none));
        self.names.check(Lists { selecting, excluded: &self.selection.exclude }, &self.charset, run)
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
        build(draft, &selected, &self.selection, &self.key_file, at, charset).map(Some)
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
        let versions = [feed.parse(old, charset)?, feed.parse(new, charset)?];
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
