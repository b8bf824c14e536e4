//! Stored feeds: reading one, and finding what an edit changes.

use std::ffi::CStr;

use rustc_hash::FxHashSet;

use super::placement::{Placement, Selector};
use super::{Planner, Reported};
use crate::error::{Error, Result, SqlState};
use crate::options::{Item, MaskMethod, parse_stored_tables};
use crate::pg::Oid;
use crate::pg::catalog::{self, Row, View};
use crate::pg::charset::Charset;
use crate::pg::datum::Cell;
use crate::pg::guard;
use crate::pg::relation::Relation;
use crate::pg::tuple::Tuple;

pub const TABLE_NAME: &CStr = c"feeds";

/// `walfeed.feeds`, if the extension is there.
pub fn table() -> Option<Oid> {
    catalog::relation_by_name(b"walfeed", TABLE_NAME.to_bytes())
        .filter(|&table| catalog::is_extension_table(table))
}

/// A row of that table: its name and its rules. `None` if either is null or stored out of line.
pub fn row(table: &Relation, tuple: Tuple) -> Option<[Vec<u8>; 2]> {
    match table.layout().cells(tuple).collect::<Vec<_>>()[..] {
        [Cell::Value(name), Cell::Value(rules), ..] => {
            Some([name, rules].map(|value| value.bytes().to_vec()))
        }
        _ => None,
    }
}

/// The rules stored under `name`.
pub fn rules(view: View, name: &str, charset: &Charset) -> Result<Option<Vec<u8>>> {
    let Some(table) = table() else { return Ok(None) };
    let name = charset.encode_lossy(name);
    let read = || {
        let rules = |row: &Row| {
            (row.value("name")?.bytes() == name)
                .then(|| Some(row.value("tables")?.bytes().to_vec()))?
        };
        Ok(view.rows(&Relation::open(table)?, rules).pop())
    };
    guard::catch(read).map_err(|error| match error.report().state {
        state if state.interrupts() => error,
        _ => Error::new(
            SqlState::NOT_IN_PREREQUISITE_STATE,
            "walfeed.feeds cannot be read as it was",
        )
        .detail(&error.report().message)
        .hint("If the extension has been dropped since, give the rules in the option \"tables\"."),
    })
}

pub(super) struct Feed {
    name: String,
    rules: Option<Vec<u8>>,
    items: Vec<Item>,
}

impl Feed {
    pub fn new(name: String) -> Self {
        Self { name, rules: None, items: Vec::new() }
    }

    /// Returns whether the rules differ from the last time.
    pub fn read(&mut self, view: View, charset: &Charset) -> Result<bool> {
        let rules = rules(view, &self.name, charset)?;
        if rules == self.rules {
            return Ok(false);
        }
        (self.items, self.rules) = (self.parse(rules.as_deref(), charset)?, rules);
        Ok(true)
    }

    /// A feed that does not exist selects nothing.
    fn parse(&self, rules: Option<&[u8]>, charset: &Charset) -> Result<Vec<Item>> {
        rules.map_or(Ok(Vec::new()), |rules| parse_stored_tables(&self.name, rules, charset))
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn require(&self) -> Result<()> {
        if self.rules.is_some() {
            return Ok(());
        }
        Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("feed \"{}\" does not exist", self.name))
            .detail("Feeds are read from walfeed.feeds as it was when the change was made.")
            .hint("Correct the name. To pass over the changes from before the feed, use missing-names=ignore."))
    }
}

impl Planner {
    /// The feed's rules as they were last read.
    pub fn feed_rules(&self) -> Option<&[u8]> {
        self.feed.as_ref()?.rules.as_deref()
    }

    /// The names under which `tables` are sent differently by the one rules than by the other.
    pub fn affected_by_edit(
        &mut self,
        tables: &[Oid],
        versions: [Option<&[u8]>; 2],
        charset: &Charset,
    ) -> Result<Vec<Reported>> {
        self.find_publications(View::NOW, charset)?;
        let Some(feed) = &self.feed else { return Ok(Vec::new()) };
        let versions = [feed.parse(versions[0], charset)?, feed.parse(versions[1], charset)?];
        let (mut seen, mut affected) = (FxHashSet::default(), Vec::new());
        for &table in tables {
            let lineage = View::NOW.lineage(table);
            let placements = versions.each_ref().map(|items| {
                Selector { feed: Some(items), ..self.selector() }.place_table(
                    &lineage,
                    View::NOW,
                    charset,
                )
            });
            let [before, after] = placements
                .each_ref()
                .map(|placement| placement.as_ref().map(|each| effect(each, charset)));
            if lineage.first().is_some_and(|table| !table.is_partitioned)
                && before.transpose()? != after.transpose()?
            {
                let names =
                    placements.iter().flatten().map(|placement| placement.reported(charset));
                affected.extend(names.filter(|reported| seen.insert(reported.oid)));
            }
        }
        Ok(affected)
    }
}

/// What the items come to for one table, however they are written.
#[derive(PartialEq)]
struct Effect<'a> {
    level: usize,
    columns: Vec<(i16, Option<MaskMethod>)>,
    filters: Vec<&'a str>,
}

fn effect<'a>(placement: &Placement<'a>, charset: &Charset) -> Result<Effect<'a>> {
    let attributes = Relation::open(placement.members[placement.level].oid)?.attributes();
    let columns = attributes.iter().filter_map(|attribute| {
        let name = charset.decode_lossy(&attribute.name);
        placement.keeps(&name).then(|| (attribute.number, placement.mask(&name)))
    });
    Ok(Effect { level: placement.level, columns: columns.collect(), filters: placement.filters() })
}
