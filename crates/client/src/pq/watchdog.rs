//! Ends a connection that has gone silent, as one does behind a proxy that stops forwarding.
//!
//! libpq would block for ever, so a thread shuts the socket down. Silence alone proves nothing: a
//! statement may wait for a lock, or run for an hour. So the thread probes the backend through a
//! second connection, reports what it learns, and counts only the time since it was last seen busy.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};

use super::socket::{traffic, wait_for_input};
use crate::control::{Control, Wait, WaitKind};
use crate::mutex::lock;

const TICK: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const MAX_PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// Once a stop is requested, a statement gets only this long to answer.
const TIMEOUT_WHEN_STOPPING: Duration = Duration::from_secs(2);

/// The server process at the other end of a watched connection.
pub trait Backend: Send + Sync {
    fn probe(&self) -> Probe;

    /// Our end of the connection is being closed.
    fn disconnect(&self, was_lost: bool);
}

/// Asks what a backend is doing, through a second connection that stays open until this is dropped.
/// The argument is the timeout for connecting, and again for the query.
pub type Probe = Box<dyn FnMut(Duration) -> Activity>;

pub struct Activity {
    pub state: BackendState,
    pub description: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BackendState {
    Working,
    /// It waits for something in the server, such as a lock.
    Blocked,
    /// A walsender that waits for new WAL. If it is streaming, it still sends keepalives.
    AwaitsWal,
    /// As `AwaitsWal`, but the cause is `synchronized_standby_slots` or paused replay.
    HeldBack,
    /// It waits for the network as we do, or has exited, or the server cannot be reached.
    Unreachable,
    /// The server is up, but refused the probe.
    Unknown,
}

/// Its clones share one value. `None` waits without limit.
#[derive(Clone, Default)]
pub(super) struct SharedTimeout(Arc<Mutex<Option<Duration>>>);

impl SharedTimeout {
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
    /// What messages call the server. Without it, waits are not reported.
    pub name: Option<&'static str>,
    timeout: SharedTimeout,
    backend: OnceLock<Arc<dyn Backend>>,
    calls: Mutex<Calls>,
    shutdown_reason: OnceLock<String>,
    control: Control,
}

/// The calls of libpq that wait for the server.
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

/// A period in which the connection has made no progress.
struct Silence {
    progress: [u64; 3],
    since: Instant,
    last_seen_busy: Instant,
    last_probed: Instant,
    probe: Option<Probe>,
    wait: Option<Wait>,
}

impl Watchdog {
    pub fn start(
        socket: OwnedFd,
        name: Option<&'static str>,
        timeout: SharedTimeout,
        control: &Control,
    ) -> Arc<Self> {
        let ((backend, calls, shutdown_reason), control) = (Default::default(), control.clone());
        let watchdog =
            Arc::new(Self { socket, name, timeout, backend, calls, shutdown_reason, control });
        let weak = Arc::downgrade(&watchdog);
        thread::spawn(move || {
            let mut silence = None;
            while let Some(watchdog) = weak.upgrade() {
                watchdog.check(&mut silence);
                drop(watchdog);
                thread::sleep(TICK);
            }
        });
        watchdog
    }

    pub fn set_backend(&self, backend: Arc<dyn Backend>) {
        _ = self.backend.set(backend);
    }

    pub fn backend(&self) -> Option<&Arc<dyn Backend>> {
        self.backend.get()
    }

    pub fn awaiting(self: &Arc<Self>) -> Awaiting {
        lock(&self.calls).pending += 1;
        self.control.status.note_work();
        Awaiting(self.clone())
    }

    pub fn set_purpose(&self, purpose: &'static str) {
        lock(&self.calls).purpose = purpose;
    }

    pub fn set_streaming(&self) {
        lock(&self.calls).is_streaming = true;
    }

    pub fn shutdown_reason(&self) -> Option<&String> {
        self.shutdown_reason.get()
    }

