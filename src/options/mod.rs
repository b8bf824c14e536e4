//! The reader's options. Parsing needs no catalogs: there are none to read at startup.

mod given;
mod glob;
mod names;
mod scanner;
mod tables;
pub mod wal2json;

use std::time::Duration;

use given::{Given, invalid};
pub use glob::{Glob, Pattern, TableName};
use scanner::{Clip, Scanner};
pub use tables::{Item, MaskMethod};

use crate::error::{Error, Result, SqlState};
use crate::pg::charset::Charset;
use crate::pg::decoding::{Action, RawOption};
use crate::pg::expression::check_syntax;
use crate::value::Style;

pub struct Options {
    pub selection: Selection,
    pub values: Style,
    pub include: Include,
    pub transactions: bool,
    pub relations: bool,
    /// `None` is `auto`.
    pub batch_bytes: Option<usize>,
    pub messages: Vec<Glob>,
    pub json_messages: Vec<Glob>,
    pub max_value_bytes: Option<usize>,
    pub changed_only: bool,
    pub ddl: bool,
    pub streaming: bool,
    pub two_phase: Option<bool>,
    pub origins: Origins,
    pub progress_interval: Option<Duration>,
}

/// The options that decide which rows and columns are sent.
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
    fn names_tables(&self) -> bool {
        self.tables.is_some() || self.feed.is_some() || self.publications.is_some()
    }

    /// Whether any table, column or row may be held back.
    pub fn narrows(&self) -> bool {
        self.names_tables() || !self.exclude.is_empty()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Include {
    pub xid: bool,
    pub commit_lsn: bool,
    pub time: bool,
    pub seq: bool,
    pub key: bool,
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

/// The origins to send, or with `exclude` the ones not to.
#[derive(Clone)]
pub struct Origins {
    pub exclude: bool,
    pub local: bool,
    pub names: Vec<Glob>,
}

impl Origins {
    const ANY: Self = Self { exclude: true, local: false, names: Vec::new() };

    pub fn is_any(&self) -> bool {
        self.exclude && !self.local && self.names.is_empty()
    }
}

impl Options {
    /// Also gives the database's charset, which the option `encoding` may settle.
    pub fn read(raw: &[RawOption]) -> Result<(Self, Charset)> {
        let is_encoding = |name: &[u8]| name.trim_ascii().eq_ignore_ascii_case(b"encoding");
        let charset = match raw.iter().find(|(name, _)| is_encoding(name)) {
            Some((_, Some(name))) => Charset::declared(name.trim_ascii())?,
            _ => Charset::of_database(),
        };
        let decode = |(name, value): &RawOption| {
            let name = charset.decode_lossy(name);
            let value =
                value.as_ref().map(|value| charset.decode(value).map(String::from)).transpose();
            let value = value
                .map_err(|_| charset.invalid(format_args!("the value of option \"{name}\"")))?;
            Ok((name, value))
        };
        let written = raw.iter().map(decode).collect::<Result<Vec<_>>>()?;
        let options = Self::parse(&written, &|name| charset.clip_name(name))?;
        check_filters(options.selection.tables.as_deref().unwrap_or_default(), &charset)?;
        Ok((options, charset))
    }

    fn parse(written: &[(String, Option<String>)], clip: Clip) -> Result<Self> {
        let given = Given::new(written, clip)?;
        given
            .keyword("format", &[("1", ())])
            .map_err(|error| error.hint("The only version is 1."))?;
        given.text("encoding")?;
        let selection = selection(&given, clip)?;
        // A reader who narrows the rows does not expect every message with them.
        let default_messages =
            if selection.names_tables() { Vec::new() } else { vec![Glob::anything()] };
        let options = Self {
            selection,
            values: given.keyword(
                "values",
                &[("json", Style::Json), ("safe", Style::Safe), ("text", Style::Text)],
            )?,
            include: include(&given)?,
            transactions: given.boolean("transactions")?.unwrap_or(true),
            relations: given.boolean("relations")?.unwrap_or(false),
            batch_bytes: given.size("batch-bytes", "auto", 0..=256 << 20)?,
            messages: given.list("messages", Scanner::free_text)?.unwrap_or(default_messages),
            json_messages: given.list("json-messages", Scanner::free_text)?.unwrap_or_default(),
            max_value_bytes: given.size("max-value-bytes", "none", 1..=1 << 30)?,
            changed_only: given.keyword("updates", &[("full", false), ("changed", true)])?,
            ddl: given.boolean("ddl")?.unwrap_or(false),
            streaming: given.boolean("streaming")?.unwrap_or(false),
            two_phase: given.boolean("two-phase")?,
            origins: origins(&given)?,
            progress_interval: given.duration("progress-interval")?,
        };
        if options.streaming {
            options.refuse_commit_details("option \"streaming\"")?;
        }
        if options.two_phase == Some(true) {
            options.refuse_commit_details("option \"two-phase\"")?;
        }
        Ok(options)
    }

    /// Refuses what cannot work when changes are sent before their commit.
    pub fn refuse_commit_details(&self, cause: &str) -> Result<()> {
        let Include { commit_lsn, time, seq, .. } = self.include;
        let fields = [("commit_lsn", commit_lsn), ("time", time), ("seq", seq)];
        let (option, hint) = match fields.iter().find(|(_, wanted)| *wanted) {
            Some((field, _)) => (
                format!("\"include\" with {field}"),
                "Changes are sent before their commit is known. Take these fields from the event that ends the transaction.",
            ),
            None if !self.transactions => (
                "\"transactions\" off".into(),
                "Changes are sent before their commit is known, so the reader needs the events that end a transaction.",
            ),
            None => return Ok(()),
        };
        Err(contradiction(&format!("option {option}"), cause).hint(hint))
    }
}

pub fn contradiction(one: &str, other: &str) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{one} cannot be used with {other}"))
}

fn selection(given: &Given, clip: Clip) -> Result<Selection> {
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

fn check_filters(items: &[Item], charset: &Charset) -> Result<()> {
    for item in items {
        if let Some(filter) = &item.filter {
            check_syntax(&charset.encode_lossy(filter))
                .map_err(|error| crate::filter::refused(error, filter, &item.pattern))?;
        }
    }
    Ok(())
}

/// An empty list would quietly pass over every change, and is most often an unset variable.
fn not_empty<T>(name: &str, list: Option<Vec<T>>) -> Result<Option<Vec<T>>> {
    match list {
        Some(list) if list.is_empty() => {
            Err(invalid(name, "the list is empty")
                .hint("Name at least one, or leave the option out."))
        }
        list => Ok(list),
    }
}

fn include(given: &Given) -> Result<Include> {
    let fields = ["xid", "commit_lsn", "time", "seq", "key", "none"];
    let chosen =
        given.keywords("include", &fields.map(|field| (field, field)))?.unwrap_or_default();
    let [xid, commit_lsn, time, seq, key, _] = fields.map(|field| chosen.contains(&field));
    Ok(Include { xid, commit_lsn, time, seq, key })
}

fn origins(given: &Given) -> Result<Origins> {
    let exclude = given.has("exclude-origins");
    let name = if exclude { "exclude-origins" } else { "origins" };
    if exclude && given.has("origins") {
        return Err(contradiction("option \"origins\"", "option \"exclude-origins\"")
            .hint("Give one of the two."));
    }
    // In quotes, the two keywords are names like any other.
    let item = |scanner: &mut Scanner| {
        let is_quoted = scanner.sees('"')?;
        let origin = scanner.free_text()?;
        Ok((
            origin.exact().filter(|_| !is_quoted).map(str::to_ascii_lowercase).unwrap_or_default(),
            origin,
        ))
    };
    let list = given.list(name, item)?;
    let Some(list) = (if exclude { list } else { not_empty(name, list)? }) else {
        return Ok(Origins::ANY);
    };
    let has = |keyword: &str| list.iter().any(|(word, _)| word == keyword);
    match (has("any"), exclude || list.len() > 1) {
        (true, true) => Err(invalid(name, "\"any\" stands alone, in option \"origins\"")
            .hint("For local changes only, use origins=none.")),
        (true, false) => Ok(Origins::ANY),
        (false, _) => Ok(Origins {
            exclude,
            local: has("none"),
            names: list
                .into_iter()
                .filter(|(word, _)| word != "none")
                .map(|(_, name)| name)
                .collect(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(written: &[(&str, &str)]) -> Result<Options> {
        let owned: Vec<_> = written
            .iter()
            .map(|(name, value)| (name.to_string(), Some(value.to_string())))
            .collect();
        Options::parse(&owned, &str::to_owned)
    }

    #[test]
    fn spelling_does_not_matter() {
        let options = parse(&[
            ("Batch_Bytes", " 2 kB"),
            ("INCLUDE", "Commit-LSN ,\r\nseq,"),
            ("relations", "Ye"),
        ])
        .unwrap();
        assert_eq!(options.batch_bytes, Some(2048));
        assert!(
            options.include.commit_lsn
                && options.include.seq
                && !options.include.xid
                && options.relations
        );
    }

    #[test]
    fn prefixes_keep_their_case_and_inner_spaces() {
        let messages = parse(&[("messages", " Out box.* , \"a,*\",")]).unwrap().messages;
        assert!(messages[0].matches("Out box.paid") && !messages[0].matches("out box.paid"));
        assert_eq!(messages[1].exact(), Some("a,*"));
    }

    #[test]
    fn a_mistake_is_named_and_gets_a_hint() {
        for (written, message, hint) in [
            (&[("tabels", "t")][..], "\"tabels\"", "\"tables\""),
            (&[("add-tables", "t")], "\"add-tables\"", "\"tables\""),
            (&[("values", "txt")], "\"values\"", "\"text\""),
            (&[("relations", "o")], "\"relations\"", "on or off"),
            (&[("batch-bytes", "99999999999999999GB")], "\"batch-bytes\"", "64kB"),
            (&[("two-phase", "on"), ("two_phase", "on")], "more than once", "once"),
            (&[("streaming", "on"), ("include", "seq")], "seq", "commit"),
        ] {
            let error = parse(written).err().unwrap();
            let report = error.report();
            assert!(
                report.message.contains(message) && report.hint.as_ref().unwrap().contains(hint),
                "{report:?}"
            );
        }
    }
}
