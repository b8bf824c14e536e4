//! Signals. To be killed loses nothing, and a clean stop only saves the next run from repeating work,
//! so it is given little time.

use std::process::exit;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use walfeed_client::Control;
use walfeed_client::error::{Context, Result};
use walfeed_client::stop::StopToken;

use crate::console::Console;
use crate::notify;

const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// From now on, a first signal requests a stop. A second, or the end of the grace period, exits.
pub fn listen(stop: &StopToken, console: &Arc<Console>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).context(|| "could not handle signals")?;
    let (stop, console) = (stop.clone(), console.clone());
    thread::spawn(move || {
        for _ in signals.forever() {
            if stop.is_requested() {
                exit_unfinished(&console);
            }
            _ = notify::send("STOPPING=1\n");
            stop.request();
            let console = console.clone();
            thread::spawn(move || {
                thread::sleep(GRACE_PERIOD);
                exit_unfinished(&console);
            });
        }
    });
    Ok(())
}

/// Log rotators and service managers send SIGHUP to ask for a reload.
pub fn ignore_hangups(control: &Control) -> Result<()> {
    let mut signals = Signals::new([SIGHUP]).context(|| "could not handle signals")?;
    let control = control.clone();
    thread::spawn(move || {
        for _ in signals.forever() {
            control.info("SIGHUP changes nothing: settings are read only at the start");
        }
    });
    Ok(())
}

fn exit_unfinished(console: &Console) -> ! {
    console.error("stopped without finishing; what was not confirmed will be sent again");
    exit(1)
}
