//! wal2json's options, with its spelling and its errors, and walfeed's own that select rows.

mod lists;

use lists::TablePattern;
use rustc_hash::FxHashSet;

use super::names::{NAMES, normalise};
use super::{Partitions, RawOption};
use crate::{Action, Actions, Error, Result, SqlState, parse};

/// What parsing these options needs of the server.
pub trait Server {
    /// As `parse_int` reads a setting, which takes hexadecimal, octal and fractions too.
    fn parse_integer(text: &[u8]) -> Option<i32>;

    /// Text in the database's encoding, to quote in an error.
    fn decode(text: &[u8]) -> String;
}

/// The native options that apply here too.
const SELECTING: &[&str] = &[
    "early-drop",
    "encoding",
    "exclude-tables",
    "feed",
    "filter-mode",
    "missing-names",
    "on-table-error",
    "partitions",
    "publications",
    "strict",
    "tables",
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    One,
    Two,
}

/// The options that decide how things are written.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub version: Version,
    pub column_positions: bool,
    pub defaults: bool,
    pub domain_data_type: bool,
    pub lsn: bool,
    pub not_null: bool,
    pub origin: bool,
    pub primary_key: bool,
    pub schemas: bool,
    pub timestamp: bool,
    pub transaction: bool,
    pub type_oids: bool,
    pub types: bool,
    pub typmod: bool,
    pub xids: bool,
    pub numbers_as_strings: bool,
    pub pretty: bool,
    pub chunks: bool,
}

impl Style {
    fn switch(&mut self, name: &str) -> Option<&mut bool> {
        Some(match name {
            "include-column-positions" => &mut self.column_positions,
            "include-default" => &mut self.defaults,
            "include-domain-data-type" => &mut self.domain_data_type,
            "include-lsn" => &mut self.lsn,
            "include-not-null" => &mut self.not_null,
            "include-origin" => &mut self.origin,
            "include-pk" => &mut self.primary_key,
            "include-schemas" => &mut self.schemas,
            "include-timestamp" => &mut self.timestamp,
            "include-transaction" => &mut self.transaction,
            "include-type-oids" => &mut self.type_oids,
            "include-types" => &mut self.types,
            "include-typmod" => &mut self.typmod,
            "include-xids" => &mut self.xids,
            "numeric-data-types-as-string" => &mut self.numbers_as_strings,
            "pretty-print" => &mut self.pretty,
            "write-in-chunks" => &mut self.chunks,
            _ => return None,
        })
    }
}

pub struct Options {
    pub style: Style,
    dropped_origins: Vec<u16>,
    actions: Actions,
    added_tables: FxHashSet<TablePattern>,
    dropped_tables: FxHashSet<TablePattern>,
    added_prefixes: Vec<Vec<u8>>,
    dropped_prefixes: Vec<Vec<u8>>,
    /// Whether every message is sent when `added_prefixes` is empty.
    sends_any_prefix: bool,
}

impl Options {
    /// Also gives the options that the session goes by, from `read_native`, which gets those of
    /// walfeed's own that were given.
    pub fn parse<S: Server>(
        raw: &[RawOption],
        read_native: impl FnOnce(&[RawOption]) -> Result<super::Options>,
    ) -> Result<(Self, super::Options)> {
        let [schemas, transaction, types, typmod] = [true; 4];
        let mut options = Self {
            style: Style { schemas, transaction, types, typmod, ..Style::default() },
            dropped_origins: Vec::new(),
            actions: Actions::ALL,
            added_tables: FxHashSet::from_iter([TablePattern::ANY]),
            dropped_tables: FxHashSet::default(),
            added_prefixes: Vec::new(),
            dropped_prefixes: Vec::new(),
            sends_any_prefix: true,
        };
        let (selecting, own): (Vec<_>, Vec<_>) =
            raw.iter().cloned().partition(|(name, _)| SELECTING.contains(&&*normal(name)));
        for (name, value) in &own {
            options.set::<S>(&S::decode(name), value.as_deref())?;
        }

        let mut native = read_native(&selecting)?;
        native.origins.excluded_ids.clone_from(&options.dropped_origins);
        let selection = &mut native.selection;
        // A partition goes under its own name, unless the reader or a publication says otherwise.
        let is_chosen = selecting.iter().any(|(name, _)| normal(name) == "partitions");
        if !is_chosen && selection.publications.is_none() {
            selection.partitions = Partitions::Leaf;
        }
        selection.actions = options.actions;
        // Materialized views and messages could show what a reader who narrows the rows means to hold back.
        selection.materialized_views = !selection.narrows();
        options.sends_any_prefix = !selection.names_tables();
        Ok((options, native))
    }

    /// Whether `add-tables` and `filter-tables` let a table through that goes by any of these
    /// pairs of a schema and a name.
    pub fn admits_table(&self, names: &[[&[u8]; 2]]) -> bool {
        let patterns: Vec<_> = names.iter().copied().flat_map(TablePattern::matching).collect();
        let is_in = |list: &FxHashSet<_>| patterns.iter().any(|pattern| list.contains(pattern));
        is_in(&self.added_tables) && !is_in(&self.dropped_tables)
    }

