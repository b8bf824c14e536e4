//! Says on standard error what the command is waiting for. A thread of its own does so, since most
//! waits are calls that block.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{note, one_line};

/// A shorter wait goes unmentioned.
const PATIENCE: Duration = Duration::from_secs(5);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(250);

static ANNOUNCER: Once = Once::new();
static WAITS: Mutex<Vec<Weak<Entry>>> = Mutex::new(Vec::new());

/// The wait lasts until this is dropped.
#[must_use]
pub struct Wait(Arc<Entry>);

struct Entry {
    what: Cow<'static, str>,
    since: Instant,
    reason: Mutex<Option<String>>,
}

impl Wait {
    /// `what` follows the words "waiting for".
    pub fn begin(what: impl Into<Cow<'static, str>>) -> Self {
        Self::since(Instant::now(), what)
    }

    pub fn since(since: Instant, what: impl Into<Cow<'static, str>>) -> Self {
        ANNOUNCER.call_once(|| _ = thread::spawn(announce));
        let entry = Arc::new(Entry { what: what.into(), since, reason: Mutex::default() });
        let mut waits = lock(&WAITS);
        waits.retain(|wait| wait.strong_count() > 0);
        waits.push(Arc::downgrade(&entry));
        Self(entry)
    }

    pub fn explain(&self, reason: &str) {
        *lock(&self.0.reason) = Some(one_line(reason));
    }
}

/// No wait is mentioned. Call it before the first.
pub fn keep_quiet() {
    ANNOUNCER.call_once(|| {});
}

fn announce() {
    let mut said = HashMap::<_, Instant>::new();
    loop {
        thread::sleep(TICK);
        said.retain(|_, time| time.elapsed() < REMINDER_INTERVAL);
        let waits: Vec<_> = lock(&WAITS).iter().filter_map(Weak::upgrade).collect();
        for wait in waits.iter().filter(|wait| wait.since.elapsed() >= PATIENCE) {
            let reason = lock(&wait.reason).as_ref().map(|text| format!(": {text}"));
            said.entry((wait.what.clone(), reason)).or_insert_with_key(|(what, reason)| {
                let (seconds, reason) = (wait.since.elapsed().as_secs(), reason.as_deref());
                note(format_args!("waiting for {what} ({seconds} s){}", reason.unwrap_or("")));
                Instant::now()
            });
        }
    }
}

/// No lock of the command guards state that a panic could leave half changed.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
