//! Which slot to read, and how.

use std::path::PathBuf;
use std::time::Duration;

use crate::options::PluginOptions;

#[derive(Default)]
pub struct Settings {
    /// A database name or a libpq connection string.
    pub dbname: Option<String>,
    pub slot: String,
    pub options: PluginOptions,
    /// Create the slot if it does not exist.
    pub create: bool,
    /// As `create`, and load the existing rows first.
    pub snapshot: bool,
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
