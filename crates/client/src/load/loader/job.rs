//! The load of one table, or of one attached partition, and how far it has come.

use std::time::Instant;

use walfeed_core::Lsn;

use super::throttle::Throttle;
use crate::control::LoadProgress;
use crate::error::Error;
use crate::event::TableName;
use crate::load::chunks::{Chunks, Header};
use crate::sink::entry::Progress;

pub struct Job {
    pub name: TableName,
    pub partition: Option<u32>,
    pub stage: Stage,
    /// After work that no snapshot paces, the stream gets as much time, unless it pauses.
    pub next_turn: Instant,
    pub meter: Box<dyn LoadProgress>,
}

pub enum Stage {
    /// The sink is getting ready for rows of this `relation` event.
    Preparing(Vec<u8>),
    Reading(Reading),
    /// The table has no key, and its rows are coming. They are those of this snapshot.
    Piece(Chunks, Header, Progress),
    /// All rows have come, this many, and the sink is removing the others.
    Finishing {
        rows: u64,
        is_piece: bool,
    },
}

pub struct Reading {
    pub chunks: Chunks,
    /// How many chunks it may read that have not been placed.
    pub permitted: usize,
    pub is_asking: bool,
    /// Of the next chunk.
    pub header: Option<Header>,
    pub has_key: bool,
}

/// What a step came to.
pub enum Step {
    /// Another may follow at the same boundary.
    Again(Stage),
    Later(Stage),
    /// The job ends. If its table has work left, another takes that up.
    End,
    Failed(Error),
}

impl Job {
    pub fn may_be_piece(&self) -> bool {
        !matches!(
            &self.stage,
            Stage::Reading(Reading { has_key: true, .. })
                | Stage::Finishing { is_piece: false, .. }
        )
    }

    pub fn unfinished_piece(&self) -> Option<&TableName> {
        matches!(self.stage, Stage::Piece(..) | Stage::Finishing { is_piece: true, .. })
            .then_some(&self.name)
    }

    pub fn is_busy(&self, reached: Lsn, throttle: &Throttle) -> bool {
        match &self.stage {
            Stage::Reading(Reading { header: Some(header), .. }) => reached >= header.lsn,
            Stage::Reading(Reading { permitted: 0, .. }) | Stage::Piece(..) => throttle.allows(),
            _ => true,
        }
    }
}
