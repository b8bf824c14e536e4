//! When the catalogs are to be looked at next.

use std::time::{Duration, Instant};

use walfeed_client::Lsn;

pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// To list the constraints and indexes takes longer. `DROP INDEX` sends no event.
const MIRRORS_INTERVAL: Duration = Duration::from_secs(60);

pub struct Polls {
    next: Instant,
    next_mirrors: Instant,
    /// The source's position when a change to a type was found.
    pub types_due: Option<Lsn>,
}

impl Polls {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { next: now, next_mirrors: now + MIRRORS_INTERVAL, types_due: None }
    }

    pub fn overdue(has_outdated_types: bool) -> Self {
        let now = Instant::now();
        Self { next: now, next_mirrors: now, types_due: has_outdated_types.then(Lsn::default) }
    }

    #[inline]
    pub fn is_due(&self, applied: Lsn) -> bool {
        Instant::now() >= self.next || self.types_due.is_some_and(|due| due <= applied)
    }

    pub fn take_mirrors_turn(&mut self, is_after_ddl: bool) -> bool {
        let is_due = is_after_ddl || Instant::now() >= self.next_mirrors;
        if is_due {
            self.next_mirrors = Instant::now() + MIRRORS_INTERVAL;
        }
        is_due
    }

    pub fn rest(&mut self) {
        self.next = Instant::now() + POLL_INTERVAL;
    }
}
