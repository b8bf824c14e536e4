//! Says why a stream stands still while the server goes on answering keepalives.

use std::time::{Duration, Instant};

use crate::lsn::Lsn;
use crate::pq::{Probe, State};
use crate::wait::Wait;

const FIRST_PROBE: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Stall {
    /// `None` where standing still only means that nothing is being written.
    probe: Option<Probe>,
    goal: Option<Lsn>,
    reached: Lsn,
    since: Instant,
    next_probe: Instant,
    wait: Option<Wait>,
}

impl Stall {
    /// Standbys can hold a failover slot back, and a pause in replay a slot on a standby.
    pub fn new(probe: Option<Probe>, goal: Option<Lsn>, can_be_held_back: bool) -> Self {
        let (probe, now) = (probe.filter(|_| goal.is_some() || can_be_held_back), Instant::now());
        let next_probe = now + FIRST_PROBE;
        Self { probe, goal, reached: Lsn::default(), since: now, next_probe, wait: None }
    }

    #[inline]
    pub fn note_progress(&mut self, now: Instant) {
        (self.since, self.next_probe, self.wait) = (now, now + FIRST_PROBE, None);
    }

    /// Silence is the watchdog's to explain.
    pub fn note_keepalive(&mut self, position: Lsn, now: Instant) {
        if std::mem::replace(&mut self.reached, position) != position {
            self.note_progress(now);
        }
        let Some(probe) = self.probe.as_ref().filter(|_| now >= self.next_probe) else { return };
        self.next_probe = now + PROBE_INTERVAL;
        let activity = probe.ask(&mut None, PROBE_PATIENCE);
        let what = match self.goal.filter(|&goal| position < goal) {
            Some(goal) => Some(format!("the source to get from {position} to {goal}")),
            None if activity.state == State::HeldBack => {
                Some(format!("the source to get past {position}"))
            }
            None => None,
        };
        self.wait = what.map(|what| Wait::since(self.since, what));
        self.wait.iter().for_each(|wait| wait.explain(&activity.description));
    }
}
