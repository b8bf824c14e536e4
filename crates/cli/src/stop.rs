//! SIGINT and SIGTERM. Being killed loses nothing, so a clean stop only spares the next run from
//! repeating work, and is not waited for at length.

use std::process::exit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Context, Error, Result, note};

const GRACE: Duration = Duration::from_secs(10);

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on, a first signal asks for a stop. A second, or the end of the grace, forces it.
pub fn listen() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).context(|| "could not handle signals")?;
    thread::spawn(move || {
        for _ in signals.forever() {
            if REQUESTED.swap(true, Ordering::Relaxed) {
                force();
            }
            thread::spawn(|| {
                thread::sleep(GRACE);
                force();
            });
        }
    });
    Ok(())
}

pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Breaks off long work. The reader takes the error for the stop that it is.
pub fn check() -> Result<()> {
    if is_requested() { Err(Error::new("asked to stop").transient()) } else { Ok(()) }
}

/// Sleeps, but not past a request to stop.
pub fn sleep(duration: Duration) {
    let start = Instant::now();
    while !is_requested() && start.elapsed() < duration {
        thread::sleep(Duration::from_millis(20));
    }
}

fn force() -> ! {
    note("error: stopped without finishing; what was not confirmed will be sent again");
    exit(1)
}
