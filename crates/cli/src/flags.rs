//! The flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use walfeed_apply::Copy;
use walfeed_client::Control;
use walfeed_client::pq::Database;
use walfeed_client::settings::{Settings, SnapshotMode, SourceReplaced};
use walfeed_core::parse;

use crate::log::LogFormat;

const SERVICE: &str = "As a service";
const CHUNK_ROWS: u64 = 10_000;
/// For a command that has no flag for it.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(60);

/// The flag that every command has.
#[derive(clap::Args)]
pub struct DatabaseFlag {
    /// Database name or libpq connection string; the PG* variables apply
    #[arg(short = 'd', long, value_name = "DSN")]
    dbname: Option<String>,
}

impl DatabaseFlag {
    pub fn into_database(self, control: &Control) -> Database {
        Database::new(self.dbname, "the server", Some(RECEIVE_TIMEOUT), control)
    }
}

#[derive(clap::Args)]
pub struct ReaderFlags {
    #[command(flatten)]
    database: DatabaseFlag,

    /// The replication slot to read
    #[arg(short = 'S', long, value_parser = slot_name)]
    slot: String,

    /// An option for the plugin, such as tables=orders; may be repeated
    #[arg(short = 'o', long = "option", value_name = "NAME[=VALUE]", value_parser = option)]
    options: Vec<(String, String)>,

    /// Create the slot if it does not exist
    #[arg(long)]
    create: bool,

    /// Create the slot if need be, and send the existing rows: first, if the slot is new, or with
    /// =incremental whenever the destination lacks them, while the stream goes on
    #[arg(long, value_name = "MODE", require_equals = true)]
    snapshot: Option<Option<Mode>>,

    /// Load this table afresh, while the stream goes on, in each run that has the flag; may be repeated
    #[arg(long, value_name = "TABLE")]
    reload: Vec<String>,

    /// How many rows an incremental load or a reload reads at a time
    #[arg(long, value_name = "N", default_value_t = CHUNK_ROWS, value_parser = count)]
    chunk_rows: u64,

    /// How many rows a second an incremental load or a reload may read
    #[arg(long, value_name = "N", value_parser = count)]
    load_rate: Option<u64>,

    /// Stop once everything committed before the start has been delivered, and the loads are done
    #[arg(long)]
    until_caught_up: bool,

    /// Where streamed and prepared transactions wait for their commit, and large Kafka transactions for theirs [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR")]
    spool_dir: Option<PathBuf>,

    /// Silence after which a connection counts as lost; 0 waits without limit
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = timeout)]
    receive_timeout: Duration,

    /// Create the slot as a failover slot, or make it one (PostgreSQL 17 and later)
    #[arg(long)]
    failover: bool,

    /// Say once, after pg_upgrade, that the server is the same data under a new system identifier
    #[arg(long, value_name = "OLD_ID", require_equals = true)]
    source_replaced: Option<Option<u64>>,

    /// Consent to the selection with this digest, which shows more than the last run's (where a position is stored)
    #[arg(long, value_name = "DIGEST")]
    accept_selection: Option<String>,

    #[command(flatten)]
    pub service: ServiceFlags,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct ServiceFlags {
    /// Serve /metrics and /healthz at this address, such as 127.0.0.1:9187
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = SERVICE)]
    pub listen: Option<String>,

    /// Write each message on one line, with its time and level
    #[arg(long, value_name = "FORMAT", help_heading = SERVICE)]
    pub log_format: Option<LogFormat>,

    /// Wait without limit while the slot is in use, and take over when it is free
    #[arg(long, help_heading = SERVICE)]
    standby: bool,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Mode {
    Incremental,
}

