//! The flags of every command that reads a slot.

use std::path::PathBuf;
use std::time::Duration;

use crate::pq::Database;

#[derive(clap::Args, Clone)]
#[group(id = "reader")]
pub struct Arguments {
    #[command(flatten)]
    pub database: Database,

    /// The replication slot to read
    #[arg(short = 'S', long, value_parser = slot_name)]
    pub slot: String,

    /// An option for the plugin, such as tables=orders; may be repeated
    #[arg(short = 'o', long = "option", value_name = "NAME[=VALUE]", value_parser = option)]
    pub options: Vec<(String, String)>,

    /// Create the slot if it does not exist
    #[arg(long)]
    pub create: bool,

    /// If the slot does not exist, create it and send the existing rows first
    #[arg(long)]
    pub snapshot: bool,

    /// Stop once everything committed before the start has been delivered
    #[arg(long)]
    pub until_caught_up: bool,

    /// Where streamed and prepared transactions wait for their commit [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR")]
    pub spool_dir: Option<PathBuf>,

    /// Silence after which a connection counts as lost; 0 waits without limit
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = timeout)]
    pub receive_timeout: Duration,

    /// Create the slot as a failover slot, or make it one (PostgreSQL 17 and later)
    #[arg(long)]
    pub failover: bool,

    /// Say once, after pg_upgrade, that the server is the same data under a new system identifier
    #[arg(long, value_name = "OLD_ID", require_equals = true)]
    pub source_replaced: Option<Option<u64>>,
}

impl Arguments {
    /// `None` for no limit.
    pub fn receive_timeout(&self) -> Option<Duration> {
        Some(self.receive_timeout).filter(|timeout| !timeout.is_zero())
    }

    /// Puts the source's connections under `--receive-timeout`. Call it before the first.
    pub fn watch_source(&mut self) {
        let dbname = self.database.dbname.take();
        self.database = Database::watched(dbname, "the source", self.receive_timeout());
    }
}

/// These take a name in lower case with hyphens, and find it however the user spelled it.
impl Arguments {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(given, _)| is_spelling(given, name)).map(|(_, value)| &**value)
    }

    pub fn set_option(&mut self, name: &str, value: impl Into<String>) {
        self.remove_option(name);
        self.options.push((name.into(), value.into()));
    }

    /// Leaves a repeat of it, for the plugin to refuse.
    pub fn remove_option(&mut self, name: &str) {
        if let Some(place) = self.options.iter().position(|(given, _)| is_spelling(given, name)) {
            self.options.remove(place);
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.option(name).and_then(boolean) == Some(true)
    }

    pub fn is_off(&self, name: &str) -> bool {
        self.option(name).and_then(boolean) == Some(false)
    }

    /// The fields that the option `include` lists, apart from these.
    pub fn included_but(&self, unwanted: &[&str]) -> Vec<&str> {
        let fields = self.option("include").unwrap_or_default().split(',').map(str::trim);
        let is_wanted = |field: &&str| !unwanted.iter().any(|name| is_spelling(field, name));
        fields.filter(|field| !field.is_empty()).filter(is_wanted).collect()
    }

    /// Whether the option `include` lists the field.
    pub fn includes(&self, field: &str) -> bool {
        self.option("include").is_some_and(|list| list.split(',').any(|f| is_spelling(f, field)))
    }
}

fn is_spelling(given: &str, name: &str) -> bool {
    given.trim().replace('_', "-").eq_ignore_ascii_case(name)
}

/// As PostgreSQL reads one.
fn boolean(text: &str) -> Option<bool> {
    let text = text.trim().to_ascii_lowercase();
    let abbreviates = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    match (abbreviates(["true", "yes", "on", "1"]), abbreviates(["false", "no", "off", "0"])) {
        (is_true, is_false) if is_true != is_false => Some(is_true),
        _ => None,
    }
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').unwrap_or((text, "on")) {
        ("", _) => Err("the option has no name"),
        (name, value) => Ok((name.into(), value.into())),
    }
}

/// With PostgreSQL's units, as in the plugin's options.
fn timeout(text: &str) -> Result<Duration, &'static str> {
    const SECOND: u64 = 1000;
    const DAY: u64 = 86_400 * SECOND;
    let units =
        [("", SECOND), ("ms", 1), ("s", SECOND), ("min", 60 * SECOND), ("h", DAY / 24), ("d", DAY)];
    let milliseconds = quantity(text, &units).filter(|time| matches!(time, 0 | SECOND..=DAY));
    milliseconds.map(Duration::from_millis).ok_or("give 1s to 1d, such as 90s or 5min, or 0")
}

/// A whole number, times the unit after it.
pub fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    digits.parse::<u64>().ok()?.checked_mul(*factor)
}

fn slot_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    match (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) {
        true => Ok(text.into()),
        false => Err("a slot's name has 1 to 63 lower-case letters, digits and underscores"),
    }
}
