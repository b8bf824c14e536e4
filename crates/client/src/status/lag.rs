//! How far the destination is behind the source. It does no I/O.
//!
//! The stream alone cannot tell, since it is not read while a sink stalls, and is silent while the
//! server decodes a large transaction. So the source's position is sampled too. A sample is timed by
//! our monotonic clock and a commit by the source's clock, and the two are never compared.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use walfeed_core::Lsn;

/// A reader that has caught up takes a keepalive and a sync, each once a second, to pass a sample.
const GRACE: Duration = Duration::from_secs(3);
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_MARKS: usize = 4096;
/// The default `XLOG_BLCKSZ`, which the larger ones are multiples of.
const WAL_PAGE_BYTES: u64 = 8192;

#[derive(Clone, Copy)]
pub struct Sample {
    /// How far WAL is flushed, or on a standby, replayed.
    pub position: Lsn,
    /// The slot's `restart_lsn`.
    pub restart: Option<Lsn>,
    pub source_time: Timestamp,
    pub taken: Instant,
}

#[derive(Default)]
pub struct Lag {
    /// The destination durably has all that commits before this.
    delivered: Option<Lsn>,
    /// Positions past that, each with a time by which the source had reached it.
    samples: VecDeque<(Lsn, Instant)>,
    /// Some of the transactions past that, with their commit times.
    commits: VecDeque<(Lsn, Timestamp)>,
    last_commit: Option<Instant>,
    last_sample: Option<Sample>,
    last_heard: Option<Instant>,
}

impl Lag {
    pub(crate) fn deliver(&mut self, position: Lsn) {
        self.delivered = self.delivered.max(Some(position));
        while self.samples.pop_front_if(|(end, _)| *end <= position).is_some() {}
        while self.commits.pop_front_if(|(commit_lsn, _)| *commit_lsn < position).is_some() {}
    }

    pub(crate) fn hear_from_source(&mut self, now: Instant) {
        self.last_heard = Some(now);
    }

    /// `time` is asked for only if this commit is worth keeping.
    pub(crate) fn add_commit(
        &mut self,
        commit_lsn: Lsn,
        now: Instant,
        time: impl FnOnce() -> Option<Timestamp>,
    ) {
        let is_due = self.last_commit.is_none_or(|last| now - last >= COMMIT_INTERVAL);
        if self.commits.back().is_none_or(|(last, _)| is_due && *last < commit_lsn) {
            self.last_commit = Some(now);
            time().into_iter().for_each(|time| push(&mut self.commits, (commit_lsn, time)));
        }
    }

    pub(crate) fn add_sample(&mut self, sample: Sample) {
        self.hear_from_source(sample.taken);
        let before = self.last_sample.replace(sample).map(|last| last.position);
        // After a failover, the WAL may end earlier.
        while self.samples.pop_back_if(|(end, _)| *end > sample.position).is_some() {}
        // The WAL writer flushes whole pages, and a walsender cannot pass the record that the last
        // one cuts until more is flushed.
        let readable = match sample.position.0.is_multiple_of(WAL_PAGE_BYTES) {
            true => before.filter(|&before| before < sample.position),
            false => Some(sample.position),
        };
        let known = self.samples.back().map(|(end, _)| *end).max(self.delivered);
        if let Some(position) = readable.filter(|_| readable > known) {
            push(&mut self.samples, (position, sample.taken));
        }
    }

    /// The age of the oldest change that the destination lacks. While the source does not answer, it
    /// may have one as old as its silence.
    pub fn time(&self, now: Instant) -> Option<Duration> {
        self.delivered?;
        let unread =
            self.samples.front().map(|(_, taken)| *taken).into_iter().chain(self.last_heard);
        let unread = unread.map(|since| now - since).filter(|age| *age >= GRACE);
        let undelivered =
            self.commits.front().zip(self.last_sample).and_then(|((_, time), last)| {
                Duration::try_from(
                    last.source_time.checked_add(now - last.taken).ok()?.duration_since(*time),
                )
                .ok()
            });
        Some(unread.chain(undelivered).max().unwrap_or_default())
    }

    /// The WAL between the destination and the source. It is 0 whenever the time is.
    pub fn bytes(&self, now: Instant) -> Option<u64> {
        let behind = self.last_sample?.position.0.saturating_sub(self.delivered?.0);
        Some(if self.time(now)?.is_zero() { 0 } else { behind })
    }

    /// The WAL that the slot keeps.
    pub fn retained_bytes(&self) -> Option<u64> {
        let last = self.last_sample?;
        Some(last.position.0.saturating_sub(last.restart?.0))
    }
}

/// In a long outage, every other mark gives way.
fn push<T>(marks: &mut VecDeque<T>, mark: T) {
    if marks.len() == MAX_MARKS {
        *marks = std::mem::take(marks).into_iter().step_by(2).collect();
    }
    marks.push_back(mark);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The source's clock shows 1970, and ours the time of the test.
    struct History(Lag, Instant);

    impl History {
        fn at(position: u64) -> Self {
            let mut lag = Lag::default();
            lag.deliver(Lsn(position));
            Self(lag, Instant::now())
        }

        fn instant(&self, second: u64) -> Instant {
            self.1 + Duration::from_secs(second)
        }

        /// Returns the lag at that second.
        fn sample(&mut self, second: u64, position: u64) -> u64 {
            let (source_time, taken) = (time(second as i64), self.instant(second));
            self.0.add_sample(Sample {
                position: Lsn(position),
                restart: None,
                source_time,
                taken,
            });
            self.seconds(second)
        }

        fn seconds(&self, second: u64) -> u64 {
            self.0.time(self.instant(second)).unwrap().as_secs()
        }
    }

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn wal_counts_from_when_it_was_first_seen_and_not_delivered() {
        let mut history = History::at(10);
        assert_eq!(
            [(0, 10), (100, 10), (101, 20), (103, 30), (109, 30)]
                .map(|(at, end)| history.sample(at, end)),
            [0, 0, 0, 0, 8]
        );
        assert_eq!(history.0.bytes(history.instant(109)), Some(20));
        history.0.deliver(Lsn(20));
        assert_eq!(history.seconds(109), 6);
        history.0.deliver(Lsn(30));
        assert_eq!(history.seconds(109), 0);
    }

    #[test]
    fn a_backlog_is_as_old_as_its_first_commit() {
        let mut history = History::at(10);
        history.0.add_commit(Lsn(15), history.instant(0), || Some(time(-3600)));
        assert_eq!(history.sample(1, 20), 3601);
        history.0.deliver(Lsn(15));
        assert_eq!(history.seconds(2), 3602);
        history.0.deliver(Lsn(20));
        assert_eq!(history.seconds(2), 0);
    }

    #[test]
    fn a_record_that_is_half_flushed_is_not_waited_for() {
        let mut history = History::at(10);
        assert_eq!([0, 20].map(|at| history.sample(at, 8192)), [0, 0]);
        assert_eq!([21, 30].map(|at| history.sample(at, 16384)), [0, 9]);
    }

    #[test]
    fn a_silent_source_counts_and_a_shorter_wal_is_believed() {
        let mut history = History::at(10);
        history.sample(0, 10);
        assert_eq!(history.seconds(60), 60);
        history.sample(61, 99);
        assert_eq!(history.sample(70, 10), 0);
    }

    #[test]
    fn a_long_outage_keeps_its_start_in_bounded_memory() {
        let mut history = History::at(0);
        let lags = (0..20_000).map(|second| history.sample(second, 2 * second + 1));
        assert_eq!(lags.last(), Some(19_999));
        assert!(history.0.samples.len() <= MAX_MARKS);
    }
}
