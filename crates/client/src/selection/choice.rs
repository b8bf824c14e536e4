//! Those of a run's options that choose its tables, columns and rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walfeed_core::options::{MaskMethod, Options, Selection};

use crate::event::TableName;
use crate::options::{PluginOptions, clip};

const NAMES: [&str; 6] =
    ["exclude-tables", "feed", "partitions", "publications", "strict", "tables"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Choice(BTreeMap<String, String>);

impl Choice {
    /// `None` if they do not parse.
    pub fn of(options: &PluginOptions) -> Option<Self> {
        let given = NAMES.iter().filter_map(|&name| Some((name.into(), options.get(name)?.into())));
        Some(Self(given.collect())).filter(|choice| choice.parse().is_some())
    }

    pub fn parse(&self) -> Option<Selection> {
        let pairs: Vec<_> =
            self.0.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
        Options::parse(&pairs, &clip).ok().map(|options| options.selection)
    }

    pub fn narrows(&self) -> bool {
        self.parse().is_some_and(|selection| selection.narrows())
    }
}

/// Whether a column may be masked by `hash`, now or after an edit of the feed.
pub fn may_hash(options: &PluginOptions) -> bool {
    Choice::of(options).and_then(|choice| choice.parse()).is_some_and(|selection| {
        let items = selection.tables.iter().flat_map(|items| items.iter());
        let mut masks = items.flat_map(|item| &item.masks);
        selection.feed.is_some() || masks.any(|(_, method)| *method == MaskMethod::Hash)
    })
}

/// Those that the option `tables` names without a wildcard.
pub fn named_tables(options: &PluginOptions) -> Vec<TableName> {
    let items = Choice::of(options).and_then(|choice| choice.parse()?.tables).unwrap_or_default();
    let names = items.iter().filter_map(|item| item.pattern.exact_name());
    names.map(|name| TableName::new(&name.schema, &name.table)).collect()
}
