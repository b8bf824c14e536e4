//! The caller's links to running work: a token to stop it, a [`Reporter`] to hear from it, and its
//! [`Status`].

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::error::one_line;
use crate::mutex::lock;
use crate::status::Status;
use crate::stop::StopToken;

/// Receives all that the libraries have to say, from any thread. Its texts name settings as
/// [`crate::error`] describes.
pub trait Reporter: Send + Sync {
    fn log(&self, level: Level, text: &str);

    /// A wait has begun, and lasts while the pointer can be upgraded. Most end within microseconds,
    /// so this must be cheap. The waiting thread is blocked, so another must report a long one.
    fn begin_wait(&self, wait: Weak<WaitStatus>);

    /// Work on `subject` has begun, or goes on after this many rows. It lasts until the result is
    /// dropped. `verb` is a word such as "loading".
    fn begin_rows(&self, verb: &'static str, subject: &str, rows: u64) -> Box<dyn LoadProgress>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
    /// Nothing is delivered for now, and the work will be tried again.
    Outage,
    /// A notice or warning from a PostgreSQL server, as libpq formats it.
    ServerNotice,
}

pub trait LoadProgress {
    fn set_estimated_rows(&mut self, rows: u64);
    fn count_rows(&mut self, rows: u64);
}

pub struct WaitStatus {
    /// It follows the words "waiting for".
    pub what: Cow<'static, str>,
    pub since: Instant,
    reason: Mutex<Option<String>>,
    kind: Mutex<WaitKind>,
}

/// What a wait means for delivery.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum WaitKind {
    #[default]
    Blocked,
    /// A server is at work on what was asked of it.
    Working,
    /// The stream goes on meanwhile.
    Aside,
}

impl WaitStatus {
    pub fn kind(&self) -> WaitKind {
        *lock(&self.kind)
    }

    pub fn reason(&self) -> Option<String> {
        lock(&self.reason).clone()
    }
}

/// Held around any call that can block. The wait ends when this is dropped.
#[must_use]
pub struct Wait(Arc<WaitStatus>);

impl Wait {
    pub fn set_kind(&self, kind: WaitKind) {
        *lock(&self.0.kind) = kind;
    }

    pub fn explain(&self, reason: &str) {
        *lock(&self.0.reason) = Some(one_line(reason));
    }
}

#[derive(Clone)]
pub struct Control {
    pub stop: StopToken,
    pub status: Arc<Status>,
    reporter: Arc<dyn Reporter>,
}

impl Control {
    pub fn new(stop: StopToken, reporter: Arc<dyn Reporter>) -> Self {
        Self { stop, status: Arc::default(), reporter }
    }

    /// Reports nothing, and has a stop token of its own.
    pub fn silent() -> Self {
        Self::new(StopToken::default(), Arc::new(Silent))
    }

    pub fn info(&self, text: impl Display) {
        self.reporter.log(Level::Info, &text.to_string());
    }

    pub fn warn(&self, text: impl Display) {
        self.reporter.log(Level::Warning, &text.to_string());
    }

    pub fn report_outage(&self, text: impl Display) {
        self.reporter.log(Level::Outage, &text.to_string());
    }

    /// As [`StopToken::sleep`], for a pause that must not be taken for a hang.
    pub fn sleep(&self, time: Duration) {
        const TICK: Duration = Duration::from_millis(100);
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.stop.is_requested()
        {
            self.status.note_work();
            self.stop.sleep(left.min(TICK));
        }
    }

    /// `what` follows the words "waiting for".
    pub fn wait(&self, what: impl Into<Cow<'static, str>>) -> Wait {
        self.wait_since(Instant::now(), what)
    }

    pub(crate) fn wait_since(&self, since: Instant, what: impl Into<Cow<'static, str>>) -> Wait {
        let (reason, kind) = Default::default();
        let status = Arc::new(WaitStatus { what: what.into(), since, reason, kind });
        self.status.note_work();
        self.reporter.begin_wait(Arc::downgrade(&status));
        Wait(status)
    }

    pub fn reporter(&self) -> &dyn Reporter {
        &*self.reporter
    }
}

struct Silent;

impl Reporter for Silent {
    fn log(&self, _: Level, _: &str) {}

    fn begin_wait(&self, _: Weak<WaitStatus>) {}

    fn begin_rows(&self, _: &'static str, _: &str, _: u64) -> Box<dyn LoadProgress> {
        Box::new(Self)
    }
}

impl LoadProgress for Silent {
    fn set_estimated_rows(&mut self, _: u64) {}

    fn count_rows(&mut self, _: u64) {}
}
