//! The setting `load_rate`.

use std::time::{Duration, Instant};

/// How much unused time carries over, since the loader does not get its turn on the dot.
const CARRY: Duration = Duration::from_millis(200);

pub struct Throttle {
    rows_per_second: Option<u64>,
    /// When the rows so far have been paid for.
    paid: Instant,
}

impl Throttle {
    pub fn new(rows_per_second: Option<u64>) -> Self {
        Self { rows_per_second, paid: Instant::now() }
    }

    pub fn is_limited(&self) -> bool {
        self.rows_per_second.is_some()
    }

    /// A chunk is at most a second's rows, so that they do not come in bursts.
    pub fn chunk_rows(&self, wanted: u64) -> u64 {
        wanted.min(self.rows_per_second.unwrap_or(u64::MAX))
    }

    pub fn allows(&self) -> bool {
        !self.is_limited() || Instant::now() >= self.paid
    }

    pub fn count(&mut self, rows: u64) {
        let Some(rate) = self.rows_per_second else { return };
        let earliest = Instant::now().checked_sub(CARRY).unwrap_or(self.paid);
        self.paid = self.paid.max(earliest) + Duration::from_secs_f64(rows as f64 / rate as f64);
    }
}
