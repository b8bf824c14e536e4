//! Standard error: messages, long waits and the progress of a load.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use walfeed_client::Control;
use walfeed_client::control::{Level, LoadProgress, Reporter, WaitKind, WaitStatus};
use walfeed_client::mutex::lock;
use walfeed_client::stop::StopToken;

use crate::log::{Kind, Log};
use crate::progress::Meter;
use crate::spelling::Spelling;

/// A shorter wait is not reported.
pub const LONG_WAIT: Duration = Duration::from_secs(5);
/// The same wait, or the same notice from a server, is reported again only after this long.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(250);

pub struct Console {
    pub spelling: Spelling,
    waits: Mutex<Vec<Weak<WaitStatus>>>,
    last_notice: Mutex<Option<(String, Instant)>>,
    pub log: Arc<Log>,
}

impl Console {
    pub fn new(spelling: Spelling) -> Arc<Self> {
        let (waits, last_notice, log) = Default::default();
        Arc::new(Self { spelling, waits, last_notice, log })
    }

    /// A `Control` that reports here. It starts the thread that reports long waits.
    pub fn control(self: &Arc<Self>) -> Control {
        let console = self.clone();
        thread::spawn(move || console.report_long_waits());
        self.control_without_waits()
    }

    pub fn control_without_waits(self: &Arc<Self>) -> Control {
        Control::new(StopToken::default(), self.clone())
    }

    pub fn error(&self, error: impl Display) {
        self.say(Kind::Error, error);
    }

    pub fn info(&self, text: impl Display) {
        self.say(Kind::Info, text);
    }

    fn say(&self, kind: Kind, text: impl Display) {
        self.log.write(kind, self.spelling.apply(&text.to_string()));
    }

    /// Whether work is held up by a wait, however brief.
    pub fn is_waiting(&self) -> bool {
        self.waits().iter().any(|wait| wait.kind() != WaitKind::Aside)
    }

    /// Describes a wait that has blocked the work for this long.
    pub fn obstacle(&self, time: Duration) -> Option<String> {
        let blocks = |wait: &Arc<WaitStatus>| {
            wait.kind() == WaitKind::Blocked && wait.since.elapsed() >= time
        };
        self.waits().into_iter().find(blocks).map(|wait| describe(&wait))
    }

    fn waits(&self) -> Vec<Arc<WaitStatus>> {
        lock(&self.waits).iter().filter_map(Weak::upgrade).collect()
    }

    /// A walsender that waits for a standby repeats its warning for each status update it reads.
    fn show_notice(&self, text: &str) {
        let mut last = lock(&self.last_notice);
        let is_repeat =
            |(shown, time): &(String, Instant)| shown == text && time.elapsed() < REPEAT_INTERVAL;
        if !last.as_ref().is_some_and(is_repeat) {
            self.log.write(Kind::ServerNotice, text);
            *last = Some((text.into(), Instant::now()));
        }
    }

    fn report_long_waits(&self) {
        let mut reported = HashMap::<_, Instant>::new();
        loop {
            thread::sleep(TICK);
            reported.retain(|_, time| time.elapsed() < REPEAT_INTERVAL);
            for wait in self.waits().iter().filter(|wait| wait.since.elapsed() >= LONG_WAIT) {
                reported.entry((wait.what.clone(), wait.reason())).or_insert_with(|| {
                    let is_blocked = wait.kind() == WaitKind::Blocked;
                    self.say(if is_blocked { Kind::Outage } else { Kind::Info }, describe(wait));
                    Instant::now()
                });
            }
        }
    }
}

fn describe(wait: &WaitStatus) -> String {
    let reason = wait.reason().map(|text| format!(": {text}")).unwrap_or_default();
    format!("waiting for {} ({} s){reason}", wait.what, wait.since.elapsed().as_secs())
}

impl Reporter for Console {
    fn log(&self, level: Level, text: &str) {
        match level {
            Level::Info => self.info(text),
            Level::Warning => self.say(Kind::Warning, text),
            Level::Outage => self.say(Kind::Outage, text),
            Level::ServerNotice => self.show_notice(text),
        }
    }

    fn begin_wait(&self, wait: Weak<WaitStatus>) {
        let mut waits = lock(&self.waits);
        waits.retain(|wait| wait.strong_count() > 0);
        waits.push(wait);
    }

    fn begin_rows(&self, verb: &'static str, subject: &str, rows: u64) -> Box<dyn LoadProgress> {
        Box::new(Meter::new(&self.log, verb, subject, rows))
    }
}
