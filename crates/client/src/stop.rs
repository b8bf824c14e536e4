//! Asking the work to stop, from any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Its clones share one flag.
#[derive(Clone, Default)]
pub struct StopToken(Arc<AtomicBool>);

impl StopToken {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Breaks off long work. The error is transient, and the reader treats any transient error
    /// after a request as a clean stop.
    pub fn check(&self) -> Result<()> {
        if self.is_requested() { Err(Error::new("asked to stop").transient()) } else { Ok(()) }
    }

    /// Sleeps, but not past a request to stop.
    pub fn sleep(&self, duration: Duration) {
        let start = Instant::now();
        while !self.is_requested() && start.elapsed() < duration {
            thread::sleep(Duration::from_millis(20));
        }
    }
}
