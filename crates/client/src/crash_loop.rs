//! Keeps the command from holding a server in a crash loop. If a change crashes a backend, the
//! server ends every session and recovers, and connecting again would bring the same change.

use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use crate::error::{Error, Result};
use crate::pq::{Connection, unless_refused};

const MAX_CRASHES: u32 = 3;
/// Once the command has caught up, only a crash this soon after it resumed is counted.
const SUSPECT_PERIOD: Duration = Duration::from_secs(30);

/// Tracks the successive connection attempts to one server.
#[derive(Default)]
pub struct CrashLoop {
    last: Option<Attempt>,
    crashes: u32,
}

struct Attempt {
    /// `pg_stat_archiver.stats_reset`, which changes in crash recovery and not in a clean restart.
    statistics_reset: Option<String>,
    position: Lsn,
    began: Instant,
    /// It caught up and outlasted `SUSPECT_PERIOD`, so a crash that ended it is not counted.
    ran_well: bool,
}

impl CrashLoop {
    /// Fails if the server has crashed too often after resuming from `position`. Call it on each
    /// new connection, outside a transaction.
    pub fn check(&mut self, connection: &mut Connection, position: Lsn) -> Result<()> {
        let query = "SELECT extract(epoch FROM stats_reset) FROM pg_catalog.pg_stat_archiver";
        let rows = unless_refused(connection.execute(query))?;
        let statistics_reset = rows.and_then(|rows| Some(rows.one().ok()?.get(0)?.to_owned()));
        if self.count(statistics_reset, position) < MAX_CRASHES {
            return Ok(());
        }
        let start = match position {
            Lsn(0) => "began to load".into(),
            _ => format!("resumed from {position}"),
        };
        Err(Error::new(format!(
            "{} went into crash recovery {MAX_CRASHES} times in a row, each time after this \
             command {start}, so the command may be the cause",
            connection.server()
        ))
        .hint(
            "Nothing is lost so far. Do not let a supervisor restart the command. The server's log \
             names the process that crashed: install the latest releases there, and run again. \
             Leaving a table out with [[options]] exclude-tables skips its changes, so it must \
             then be loaded again.",
        ))
    }

    /// For a caller that learns the position only after [`CrashLoop::check`].
    pub fn set_position(&mut self, position: Lsn) {
        self.last.iter_mut().for_each(|last| last.position = position);
    }

    /// The attempt has ended, after reading all the WAL that existed when it began.
    pub fn ended_caught_up(&mut self) {
        if let Some(last) = &mut self.last {
            last.ran_well = last.began.elapsed() > SUSPECT_PERIOD;
        }
    }

    /// The crashes in a row that followed an attempt from this position.
    fn count(&mut self, statistics_reset: Option<String>, position: Lsn) -> u32 {
        let last = self.last.as_ref().filter(|last| last.position == position && !last.ran_well);
        self.crashes = match last {
            Some(last) if last.statistics_reset != statistics_reset => self.crashes + 1,
            // No new crash, but the count stays: that attempt may have failed during recovery,
            // before it reached the change.
            Some(_) => self.crashes,
            None => 0,
        };
        let began = Instant::now();
        self.last = Some(Attempt { statistics_reset, position, began, ran_well: false });
        self.crashes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts<const N: usize>(attempts: [(&str, u64); N]) -> [u32; N] {
        let mut crashes = CrashLoop::default();
        attempts.map(|(reset, position)| crashes.count(Some(reset.into()), Lsn(position)))
    }

    #[test]
    fn only_crashes_with_no_progress_between_them_count() {
        assert_eq!(counts([("a", 1), ("b", 1), ("c", 1), ("d", 1)]), [0, 1, 2, 3]);
        assert_eq!(counts([("a", 1), ("b", 1), ("b", 1), ("c", 1)]), [0, 1, 1, 2]);
        assert_eq!(counts([("a", 1), ("b", 1), ("c", 2), ("d", 2)]), [0, 1, 0, 1]);
    }
}
