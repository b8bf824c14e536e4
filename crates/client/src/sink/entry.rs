//! What a destination stores about the loads of one table.

use serde::{Deserialize, Serialize};
use walfeed_core::Lsn;

use super::visibility::Snapshot;

/// Later releases must be able to read this, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) table_id: Option<u32>,
    /// Present if the destination is kept complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rules: Option<Rules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) load: Option<Load>,
    /// The attached partitions whose rows are yet to be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) added: Vec<u32>,
    /// Where the first of those goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) added_cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ahead: Option<Ahead>,
}

/// By what the table's rows were chosen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rules {
    /// The source's digest of the table's own rules.
    Table(String),
    /// A digest of the run's options, until the source has been asked for the other.
    Options(String),
    /// A run has found the table unselected, so the destination may lack any of its changes.
    Left,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub reason: Reason,
    /// The selection has changed without a lock on the table. A transaction that was open then may
    /// have made changes that the stream leaves out, so the load must see it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_writers: bool,
    /// Present once `load_begin` has been sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The source's token for the next chunk. `None` once all are read.
    pub cursor: Option<String>,
    pub rows: u64,
    /// With those that a filter held back.
    pub scanned: u64,
}

/// What was read from the table is ahead of the stream, until that reaches a position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ahead {
    pub until: Lsn,
    /// For a table that came in one piece. A change cannot be repeated without a key, so those
    /// that this sees are left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    First,
    Selection,
    Resync,
    Request,
}

impl Entry {
    pub(crate) fn progress(&self) -> Option<&Progress> {
        self.load.as_ref()?.progress.as_ref()
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| *rules != Rules::Left)
    }

    pub(crate) fn has_work(&self) -> bool {
        self.load.is_some() || !self.added.is_empty()
    }

    /// As [`super::LoadSink::set_unsettled`] has it.
    pub(crate) fn is_unsettled(&self) -> bool {
        let is_ahead = self.ahead.as_ref().map(|ahead| ahead.snapshot.is_none());
        !self.added.is_empty() || is_ahead.unwrap_or(self.progress().is_some())
    }

    /// Whether its load is to begin afresh, as opposed to going on or being done.
    pub fn awaits_load_begin(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.progress.is_none())
    }

    /// Whether it has had `load_begin`, and not yet `load_end`.
    pub fn is_loading(&self) -> bool {
        self.progress().is_some()
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.rules.is_some() || self.has_work() || self.ahead.is_some()
    }
}