    pub fn disconnect(&self, was_lost: bool) {
        self.backend().inspect(|backend| backend.disconnect(was_lost));
    }

    fn check(&self, silence: &mut Option<Silence>) {
        let calls = *lock(&self.calls);
        let progress = self.progress();
        silence.take_if(|silence| Some(silence.progress) != progress);
        let Some(progress) = progress else { return };
        let silence = silence.get_or_insert_with(|| Silence::new(progress));
        let name = self.name.unwrap_or("the server");
        if self.control.stop.is_requested() && silence.since.elapsed() >= TIMEOUT_WHEN_STOPPING {
            return self.shut_down(format!("asked to stop while waiting for {name}"));
        }
        let timeout = self.timeout.get();
        if self.name.is_some() && silence.last_probed.elapsed() >= PROBE_INTERVAL.min(timeout / 3) {
            let what = || format!("{name} {}", calls.purpose).trim_end().to_owned();
            silence.wait.get_or_insert_with(|| self.control.wait_since(silence.since, what()));
            if let Some(backend) = self.backend() {
                silence.ask(&**backend, calls.is_streaming, timeout);
            }
        }
        // The answer may have come during the probe.
        if silence.last_seen_busy.elapsed() >= timeout && self.progress() == Some(progress) {
            self.shut_down(format!(
                "{name} has been silent for {} s ([[receive_timeout]]), so the connection counts \
                 as lost",
                silence.since.elapsed().as_secs()
            ));
        }
    }

    /// Counters of which one changes whenever the connection makes progress. `None` if we are not
    /// waiting for the server, or its answer is ready to be read.
    fn progress(&self) -> Option<[u64; 3]> {
        let calls = *lock(&self.calls);
        if calls.pending == 0 || wait_for_input(&self.socket, Duration::ZERO) {
            return None;
        }
        let traffic = traffic(self.socket.as_fd());
        // Bytes sent prove nothing while streaming: we send a status update every second, and a
        // frozen proxy's kernel acknowledges it.
        Some([calls.answered, traffic.received, if calls.is_streaming { 0 } else { traffic.sent }])
    }

    fn shut_down(&self, shutdown_reason: String) {
        _ = self.shutdown_reason.set(shutdown_reason);
        _ = shutdown(&self.socket, Shutdown::Both);
    }
}

impl Silence {
    fn new(progress: [u64; 3]) -> Self {
        let (now, probe, wait) = (Instant::now(), None, None);
        Self { progress, since: now, last_seen_busy: now, last_probed: now, probe, wait }
    }

    fn ask(&mut self, backend: &dyn Backend, is_streaming: bool, timeout: Duration) {
        let left = timeout.saturating_sub(self.last_seen_busy.elapsed());
        let probe_timeout = left.clamp(Duration::from_secs(1), MAX_PROBE_TIMEOUT);
        let mut activity = self.probe.get_or_insert_with(|| backend.probe())(probe_timeout);
        self.last_probed = Instant::now();
        // A streaming walsender is asked for a keepalive every second, so it may be silent only
        // while it is busy.
        if matches!(activity.state, BackendState::Working | BackendState::Blocked)
            || (activity.state != BackendState::Unreachable && !is_streaming)
        {
            self.last_seen_busy = self.last_probed;
        }
        if is_streaming
            && matches!(activity.state, BackendState::AwaitsWal | BackendState::HeldBack)
        {
            activity.description += ", and no keepalive comes, so the network may have failed";
        }
        if let Some(wait) = &self.wait {
            let is_working = activity.state == BackendState::Working;
            wait.set_kind(if is_working { WaitKind::Working } else { WaitKind::Blocked });
            wait.explain(&activity.description);
        }
    }
}

impl Drop for Awaiting {
    fn drop(&mut self) {
        let mut calls = lock(&self.0.calls);
        calls.pending -= 1;
        calls.answered += u64::from(calls.pending == 0);
    }
}
