//! The options' names, and what to suggest for a wrong one.

use crate::{Error, Result, SqlState};

pub(super) const NAMES: &[&str] = &[
    "actions",
    "apply-details",
    "batch-bytes",
    "ddl",
    "debezium-details",
    "early-drop",
    "encoding",
    "exclude-origins",
    "exclude-tables",
    "feed",
    "filter-mode",
    "format",
    "include",
    "json-messages",
    "load-details",
    "max-value-bytes",
    "messages",
    "missing-names",
    "on-table-error",
    "origins",
    "partitions",
    "progress-interval",
    "publications",
    "relations",
    "reload-requests",
    "streaming",
    "strict",
    "tables",
    "transactions",
    "two-phase",
    "updates",
    "values",
];

/// Case is ignored, and `_` equals `-`.
pub(super) fn normalise(word: &str) -> String {
    word.trim_ascii().to_ascii_lowercase().replace('_', "-")
}

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).collect();
    let likeness = |name: &&str| strsim::normalized_damerau_levenshtein(&word, &normalise(name));
    known.max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
}

/// Fails unless an option has this name, in any spelling.
pub fn check_name(written: &str) -> Result<()> {
    if NAMES.contains(&&*normalise(written)) { Ok(()) } else { Err(unknown_option(written)) }
}

pub(super) fn unknown_option(written: &str) -> Error {
    let name = normalise(written);
    let hint = match other_plugins_option(&name) {
        Some((plugin, advice)) => format!("That is an option of {plugin}. {advice}"),
        None => format!(
            "Did you mean \"{}\"?",
            nearest(&name, NAMES.iter().copied()).unwrap_or_default()
        ),
    };
    Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("unknown option \"{written}\""))
        .hint(hint)
}

fn other_plugins_option(name: &str) -> Option<(&'static str, &'static str)> {
    let advice = match name {
        "publication-names" => return Some(("pgoutput", "Use \"publications\".")),
        "proto-version" | "binary" => {
            return Some(("pgoutput", "Leave it out: walfeed writes JSON."));
        }
        "add-tables" => "Use \"tables\".",
        "filter-tables" => "Use \"exclude-tables\".",
        "add-msg-prefixes" | "filter-msg-prefixes" => "List the prefixes to send in \"messages\".",
        "filter-origins" => "Use \"exclude-origins\", with names.",
        "format-version" => "walfeed has its own format, whose version is the option \"format\".",
        "include-xids" => "Use \"include\" with xid; begin and commit always have it.",
        "include-timestamp" => "Use \"include\" with time; begin and commit always have it.",
        "include-lsn" => "Use \"include\" with commit_lsn; commit always has end_lsn.",
        "include-pk" => "Use \"include\" with key; updates and deletes always have it.",
        "include-transaction" => "Use \"transactions\".",
        "include-origin" => "Leave it out: begin always names the origin.",
        "include-schemas" => "Leave it out: events always name the schema.",
        "include-unchanged-toast" => {
            "Leave it out: \"unchanged\" names the values that the log lacks."
        }
        "include-types"
        | "include-type-oids"
        | "include-typmod"
        | "include-domain-data-type"
        | "include-column-positions"
        | "include-not-null"
        | "include-default" => "Use \"relations\", which describes each table once.",
        "numeric-data-types-as-string" => "Use \"values\" with safe.",
        "pretty-print" => "Leave it out: each event is one line, which jq can indent.",
        "write-in-chunks" => "Leave it out: each event is written by itself; see \"batch-bytes\".",
        _ => return None,
    };
    Some(("wal2json", advice))
}
