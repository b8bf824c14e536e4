//! When to ask the source again for a table that it did not give.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::control::{Control, Wait, WaitKind};
use crate::error::{Error, Result, one_line};
use crate::event::TableName;
use crate::pq::LOCK_NOT_AVAILABLE;

/// The first and the longest delay, for trouble that passes and for a refusal.
const PASSING: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
const REFUSED: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// The stream stands still while a chunk waits for a commit to become visible. So the wait is short
/// at first, and grows only for a synchronous standby that is always slower than that.
const PATIENCE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

pub struct Retries {
    tables: BTreeMap<TableName, Retry>,
    pub patience: Duration,
    control: Control,
}

struct Retry {
    due: Instant,
    delay: Duration,
    /// What the source refused it with. `None` for trouble that passes, which `wait` reports.
    refusal: Option<String>,
    wait: Option<Wait>,
}

impl Retries {
    pub fn new(control: &Control) -> Self {
        Self { tables: BTreeMap::new(), patience: PATIENCE[0], control: control.clone() }
    }

    /// Returns the cause, if it is a refusal and is new.
    pub fn fail(&mut self, name: &TableName, error: &Error) -> Option<String> {
        let passes = error.is_transient || error.is(LOCK_NOT_AVAILABLE);
        let [first, longest] = if passes { PASSING } else { REFUSED };
        let last = self.tables.remove(name);
        let delay = last.as_ref().map_or(first, |last| (last.delay * 2).clamp(first, longest));
        let (known, wait) = last.map_or((None, None), |last| (last.refusal, last.wait));
        let wait = passes.then(|| {
            wait.unwrap_or_else(|| {
                self.control.wait(one_line(&format!("the source to let table {name} be read")))
            })
        });
        let is_timeout =
            error.is(LOCK_NOT_AVAILABLE) && !error.first_line().ends_with(" is locked");
        if is_timeout {
            self.patience = (self.patience * 2).min(PATIENCE[1]);
        }
        let explanation = if is_timeout {
            "a commit waits for a synchronous standby, or an index is locked"
        } else {
            error.first_line()
        };
        if let Some(wait) = &wait {
            wait.set_kind(WaitKind::Aside);
            wait.explain(explanation);
        }
        let hint = error.hint.as_ref().map(|hint| format!(". {hint}")).unwrap_or_default();
        let refusal = (!passes).then(|| format!("{}{hint}", error.first_line()));
        let news = refusal.clone().filter(|_| refusal != known);
        self.tables
            .insert(name.clone(), Retry { due: Instant::now() + delay, delay, refusal, wait });
        news
    }

    pub fn forget(&mut self, name: &TableName) {
        self.tables.remove(name);
    }

    pub fn retain(&mut self, has_work: impl Fn(&TableName) -> bool) {
        self.tables.retain(|name, _| has_work(name));
    }

    /// `None` if the table may be read now.
    pub fn due(&self, name: &TableName, now: Instant) -> Option<Instant> {
        self.tables.get(name).map(|retry| retry.due).filter(|&due| due > now)
    }

    /// Whether its trouble has been so brief that other tables should not take its turn.
    pub fn is_brief(&self, name: &TableName) -> bool {
        self.tables
            .get(name)
            .is_some_and(|retry| retry.refusal.is_none() && retry.delay < REFUSED[0])
    }

    pub fn is_refused(&self, name: &TableName) -> bool {
        self.tables.get(name).is_some_and(|retry| retry.refusal.is_some())
    }

    /// For a run that has caught up, with the tables that are left.
    pub fn check<'a>(&self, mut left: impl Iterator<Item = &'a TableName>) -> Result<()> {
        let Some(name) = left.next() else { return Ok(()) };
        let others = match left.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(Error::new(one_line(&format!("caught up, except for table {name}{others}")))
            .hint("Correct the selection or the source. The next run then loads what is stale."))
    }
}