    /// Whether `add-tables` or `filter-tables` may hold a table back.
    pub fn lists_tables(&self) -> bool {
        !(self.added_tables.contains(&TablePattern::ANY) && self.dropped_tables.is_empty())
    }

    pub fn admits_message(&self, prefix: &[u8]) -> bool {
        let is_in = |list: &[Vec<u8>]| list.iter().any(|listed| listed == prefix);
        !is_in(&self.dropped_prefixes)
            && (is_in(&self.added_prefixes)
                || (self.added_prefixes.is_empty() && self.sends_any_prefix))
    }

    fn set<S: Server>(&mut self, name: &str, value: Option<&[u8]>) -> Result<()> {
        let given = Given { name, value, decode: S::decode };
        if let Some(switch) = self.style.switch(name) {
            let boolean = |text: &[u8]| parse::boolean(str::from_utf8(text).ok()?);
            *switch = given.scalar(boolean)?.unwrap_or(true);
            return Ok(());
        }
        match name {
            "format-version" => self.style.version = version(given.scalar(S::parse_integer)?)?,
            "actions" => self.actions = actions(&given)?.unwrap_or(self.actions),
            "add-tables" => {
                self.added_tables = given.list(lists::tables)?.into_iter().flatten().collect()
            }
            "filter-tables" => given.extend(&mut self.dropped_tables, lists::tables)?,
            "filter-origins" => given.extend(&mut self.dropped_origins, lists::origins)?,
            "add-msg-prefixes" => given.extend(&mut self.added_prefixes, lists::words)?,
            "filter-msg-prefixes" => given.extend(&mut self.dropped_prefixes, lists::words)?,
            "include-unchanged-toast" => {
                let message = format!("parameter \"{name}\" was deprecated");
                return Err(Error::new(SqlState::INVALID_NAME, message));
            }
            _ => return Err(given.unknown()),
        }
        Ok(())
    }
}

struct Given<'a> {
    name: &'a str,
    value: Option<&'a [u8]>,
    decode: fn(&[u8]) -> String,
}

impl Given<'_> {
    fn scalar<T>(&self, parse: fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        self.parse(parse, SqlState::INVALID_PARAMETER_VALUE)
    }

    fn list<T>(&self, parse: fn(&[u8]) -> Option<Vec<T>>) -> Result<Option<Vec<T>>> {
        self.parse(parse, SqlState::INVALID_NAME)
    }

    /// A repeated option adds to its list, and a bare one empties it.
    fn extend<T, L: Default + Extend<T>>(
        &self,
        list: &mut L,
        parse: fn(&[u8]) -> Option<Vec<T>>,
    ) -> Result<()> {
        match self.list(parse)? {
            Some(items) => list.extend(items),
            None => *list = L::default(),
        }
        Ok(())
    }

    fn parse<T>(&self, parse: fn(&[u8]) -> Option<T>, state: SqlState) -> Result<Option<T>> {
        self.value.map(|text| parse(text).ok_or_else(|| self.unreadable(text, state))).transpose()
    }

    fn unreadable(&self, text: &[u8], state: SqlState) -> Error {
        let (text, name) = ((self.decode)(text), self.name);
        Error::new(state, format!("could not parse value \"{text}\" for parameter \"{name}\""))
    }

    fn unknown(&self) -> Error {
        let value = self.value.map_or("(null)".into(), self.decode);
        let message = format!("option \"{}\" = \"{value}\" is unknown", self.name);
        let error = Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        if NAMES.contains(&&*normalise(self.name)) {
            error.hint(
                "This slot writes wal2json's formats. The plugin \"walfeed\" has that option.",
            )
        } else {
            error
        }
    }
}

fn normal(name: &[u8]) -> String {
    normalise(&String::from_utf8_lossy(name))
}

/// The option without a value asks for the newest version.
fn version(number: Option<i32>) -> Result<Version> {
    let (number, supported) = match number {
        Some(1) => return Ok(Version::One),
        Some(2) | None => return Ok(Version::Two),
        Some(number @ ..=0) => (number, "1 or higher"),
        Some(number) => (number, "2 or lower"),
    };
    let message =
        format!("client sent format_version={number} but we only support format {supported}");
    Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message))
}

fn actions(given: &Given) -> Result<Option<Actions>> {
    let Some(words) = given.list(lists::words)? else { return Ok(None) };
    let action = |word: &Vec<u8>| match &word[..] {
        b"insert" => Ok(Action::Insert),
        b"update" => Ok(Action::Update),
        b"delete" => Ok(Action::Delete),
        b"truncate" => Ok(Action::Truncate),
        _ => Err(given.unreadable(word, SqlState::INVALID_PARAMETER_VALUE)),
    };
    let chosen = words.iter().map(action).collect::<Result<Vec<_>>>()?;
    Ok(Some(Actions::matching(|action| chosen.contains(&action))))
}
