//! Which slot to read, and how.

use std::path::PathBuf;
use std::time::Duration;

use walfeed_core::options::parse_tables;

use crate::error::{Error, Result, one_line};
use crate::event::TableName;
use crate::options::{PluginOptions, clip};

#[derive(Clone, Default)]
pub struct Settings {
    /// A database name or a libpq connection string.
    pub dbname: Option<String>,
    pub slot: String,
    pub options: PluginOptions,
    /// Create the slot if it does not exist.
    pub create: bool,
    /// As `create`, and load the existing rows.
    pub snapshot: Option<SnapshotMode>,
    /// The names, as in SQL, of tables to load again at the start.
    pub reload: Vec<String>,
    /// How many rows a chunk reads.
    pub chunk_rows: u64,
    /// How many rows a second the chunks may read.
    pub load_rate: Option<u64>,
    /// `None` means `Keep`, or `Fetch` under incremental loads.
    pub unchanged: Option<Unchanged>,
    /// Whether a renamed table needs a load, because consumers cannot follow it to its new name.
    pub reloads_renamed: bool,
    /// Return once all that committed before the start has been delivered.
    pub until_caught_up: bool,
    /// Where streamed and prepared transactions wait for their commit.
    pub spool_dir: PathBuf,
    /// Silence after which a connection counts as lost. `None` waits without limit.
    pub receive_timeout: Option<Duration>,
    /// Create the slot as a failover slot, or make it one.
    pub failover: bool,
    pub source_replaced: Option<SourceReplaced>,
    /// The digest of a selection that may show more than the last one did.
    pub accept_selection: Option<String>,
    /// Wait without limit while another reader has the slot or the destination.
    pub standby: bool,
    /// Try again even if a server has never answered.
    pub waits_for_servers: bool,
    /// Keep [`crate::status::Lag`] up to date, which takes one more connection.
    pub measures_lag: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMode {
    /// All rows come before the stream, and only with a new slot.
    Initial,
    /// Whatever the destination lacks comes in chunks, while the stream goes on.
    Incremental,
}

/// What to do about the large values that an update left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unchanged {
    Keep,
    Fetch,
}

impl Settings {
    pub fn loads_first(&self) -> bool {
        self.snapshot == Some(SnapshotMode::Initial)
    }

    pub fn is_incremental(&self) -> bool {
        self.snapshot == Some(SnapshotMode::Incremental)
    }

    /// For a slot that this run has never seen. After `pg_upgrade`, a new one would hide a gap.
    pub(crate) fn may_create_slot(&self) -> bool {
        self.source_replaced.is_none() && (self.create || self.snapshot.is_some())
    }

    pub fn fetches_unchanged(&self) -> bool {
        self.is_incremental() || self.unchanged == Some(Unchanged::Fetch)
    }

    /// The tables of `reload`, with `public` as the default schema.
    pub fn reloaded_tables(&self) -> Result<Vec<TableName>> {
        let parse = |text: &String| {
            exact_table(text, "[[reload]]")
                .map_err(|error| error.further_hint("Repeat the flag for each table."))
        };
        self.reload.iter().map(parse).collect()
    }
}

/// One table's name as in SQL, with `public` as the default schema. An error names the `setting`.
pub fn exact_table(text: &str, setting: &str) -> Result<TableName> {
    match &parse_tables(text, &clip).unwrap_or_default()[..] {
        [item]
            if !item.is_restricted()
                && let Some(name) = item.pattern.exact_name() =>
        {
            Ok(TableName::new(&name.schema, &name.table))
        }
        _ => {
            Err(Error::new(one_line(&format!("{setting}: \"{text}\" is not the name of a table")))
                .hint("Give one name, as in SQL."))
        }
    }
}

/// The user's word that `pg_upgrade` made this cluster from the one that was read before.
#[derive(Clone, Copy)]
pub struct SourceReplaced {
    /// The old cluster's system identifier, if the user gave it.
    pub old_system: Option<u64>,
}

impl SourceReplaced {
    /// Whether the old cluster can be the one with this system identifier.
    pub fn allows(self, system: u64) -> bool {
        self.old_system.is_none_or(|old| old == system)
    }
}
