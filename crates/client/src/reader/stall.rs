//! Reports why a stream makes no progress although the walsender still sends keepalives. One that
//! sends nothing at all is the watchdog's to report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use crate::control::{Control, Wait};
use crate::pq::{Backend, BackendState, Connection};

const FIRST_PROBE: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Stall {
    /// `None` where standing still only means that nothing is being written.
    backend: Option<Arc<dyn Backend>>,
    control: Control,
    end_position: Option<Lsn>,
    reached: Lsn,
    since: Instant,
    next_probe: Instant,
    wait: Option<Wait>,
}

impl Stall {
    /// `synchronized_standby_slots` can hold back a failover slot, and paused replay a slot on a
    /// standby.
    pub fn new(connection: &Connection, end_position: Option<Lsn>, can_be_held_back: bool) -> Self {
        let now = Instant::now();
        Self {
            backend: connection.backend().filter(|_| end_position.is_some() || can_be_held_back),
            control: connection.control().clone(),
            end_position,
            reached: Lsn::default(),
            since: now,
            next_probe: now + FIRST_PROBE,
            wait: None,
        }
    }

    #[inline]
    pub fn note_progress(&mut self, now: Instant) {
        (self.since, self.next_probe, self.wait) = (now, now + FIRST_PROBE, None);
    }

    pub fn note_keepalive(&mut self, position: Lsn, now: Instant) {
        if std::mem::replace(&mut self.reached, position) != position {
            self.note_progress(now);
        }
        let Some(backend) = self.backend.as_ref().filter(|_| now >= self.next_probe) else {
            return;
        };
        self.next_probe = now + PROBE_INTERVAL;
        let activity = backend.probe()(PROBE_TIMEOUT);
        let what = match self.end_position.filter(|&end| position < end) {
            Some(end) => Some(format!("the source to get from {position} to {end}")),
            None if activity.state == BackendState::HeldBack => {
                Some(format!("the source to get past {position}"))
            }
            None => None,
        };
        self.wait = what.map(|what| self.control.wait_since(self.since, what));
        self.wait.iter().for_each(|wait| wait.explain(&activity.description));
    }
}
