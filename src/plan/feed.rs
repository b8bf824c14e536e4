//! Stored feeds: reading one, and finding what an edit changes.

use walfeed_core::options::{Items, MaskMethod};
use walfeed_core::plan::select::Selected;
use walfeed_core::plan::strict::first_flawed;
use walfeed_core::{Error, Result, SqlState};

use super::names::IGNORE_RISK;
use crate::options::read_feed;
use crate::pg::catalog::{Catalogs, feeds, relation};
use crate::pg::charset::Charset;
use crate::pg::unwind;

/// The rules stored under `name`.
pub fn rules(catalogs: Catalogs, name: &str, charset: &Charset) -> Result<Option<Vec<u8>>> {
    let Some(table) = feeds::table() else { return Ok(None) };
    let read = || feeds::rules(catalogs, table, &charset.encode_lossy(name));
    unwind::catch(read).map_err(|error| match error.report().state {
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
    pub name: String,
    pub rules: Option<Vec<u8>>,
    pub items: Items,
    /// The first item that the option `strict` refuses.
    pub flawed: Option<usize>,
}

impl Feed {
    pub fn new(name: String) -> Self {
        Self { name, rules: None, items: Items::default(), flawed: None }
    }

    /// Returns whether the rules differ from the last time.
    pub fn read(&mut self, catalogs: Catalogs, charset: &Charset) -> Result<bool> {
        let rules = rules(catalogs, &self.name, charset)?;
        if rules == self.rules {
            return Ok(false);
        }
        (self.items, self.rules) = (self.parse(rules.as_deref(), charset)?, rules);
        self.flawed = first_flawed(&self.items);
        Ok(true)
    }

    /// A feed that does not exist selects nothing.
    pub fn parse(&self, rules: Option<&[u8]>, charset: &Charset) -> Result<Items> {
        rules.map_or(Ok(Items::default()), |rules| read_feed(&self.name, rules, charset))
    }

    pub fn require(&self) -> Result<()> {
        if self.rules.is_some() {
            return Ok(());
        }
        Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("feed \"{}\" does not exist", self.name))
            .detail("Feeds are read from walfeed.feeds as it was when the change was made.")
            .hint("Correct the name. To pass over the changes from before the feed, use missing-names=ignore.")
            .further_hint(IGNORE_RISK))
    }
}

/// What a feed's items come to for one table, however they are written.
#[derive(PartialEq)]
pub(super) struct Effect<'a> {
    level: usize,
    columns: Vec<(i16, Option<MaskMethod>)>,
    filters: Vec<&'a str>,
}

impl<'a> Effect<'a> {
    pub fn of(selected: &Selected<'a>, charset: &Charset) -> Result<Self> {
        let attributes = relation::attributes(selected.reported().oid)?;
        let columns = attributes.iter().filter_map(|attribute| {
            let name = charset.decode_lossy(&attribute.name);
            selected.keeps(&name).then(|| (attribute.number, selected.mask(&name)))
        });
        Ok(Self { level: selected.level, columns: columns.collect(), filters: selected.filters() })
    }
}
