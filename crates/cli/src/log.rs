//! The lines of standard error, as they are or with a time and a level.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use clap::ValueEnum;
use indicatif::{MultiProgress, ProgressDrawTarget};
use jiff::Timestamp;
use serde_json::json;
use walfeed_client::error::one_line;

const MILD_NOTICES: [&str; 4] = ["DEBUG", "LOG", "INFO", "NOTICE"];

#[derive(ValueEnum, Clone, Copy)]
pub enum LogFormat {
    /// The time, the level and the message
    Text,
    /// An object with time, level, message and perhaps hint
    Json,
}

impl LogFormat {
    /// For reporting that a command line is refused, when its parser gives no flag's value.
    pub fn asked_in(words: impl IntoIterator<Item = OsString>) -> Option<Self> {
        let words =
            Vec::from_iter(words.into_iter().map(|word| word.to_string_lossy().into_owned()));
        let halves = Vec::from_iter(words.iter().flat_map(|word| word.splitn(2, '=')));
        let name = halves.windows(2).rfind(|pair| pair[0] == "--log-format")?[1];
        Self::from_str(name, false).ok()
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Info,
    Warning,
    /// A warning that says so only in a line with a level.
    Outage,
    Error,
    /// It starts with the server's own word for its level.
    ServerNotice,
}

#[derive(Default)]
pub struct Log {
    format: OnceLock<LogFormat>,
    pub bars: MultiProgress,
}

impl Log {
    pub fn set_format(&self, format: LogFormat) {
        _ = self.format.set(format);
        self.bars.set_draw_target(ProgressDrawTarget::hidden());
    }

    /// Unlike `eprintln!`, this does not panic if standard error is closed.
    pub fn write(&self, kind: Kind, text: impl Display) {
        let line = match (self.format.get(), kind) {
            (Some(&format), _) => stamp(format, kind, &text.to_string(), Timestamp::now()),
            (None, Kind::Info | Kind::Outage) => format!("walfeed: {text}"),
            (None, Kind::Warning) => format!("walfeed: warning: {text}"),
            (None, Kind::Error) => format!("walfeed: error: {text}"),
            (None, Kind::ServerNotice) => text.to_string(),
        };
        self.bars.suspend(|| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes()));
    }
}

/// Always one line, so that no text can pass for an entry of its own.
fn stamp(format: LogFormat, kind: Kind, text: &str, time: Timestamp) -> String {
    let (time, text) = (format!("{time:.3}"), text.trim_end());
    let level = match kind {
        Kind::Info => "info",
        Kind::ServerNotice if MILD_NOTICES.iter().any(|word| text.starts_with(word)) => "info",
        Kind::Warning | Kind::Outage | Kind::ServerNotice => "warning",
        Kind::Error => "error",
    };
    match (format, text.rsplit_once("\nhint: ")) {
        (LogFormat::Text, _) => {
            let message = one_line(&Vec::from_iter(text.lines().map(str::trim)).join(" | "));
            format!("{time} {} {message}", level.to_uppercase())
        }
        (LogFormat::Json, Some((message, hint))) => {
            json!({"time": time, "level": level, "message": message, "hint": hint}).to_string()
        }
        (LogFormat::Json, None) => {
            json!({"time": time, "level": level, "message": text}).to_string()
        }
    }
}

#[test]
fn an_entry_is_one_line() {
    let (text, time) = ("no \x1b[0m\n\tway\nhint: try", Timestamp::UNIX_EPOCH);
    assert_eq!(
        stamp(LogFormat::Text, Kind::Error, text, time),
        r"1970-01-01T00:00:00.000Z ERROR no \u{1b}[0m | way | hint: try"
    );
    let entry: serde_json::Value = stamp(LogFormat::Json, Kind::Error, text, time).parse().unwrap();
    assert_eq!([&entry["message"], &entry["hint"]], ["no \x1b[0m\n\tway", "try"]);
}
