//! The progress of a load or a comparison: a bar on a terminal, and elsewhere a line now and then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use walfeed_client::control::LoadProgress;

use crate::log::{Kind, Log};

/// The time until the first line. Each further one takes twice as long, up to the second figure.
const LINE_INTERVALS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

pub struct Meter {
    /// It estimates the time left even when it is hidden.
    bar: ProgressBar,
    log: Arc<Log>,
    verb: &'static str,
    subject: String,
    last_line: Instant,
    interval: Duration,
}

impl Meter {
    /// Nothing shows until the load has an estimate, which one that fits a chunk never gets.
    pub fn new(log: &Arc<Log>, verb: &'static str, subject: &str, rows: u64) -> Self {
        let bar = ProgressBar::hidden().with_position(rows);
        let (log, subject) = (log.clone(), subject.into());
        Self { bar, log, verb, subject, last_line: Instant::now(), interval: LINE_INTERVALS[0] }
    }

    /// The planner's estimate can be too low, and is zero for a table that was never analysed.
    fn describe(&self) -> String {
        let rows = HumanCount(self.bar.position());
        match self.bar.length().filter(|&total| total >= self.bar.position()) {
            Some(total) => {
                let (total, left) = (HumanCount(total), HumanDuration(self.bar.eta()));
                format!("{rows} of about {total} rows, {left} left")
            }
            None => format!("{rows} rows"),
        }
    }
}

impl LoadProgress for Meter {
    fn set_estimated_rows(&mut self, rows: u64) {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}")
            .expect("the template is valid");
        self.bar.set_style(style);
        self.bar.set_prefix(self.subject.clone());
        self.bar.set_length(rows);
        self.bar.reset_eta();
        self.log.bars.add(self.bar.clone());
    }

    fn count_rows(&mut self, rows: u64) {
        self.bar.inc(rows);
        self.bar.set_message(self.describe());
        if self.bar.is_hidden() && self.last_line.elapsed() >= self.interval {
            self.log.write(
                Kind::Info,
                format_args!("{} {}: {}", self.verb, self.subject, self.describe()),
            );
            (self.last_line, self.interval) =
                (Instant::now(), (self.interval * 2).min(LINE_INTERVALS[1]));
        }
    }
}

impl Drop for Meter {
    /// A line takes the bar's place, so that a bar for each of many tables does not fill the screen.
    fn drop(&mut self) {
        if !self.bar.is_hidden() {
            self.bar.finish_and_clear();
            self.log.bars.remove(&self.bar);
            let (rows, time) = (HumanCount(self.bar.position()), HumanDuration(self.bar.elapsed()));
            self.log
                .write(Kind::Info, format_args!("{}: {rows} rows read, in {time}", self.subject));
        }
    }
}
