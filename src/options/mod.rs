//! The reader's options. Parsing needs no catalogs: there are none to read at startup.

mod given;
mod glob;
mod names;
mod origins;
mod scanner;
mod selection;
mod tables;
pub mod wal2json;

use std::time::Duration;

use given::Given;
pub use glob::{Glob, Pattern, TableName};
pub use origins::Origins;
use scanner::{Clip, Scanner};
use selection::check_filters;
pub use selection::{Actions, FilterMode, Partitions, Selection, parse_stored_tables};
pub use tables::{Item, MaskMethod};

use crate::error::{Error, Result, SqlState};
use crate::pg::charset::Charset;
use crate::pg::decoding::RawOption;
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

#[derive(Clone, Copy, Default)]
pub struct Include {
    pub xid: bool,
    pub commit_lsn: bool,
    pub time: bool,
    pub seq: bool,
    pub key: bool,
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
        let selection = selection::parse(&given, clip)?;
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
            origins: origins::parse(&given)?,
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

fn include(given: &Given) -> Result<Include> {
    let fields = ["xid", "commit_lsn", "time", "seq", "key", "none"];
    let chosen =
        given.keywords("include", &fields.map(|field| (field, field)))?.unwrap_or_default();
    let [xid, commit_lsn, time, seq, key, _] = fields.map(|field| chosen.contains(&field));
    Ok(Include { xid, commit_lsn, time, seq, key })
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
