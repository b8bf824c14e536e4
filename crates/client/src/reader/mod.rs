//! Reads a slot into a [`Sink`]: creates it, loads the existing rows, follows the stream, and
//! connects again when the server goes away.
//!
//! ```text
//! server -> stream, protocol -> assemble (committed only) -> deliver (with loads) -> sink
//!              ^------------------ confirm (what is safe to confirm) <----------------'
//! ```

mod after_error;
pub mod assemble;
mod attempt;
pub mod confirm;
pub mod deliver;
mod follow;
mod locate;
mod preflight;
pub mod protocol;
mod spool;
mod stall;
mod stream;
mod timeline;

use std::time::{Duration, Instant};

use crate::client::Client;
use crate::error::{Error, Result};
use crate::pq::OBJECT_IN_USE;
use crate::sink::Sink;
use crate::slot::RELEASE_TIMEOUT;
use attempt::Reader;
use follow::Ending;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// Returns when a stop is requested, or under `until_caught_up` once it has caught up. There, to be
/// stopped earlier is an error.
pub fn run(client: &Client, sink: &mut impl Sink) -> Result<()> {
    let mut reader = Reader::new(client)?;
    let ending = read_with_retries(client, &mut reader, sink);
    if ending.as_ref().is_err_and(|error| error.sqlstate.is_some()) {
        // The first error is the one to report.
        _ = sink.refused();
    }
    let ending = ending.map_err(|error| reader.mention_new_slot(error))?;
    sink.close()?;
    match ending {
        Ending::Stopped if client.settings.until_caught_up => {
            Err(Error::new("stopped before catching up"))
        }
        Ending::Stopped => Ok(()),
        Ending::CaughtUp(loads) => loads,
    }
}

fn read_with_retries(client: &Client, reader: &mut Reader, sink: &mut impl Sink) -> Result<Ending> {
    let (control, start, mut delay) = (&client.control, Instant::now(), FIRST_DELAY);
    while !control.stop.is_requested() {
        let attempt = Instant::now();
        let error = match reader.read(sink) {
            Ok(ending) => return Ok(ending),
            Err(error) => error,
        };
        let abandoned = sink.abandon();
        let is_stopping = error.is_transient && control.stop.is_requested();
        let is_worth_retrying = match error.is(OBJECT_IN_USE) {
            true => reader.has_streamed() || start.elapsed() < RELEASE_TIMEOUT,
            // A server that has never answered is more likely mistyped than down.
            false => error.is_transient && reader.has_connected(),
        };
        if !(is_stopping || is_worth_retrying) {
            return Err(error);
        }
        abandoned.or_else(|error| if error.is_transient { Ok(()) } else { Err(error) })?;
        if is_stopping {
            break;
        }
        if attempt.elapsed() > MAX_DELAY {
            delay = FIRST_DELAY;
        }
        if reader.has_streamed() || !error.is(OBJECT_IN_USE) {
            control.info(format_args!("{}; trying again in {delay:?}", error.first_line()));
        }
        control.stop.sleep(delay);
        delay = (delay * 2).min(MAX_DELAY);
    }
    Ok(Ending::Stopped)
}
