//! Tells systemd that the reader is ready, what it is doing, and that it is alive.

use std::env;
use std::thread;
use std::time::{Duration, Instant};

use super::health::Monitor;
use crate::notify;

const TICK: Duration = Duration::from_millis(100);
/// A server that is down must not hold up the machine's boot. After this long, waiting for it is the
/// same as in any later outage.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub fn notify_regularly(monitor: Monitor) {
    if !notify::has_socket() {
        return;
    }
    let (start, watchdog) = (Instant::now(), watchdog_timeout());
    let (mut is_ready, mut last_status, mut next_ping, mut has_failed) =
        (false, String::new(), start, false);
    thread::spawn(move || {
        loop {
            let (health, mut lines) = (monitor.health(), String::new());
            if !is_ready && (health.is_ok() || start.elapsed() >= START_TIMEOUT) {
                is_ready = true;
                lines += "READY=1\n";
            }
            let status = health.map_or_else(|cause| cause, String::from);
            if status != last_status {
                // systemd drops a message of more than 4 kB.
                lines += &format!("STATUS={status:.500}\n");
                last_status = status;
            }
            if let Some(timeout) =
                watchdog.filter(|_| Instant::now() >= next_ping && monitor.is_alive())
            {
                next_ping = Instant::now() + timeout / 4;
                lines += "WATCHDOG=1\n";
            }
            if let Some(Err(cause)) = (!lines.is_empty()).then(|| notify::send(&lines)) {
                // A full socket gets it all again.
                is_ready &= !lines.starts_with("READY");
                last_status.clear();
                if !std::mem::replace(&mut has_failed, true) {
                    monitor.control.warn(format_args!("could not notify systemd: {cause}"));
                }
            }
            thread::sleep(TICK);
        }
    });
}

fn watchdog_timeout() -> Option<Duration> {
    let is_ours =
        env::var("WATCHDOG_PID").ok().is_none_or(|pid| pid.parse() == Ok(std::process::id()));
    env::var("WATCHDOG_USEC").ok().filter(|_| is_ours)?.parse().ok().map(Duration::from_micros)
}
