//! The reader's options. Parsing needs no catalogs: there are none to read at startup.

mod given;
mod glob;
mod names;
mod origins;
mod patterns;
mod scanner;
mod selection;
mod tables;
pub mod wal2json;

use std::time::Duration;

use given::Given;
pub use given::{MAX_VALUE_LEN, contradiction};
pub use glob::{Glob, Pattern};
pub use names::{check_name, nearest};
pub use origins::Origins;
pub use patterns::{Items, Patterns};
use scanner::Scanner;
pub use scanner::{Clip, MAX_DEPTH};
pub use selection::{FilterMode, Partitions, Selection};
pub use tables::{Item, MaskMethod, parse_tables};

use crate::Result;

/// An option's name, and its value unless it is bare, in the database's encoding.
pub type RawOption = (Vec<u8>, Option<Vec<u8>>);

/// The option `values`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Json,
    /// As `Json`, with the numbers that a double cannot hold in quotes.
    Safe,
    Text,
}

pub struct Options {
    pub selection: Selection,
    pub early_drop: bool,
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
    pub reload_requests: bool,
    /// Whether events have the fields `ref`, `partial` and `created`, which the command loads by.
    pub load_details: bool,
    /// Whether rows and `relation` events have the fields that the command makes Debezium's records by.
    pub debezium_details: bool,
    /// Whether `relation` and `ddl` events define types and partitions, for `walfeed apply`.
    pub apply_details: bool,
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
    pub fn parse(written: &[(String, Option<String>)], clip: Clip) -> Result<Self> {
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
            early_drop: given.boolean("early-drop")?.unwrap_or(true),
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
            reload_requests: given.boolean("reload-requests")?.unwrap_or(false),
            load_details: given.boolean("load-details")?.unwrap_or(false),
            debezium_details: given.boolean("debezium-details")?.unwrap_or(false),
            apply_details: given.boolean("apply-details")?.unwrap_or(false),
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
