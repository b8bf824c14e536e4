//! A reader's selection, with the feed and the publications that it names.

use rustc_hash::FxHashSet;

use super::Plan;
use super::build::build;
use super::feed::Feed;
use super::names::{Names, Scope, find_publications};
use super::placement::{Member, Placement, Selector};
use super::publications::Listings;
use crate::error::{Error, Result};
use crate::filter::MaskKey;
use crate::options::{Item, Pattern, Selection};
use crate::pg::catalog::publication::Publication;
use crate::pg::catalog::{self, TableEntry, View};
use crate::pg::charset::Charset;
use crate::pg::guard;
use crate::pg::invalidation::Dependency;

pub struct Planner {
    pub selection: Selection,
    pub(super) feed: Option<Feed>,
    publications: Option<Vec<Publication>>,
    mask_key: MaskKey,
    unchecked: Option<Scope>,
    warned: FxHashSet<Pattern>,
}

impl Planner {
    pub fn new(selection: Selection) -> Self {
        let (mask_key, warned) = Default::default();
        let feed = selection.feed.clone().map(Feed::new);
        Self { selection, feed, publications: None, mask_key, unchecked: Some(Scope::All), warned }
    }

    /// Notes a change in the catalogs. `None` stands for any.
    pub(super) fn outdate(&mut self, change: Option<Dependency>) {
        self.unchecked = self.unchecked.max(match change {
            Some(Dependency::Schema(_)) | None => Some(Scope::All),
            Some(Dependency::Relation(_)) => Some(Scope::Exact),
            _ => None,
        });
        if matches!(change, Some(Dependency::Publications) | None) {
            self.publications = None;
        }
    }

    /// Reads the feed, and returns whether it differs from the last time.
    pub fn read_feed(&mut self, view: View, charset: &Charset) -> Result<bool> {
        let differs = self.feed.as_mut().map_or(Ok(false), |feed| feed.read(view, charset))?;
        if differs {
            self.unchecked = Some(Scope::All);
        }
        Ok(differs)
    }

    /// Finds the feed, which has been read, and the publications.
    pub fn resolve(&mut self, view: View, charset: &Charset) -> Result<()> {
        if let (Some(feed), false) = (&self.feed, self.selection.ignore_missing) {
            feed.require()?;
        }
        self.find_publications(view, charset)
    }

    pub(super) fn find_publications(&mut self, view: View, charset: &Charset) -> Result<()> {
        if let (Some(names), None) = (&self.selection.publications, &self.publications) {
            self.publications =
                Some(find_publications(view, names, self.selection.ignore_missing, charset)?);
        }
        Ok(())
    }

    /// Checks the names that may have gone since the last check.
    pub fn check_names(&mut self, charset: &Charset) -> Result<()> {
        if let Some(scope) = self.unchecked {
            self.check_each_name(scope, charset, |_, check| check())?;
            self.unchecked = None;
        }
        Ok(())
    }

    /// Every error that [`Planner::check_names`] could give. Not for use while decoding.
    pub fn name_problems(&mut self, charset: &Charset) -> Result<Vec<(Pattern, Error)>> {
        let mut problems = Vec::new();
        self.check_each_name(Scope::All, charset, |item, check| {
            problems
                .extend(guard::attempt(check)?.err().map(|error| (item.pattern.clone(), error)));
            Ok(())
        })?;
        Ok(problems)
    }

    fn check_each_name(
        &mut self,
        scope: Scope,
        charset: &Charset,
        mut run: impl FnMut(&Item, &mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        if self.selection.ignore_missing {
            return Ok(());
        }
        let mut names = Names::new(scope, charset, &mut self.warned);
        let feed = self.feed.as_ref().map(Feed::items);
        for (option, list) in [("tables", self.selection.tables.as_deref()), ("feed", feed)] {
            let list = list.unwrap_or_default();
            list.iter()
                .try_for_each(|item| run(item, &mut || names.check_item(item, list, option)))?;
        }
        self.selection.exclude.iter().for_each(|pattern| names.check_exclusion(pattern));
        Ok(())
    }

    pub(super) fn selector(&self) -> Selector<'_> {
        let (feed, publications) =
            (self.feed.as_ref().map(Feed::items), self.publications.as_deref());
        Selector { selection: &self.selection, feed, publications }
    }

    /// `None` for a table that is not selected. Publications are read as of `view`.
    pub fn place(
        &self,
        lineage: &[TableEntry],
        view: View,
        charset: &Charset,
    ) -> Option<Placement<'_>> {
        self.selector().place_table(lineage, view, charset)
    }

    /// Builds the plan of the table that `lineage` starts with, and adds what it was built from.
    pub fn plan(
        &self,
        lineage: &[TableEntry],
        view: View,
        charset: &Charset,
        dependencies: &mut FxHashSet<Dependency>,
    ) -> Result<Option<Plan>> {
        for entry in lineage {
            dependencies
                .extend([Dependency::Relation(entry.oid), Dependency::on_schema(entry.schema)]);
        }
        dependencies.extend(self.publications.is_some().then_some(Dependency::Publications));
        let Some(placement) = self.place(lineage, view, charset) else { return Ok(None) };
        let TableEntry { schema_name, name, .. } = &lineage[placement.level];
        if charset.decode(schema_name).and(charset.decode(name)).is_err() {
            return Err(charset.invalid(format_args!(
                "the name of table {}",
                placement.members[placement.level].name
            )));
        }
        build(&placement, &self.selection, &self.mask_key, charset, dependencies).map(Some)
    }
}

impl<'a> Selector<'a> {
    pub(super) fn place_table(
        self,
        lineage: &[TableEntry],
        view: View,
        charset: &Charset,
    ) -> Option<Placement<'a>> {
        let table = lineage.first()?;
        let is_wanted_view = table.is_materialized_view && self.selection.materialized_views;
        if !(table.is_logged_table || is_wanted_view) || catalog::is_extension_table(table.oid) {
            return None;
        }
        let members = lineage.iter().map(|entry| Member::of(entry, charset)).collect();
        self.place(members, |place| Listings::read(view, &lineage[place]))
    }
}
