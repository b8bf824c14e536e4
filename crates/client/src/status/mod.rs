//! What a reader is doing and has done, for another thread to show as metrics and as its health.

mod lag;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

pub use lag::{Lag, Sample};

use crate::mutex::lock;
use crate::op::Op;

#[derive(Default)]
pub struct Status {
    events: [Counter; Op::ALL.len()],
    pub reconnects: Counter,
    pub dead_letters: Counter,
    phase: Mutex<Phase>,
    tables: Mutex<TableCounts>,
    lag: Mutex<Lag>,
    has_worked: AtomicBool,
}

#[derive(Clone, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    FirstLoad,
    Streaming,
    /// Another reader has the slot or the destination.
    StandingBy,
    /// The last attempt to read ended with this error, and another follows.
    Retrying(String),
}

#[derive(Clone, Copy, Default)]
pub struct TableCounts {
    /// Those that are known to be complete.
    pub following: usize,
    /// With those that wait for their turn.
    pub loading: usize,
    /// They need a load that the source refuses, or that this run does not do.
    pub stale: usize,
}

/// Only the reader's thread adds to it, which saves a locked instruction for each event.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add_one(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Status {
    /// Those that the sink was given.
    #[inline]
    pub fn events(&self, op: Op) -> &Counter {
        &self.events[op as usize]
    }

    pub fn phase(&self) -> Phase {
        lock(&self.phase).clone()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *lock(&self.phase) = phase;
        self.note_work();
    }

    pub fn tables(&self) -> MutexGuard<'_, TableCounts> {
        lock(&self.tables)
    }

    pub fn lag(&self) -> MutexGuard<'_, Lag> {
        lock(&self.lag)
    }

    #[inline]
    pub(crate) fn note_work(&self) {
        self.has_worked.store(true, Relaxed);
    }

    /// Whether the reader has done anything since the last call. An idle one still polls.
    pub fn take_has_worked(&self) -> bool {
        self.has_worked.swap(false, Relaxed)
    }
}
