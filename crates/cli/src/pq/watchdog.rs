//! Ends a connection that has gone silent, as one does behind a proxy that stops forwarding.
//!
//! libpq would block for ever, so a thread shuts the socket down. Silence alone proves nothing: a
//! statement may wait for a lock, or run for an hour. So the thread asks the server about the
//! session, says what it learns, and counts only the time since the session was last seen busy.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};

use super::session::{Abandoned, Probe, State};
use super::{Connection, wait_for_input};
use crate::wait::{Wait, lock};
use crate::{os, stop};

const TICK: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const LONGEST_PROBE: Duration = Duration::from_secs(15);
/// After a signal, the statements of a clean stop get this long to answer.
const PATIENCE_WHEN_STOPPING: Duration = Duration::from_secs(2);

/// Its clones share it. `None` waits without limit.
#[derive(Clone, Default)]
pub(super) struct Timeout(Arc<Mutex<Option<Duration>>>);

impl Timeout {
    pub fn new(time: Option<Duration>) -> Self {
        Self(Arc::new(Mutex::new(time)))
    }

    pub fn get(&self) -> Duration {
        lock(&self.0).unwrap_or(Duration::MAX)
    }

    pub fn set(&self, time: Option<Duration>) {
        *lock(&self.0) = time;
    }
}

pub(super) struct Watchdog {
    socket: OwnedFd,
    /// What messages call the server. Without it, waits go unmentioned.
    pub name: Option<&'static str>,
    timeout: Timeout,
    probe: OnceLock<(Probe, Abandoned)>,
    calls: Mutex<Calls>,
    /// Why the socket was shut down.
    verdict: OnceLock<String>,
}

#[derive(Clone, Copy, Default)]
struct Calls {
    pending: usize,
    /// How often `pending` has come down to 0.
    answered: u64,
    is_streaming: bool,
    purpose: &'static str,
}

/// While it lives, the server is expected to answer.
pub struct Awaiting(Arc<Watchdog>);

/// A stretch of time in which nothing has moved.
struct Silence {
    progress: [u64; 3],
    since: Instant,
    last_seen_busy: Instant,
    last_probed: Instant,
    probe_connection: Option<Connection>,
    wait: Option<Wait>,
}

impl Watchdog {
    pub fn start(socket: OwnedFd, name: Option<&'static str>, timeout: Timeout) -> Arc<Self> {
        let (probe, calls, verdict) = Default::default();
        let watchdog = Arc::new(Self { socket, name, timeout, probe, calls, verdict });
        let weak = Arc::downgrade(&watchdog);
        thread::spawn(move || {
            let mut silence = None;
            while let Some(watchdog) = weak.upgrade() {
                watchdog.examine(&mut silence);
                drop(watchdog);
                thread::sleep(TICK);
            }
        });
        watchdog
    }

    pub fn ask_through(&self, probe: Probe, abandoned: Abandoned) {
        _ = self.probe.set((probe, abandoned));
    }

    pub fn probe(&self) -> Option<&Probe> {
        self.probe.get().map(|(probe, _)| probe)
    }

    pub fn awaiting(self: &Arc<Self>) -> Awaiting {
        lock(&self.calls).pending += 1;
        Awaiting(self.clone())
    }

    pub fn set_purpose(&self, purpose: &'static str) {
        lock(&self.calls).purpose = purpose;
    }

    pub fn set_streaming(&self) {
        lock(&self.calls).is_streaming = true;
    }

    pub fn verdict(&self) -> Option<&String> {
        self.verdict.get()
    }

    /// The connection is being dropped.
    pub fn release(&self, was_lost: bool) {
        if let Some((Probe { session: Some(session), .. }, abandoned)) = self.probe.get() {
            abandoned.add(session.clone(), was_lost);
        }
    }

    fn examine(&self, silence: &mut Option<Silence>) {
        let calls = *lock(&self.calls);
        let progress = self.progress();
        silence.take_if(|silence| Some(silence.progress) != progress);
        let Some(progress) = progress else { return };
        let silence = silence.get_or_insert_with(|| Silence::new(progress));
        let name = self.name.unwrap_or("the server");
        if stop::is_requested() && silence.since.elapsed() >= PATIENCE_WHEN_STOPPING {
            return self.end(format!("asked to stop while waiting for {name}"));
        }
        let timeout = self.timeout.get();
        if self.name.is_some() && silence.last_probed.elapsed() >= PROBE_INTERVAL.min(timeout / 3) {
            let what = || format!("{name} {}", calls.purpose).trim_end().to_owned();
            silence.wait.get_or_insert_with(|| Wait::since(silence.since, what()));
            if let Some(probe) = self.probe() {
                silence.ask(probe, calls.is_streaming, timeout);
            }
        }
        // The answer may have come during the probe.
        if silence.last_seen_busy.elapsed() >= timeout && self.progress() == Some(progress) {
            self.end(format!(
                "{name} has been silent for {} s (--receive-timeout), so the connection counts as \
                 lost",
                silence.since.elapsed().as_secs()
            ));
        }
    }

    /// Counters that stand still only in silence. `None` if nothing is awaited, or it has come.
    fn progress(&self) -> Option<[u64; 3]> {
        let calls = *lock(&self.calls);
        if calls.pending == 0 || wait_for_input(&self.socket, Duration::ZERO) {
            return None;
        }
        let traffic = os::traffic(self.socket.as_fd());
        // A stream sends its status every second, and a frozen proxy's kernel acknowledges that.
        Some([calls.answered, traffic.received, if calls.is_streaming { 0 } else { traffic.sent }])
    }

    fn end(&self, verdict: String) {
        _ = self.verdict.set(verdict);
        _ = shutdown(&self.socket, Shutdown::Both);
    }
}

impl Silence {
    fn new(progress: [u64; 3]) -> Self {
        let (now, probe_connection, wait) = (Instant::now(), None, None);
        Self { progress, since: now, last_seen_busy: now, last_probed: now, probe_connection, wait }
    }

    fn ask(&mut self, probe: &Probe, is_streaming: bool, timeout: Duration) {
        let left = timeout.saturating_sub(self.last_seen_busy.elapsed());
        let patience = left.clamp(Duration::from_secs(1), LONGEST_PROBE);
        let mut activity = probe.ask(&mut self.probe_connection, patience);
        self.last_probed = Instant::now();
        // A stream is asked for a keepalive every second, so only work can excuse its silence.
        if activity.state == State::Busy || (activity.state != State::CutOff && !is_streaming) {
            self.last_seen_busy = self.last_probed;
        }
        if is_streaming && matches!(activity.state, State::AwaitsWal | State::HeldBack) {
            activity.description += ", and no keepalive comes, so the network may have failed";
        }
        self.wait.iter().for_each(|wait| wait.explain(&activity.description));
    }
}

impl Drop for Awaiting {
    fn drop(&mut self) {
        let mut calls = lock(&self.0.calls);
        calls.pending -= 1;
        calls.answered += u64::from(calls.pending == 0);
    }
}
