//! The options that decide which rows and columns are sent.

use super::given::{Given, not_empty};
use super::scanner::Clip;
use super::{Items, Pattern, Patterns, tables};
use crate::{Action, Actions, Error, Result, SqlState};

#[derive(Clone)]
pub struct Selection {
    pub tables: Option<Items>,
    pub feed: Option<String>,
    pub exclude: Patterns<Pattern>,
    pub publications: Option<Vec<String>>,
    pub actions: Actions,
    pub partitions: Partitions,
    pub filter_mode: FilterMode,
    pub ignore_missing: bool,
    /// `None` if the reader has not said, and may not know what it risks without.
    pub strict: Option<bool>,
    /// Whether a table whose rules cannot be applied is left out, with a `resync`.
    pub resyncs_on_error: bool,
    /// Whether the changes of REFRESH MATERIALIZED VIEW CONCURRENTLY are sent too.
    pub materialized_views: bool,
}

impl Selection {
    pub fn names_tables(&self) -> bool {
        self.tables.is_some() || self.feed.is_some() || self.publications.is_some()
    }

    pub fn is_strict(&self) -> bool {
        self.strict == Some(true)
    }

    /// Whether any table, column or row may be held back.
    pub fn narrows(&self) -> bool {
        self.names_tables() || !self.exclude.is_empty()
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
    let strict = given.boolean("strict")?;
    if strict == Some(true) && !(given.has("tables") || given.has("feed")) {
        let message = "option \"strict\" needs the option \"tables\" or \"feed\"";
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message).hint(
            "Name each table to send, with its columns, as in tables='orders (id, amount)'.",
        ));
    }
    Ok(Selection {
        tables: tables
            .map_err(|error| error.about("invalid value for option \"tables\""))?
            .map(Into::into),
        exclude: given.list("exclude-tables", tables::pattern)?.unwrap_or_default().into(),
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
        strict,
        resyncs_on_error: given.keyword("on-table-error", &[("stop", false), ("resync", true)])?,
        materialized_views: false,
    })
}