impl ReaderFlags {
    pub fn into_settings(self) -> Settings {
        Settings {
            dbname: self.database.dbname,
            slot: self.slot,
            options: self.options.into_iter().collect(),
            create: self.create,
            snapshot: self.snapshot.map(|mode| match mode {
                None => SnapshotMode::Initial,
                Some(Mode::Incremental) => SnapshotMode::Incremental,
            }),
            reload: self.reload,
            chunk_rows: self.chunk_rows,
            load_rate: self.load_rate,
            until_caught_up: self.until_caught_up,
            spool_dir: self.spool_dir.unwrap_or_else(default_spool_dir),
            receive_timeout: Some(self.receive_timeout).filter(|timeout| !timeout.is_zero()),
            failover: self.failover,
            source_replaced: self.source_replaced.map(|old_system| SourceReplaced { old_system }),
            accept_selection: self.accept_selection,
            standby: self.service.standby,
            ..Settings::default()
        }
    }
}

/// The flags of `verify` and `cutover`.
#[derive(clap::Args)]
pub struct CopyFlags {
    #[command(flatten)]
    database: DatabaseFlag,

    /// The replication slot that feeds the copy
    #[arg(short = 'S', long, value_parser = slot_name)]
    slot: String,

    /// The database that holds the copy, as a name or a libpq connection string
    #[arg(long, value_name = "DSN")]
    target: String,

    /// How long to wait for rows that keep changing, a target that stands still, or a lock at the source
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = patience)]
    timeout: Duration,
}

impl CopyFlags {
    pub fn open(self, control: &Control) -> walfeed_client::error::Result<Copy> {
        let reader = Settings {
            dbname: self.database.dbname,
            slot: self.slot,
            chunk_rows: CHUNK_ROWS,
            spool_dir: default_spool_dir(),
            receive_timeout: Some(RECEIVE_TIMEOUT),
            ..Settings::default()
        };
        Copy::open(reader, self.target, self.timeout, control)
    }
}

/// The parser's message on one line, without the usage.
pub fn describe_refusal(error: &clap::Error) -> String {
    let text = error.to_string();
    let problem = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    Vec::from_iter(problem.split_whitespace()).join(" ")
}

/// Not /tmp, which is often in memory.
fn default_spool_dir() -> PathBuf {
    std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()).into()
}

fn address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().into())
        }
        _ => Err("give HOST:PORT, such as 127.0.0.1:9187, or 0.0.0.0:9187 for every interface"),
    }
}

fn patience(text: &str) -> Result<Duration, &'static str> {
    timeout(text).ok().filter(|time| !time.is_zero()).ok_or("give 1s to 1d, such as 90s or 5min")
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').unwrap_or((text, "on")) {
        ("", _) => Err("the option has no name"),
        (name, value) => Ok((name.into(), value.into())),
    }
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_secs(1)..=Duration::from_hours(24);
    let time = parse::duration(&plain_spaces(text));
    time.filter(|time| time.is_zero() || range.contains(time))
        .ok_or("give 1s to 1d, such as 90s or 5min, or 0")
}

fn count(text: &str) -> Result<u64, &'static str> {
    let count = text.trim().parse().ok().filter(|count| (1..=1_000_000_000).contains(count));
    count.ok_or("give a whole number from 1 to 1000000000")
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse::size(&plain_spaces(text)).filter(|&bytes| bytes > 0);
    bytes.ok_or("give a size above zero, such as 500kB, 100MB or 1GB")
}

/// A value that was pasted from a document may have a no-break space before its unit.
fn plain_spaces(text: &str) -> String {
    text.replace(char::is_whitespace, " ")
}

fn slot_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    match (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) {
        true => Ok(text.into()),
        false => Err("a slot's name has 1 to 63 lower-case letters, digits and underscores"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_zero_or_from_a_second_to_a_day() {
        let seconds = |text| timeout(text).ok().map(|time| time.as_secs());
        assert_eq!(["0", "1000ms", "5 MIN", "1d"].map(seconds), [0, 1, 300, 86_400].map(Some));
        assert_eq!(["999ms", "86401"].map(seconds), [None; 2]);
    }

    #[test]
    fn any_space_may_come_before_a_unit() {
        assert_eq!(size("2\u{a0}kB"), Ok(2048));
    }
}
