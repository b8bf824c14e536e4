//! The options that decide which rows and columns are sent.

use super::given::{Given, not_empty};
use super::scanner::Clip;
use super::{Item, Pattern, tables};
use crate::error::Result;
use crate::pg::charset::Charset;
use crate::pg::decoding::Action;
use crate::pg::expression::check_syntax;

#[derive(Clone)]
pub struct Selection {
    pub tables: Option<Vec<Item>>,
    pub feed: Option<String>,
    pub exclude: Vec<Pattern>,
    pub publications: Option<Vec<String>>,
    pub actions: Actions,
    pub partitions: Partitions,
    pub filter_mode: FilterMode,
    pub ignore_missing: bool,
    /// Whether what a concurrent refresh changes is sent too.
    pub materialized_views: bool,
}

impl Selection {
    pub(super) fn names_tables(&self) -> bool {
        self.tables.is_some() || self.feed.is_some() || self.publications.is_some()
    }

    /// Whether any table, column or row may be held back.
    pub fn narrows(&self) -> bool {
        self.names_tables() || !self.exclude.is_empty()
    }
}

/// A set of [`Action`]s.
#[derive(Clone, Copy)]
pub struct Actions(u8);

impl Actions {
    pub const ALL: Self = Self(u8::MAX);

    pub fn matching(is_in: impl Fn(Action) -> bool) -> Self {
        let all = [Action::Insert, Action::Update, Action::Delete, Action::Truncate, Action::Read];
        Self(all.into_iter().filter(|&action| is_in(action)).map(|action| 1 << action as u8).sum())
    }

    #[inline]
    pub fn has(self, action: Action) -> bool {
        self.0 & 1 << action as u8 != 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Partitions {
    Root,
    Leaf,
    Inherited,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FilterMode {
    Exact,
    Upsert,
}

pub(super) fn parse(given: &Given, clip: Clip) -> Result<Selection> {
    let tables = given.text("tables")?.map(|text| tables::parse_tables(text, clip)).transpose();
    let publications = given.list("publications", |scanner| scanner.name("a publication name"))?;
    let actions = [
        ("insert", Action::Insert),
        ("update", Action::Update),
        ("delete", Action::Delete),
        ("truncate", Action::Truncate),
    ];
    let actions = given.keywords("actions", &actions)?;
    let partitions = [
        ("root", Partitions::Root),
        ("leaf", Partitions::Leaf),
        ("inherited", Partitions::Inherited),
    ];
    Ok(Selection {
        tables: tables.map_err(|error| error.about("invalid value for option \"tables\""))?,
        exclude: given.list("exclude-tables", tables::pattern)?.unwrap_or_default(),
        publications: not_empty("publications", publications)?,
        feed: given.text("feed")?.map(Into::into),
        actions: not_empty("actions", actions)?
            .map_or(Actions::ALL, |chosen| Actions::matching(|action| chosen.contains(&action))),
        partitions: given.keyword("partitions", &partitions)?,
        filter_mode: given.keyword(
            "filter-mode",
            &[("exact", FilterMode::Exact), ("upsert", FilterMode::Upsert)],
        )?,
        ignore_missing: given.keyword("missing-names", &[("error", false), ("ignore", true)])?,
        materialized_views: false,
    })
}

/// Parses the rules of the feed `name`, which are in the database's encoding.
pub fn parse_stored_tables(name: &str, rules: &[u8], charset: &Charset) -> Result<Vec<Item>> {
    let parse = || {
        let text = charset.decode(rules).map_err(|_| charset.invalid("its text"))?;
        let items = tables::parse_tables(&text, &|name| charset.clip_name(name))?;
        check_filters(&items, charset).map(|()| items)
    };
    parse().map_err(|error| error.about(format_args!("invalid feed \"{name}\"")))
}

pub(super) fn check_filters(items: &[Item], charset: &Charset) -> Result<()> {
    for item in items {
        if let Some(filter) = &item.filter {
            check_syntax(&charset.encode_lossy(filter))
                .map_err(|error| crate::filter::refused(error, filter, &item.pattern))?;
        }
    }
    Ok(())
}
