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
mod check;
pub mod confirm;
pub mod deliver;
mod follow;
mod locate;
mod preflight;
pub mod protocol;
mod reservation;
mod sampler;
mod spool;
mod stall;
mod stream;
mod timeline;

use std::time::{Duration, Instant};

use crate::client::Client;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::pq::{Connection, OBJECT_IN_USE};
use crate::sink::Sink;
use crate::slot::RELEASE_TIMEOUT;
use crate::status::Phase;
use attempt::Reader;
pub use check::check_source;
use follow::Ending;
use sampler::Sampler;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(10);
const STANDBY_DELAY: Duration = Duration::from_secs(1);
/// How often in a row a standby may find the slot free and the destination taken, as it does while the
/// other instance starts.
const MAX_BLOCKED: u32 = 3;

/// Returns when a stop is requested, or under `until_caught_up` once it has caught up. There, to be
/// stopped earlier is an error.
pub fn run<S: Sink>(client: &Client, sink: &mut S) -> Result<()> {
    let mut reader = Reader::new::<S>(client)?;
    let _sampler = client.settings.measures_lag.then(|| Sampler::start(client));
    let ending = read_with_retries(client, &mut reader, sink);
    if ending.as_ref().is_err_and(|error| error.sqlstate.is_some()) {
        // The first error is the one to report.
        _ = sink.refused();
    }
    let ending = ending.map_err(|error| reader.mention_new_slot(error))?;
    sink.close().map_err(|error| {
        match error.is_transient && client.control.stop.is_requested() {
            true => Error::new("stopped while the destination did not answer")
                .hint("Nothing is lost: what it has not taken, the next run sends again."),
            false => error,
        }
    })?;
    match ending {
        Ending::Stopped if client.settings.until_caught_up => {
            Err(Error::new("stopped before catching up"))
        }
        Ending::Stopped => Ok(()),
        Ending::CaughtUp(loads) => loads,
    }
}

/// For work on the source that comes before [`run`].
pub fn connect(client: &Client) -> Result<Connection> {
    let mut delay = FIRST_DELAY;
    loop {
        match client.database.connect() {
            Err(error) if error.is_transient && client.settings.waits_for_servers => {
                client.control.stop.check()?;
                back_off(&client.control, &error, &mut delay, true);
            }
            connection => return connection,
        }
    }
}

/// It `is_blocked` by an instance that reads nothing, so nobody delivers.
fn stand_by(control: &Control, error: &Error, is_blocked: bool) {
    let cause = error.first_line();
    let phase = match is_blocked {
        true => Phase::Retrying(format!("nobody reads the slot, but {cause}")),
        false => Phase::StandingBy,
    };
    match &phase {
        _ if phase == control.status.phase() => {}
        Phase::Retrying(problem) => {
            control.warn(format_args!("{problem}. End that instance if it hangs."))
        }
        _ => control.info(format_args!("standing by: {cause}")),
    }
    control.status.enter(phase);
}

fn back_off(control: &Control, error: &Error, delay: &mut Duration, is_reported: bool) {
    control.status.enter(Phase::Retrying(error.first_line().into()));
    if is_reported {
        control.report_outage(format_args!("{}; trying again in {delay:?}", error.first_line()));
    }
    control.sleep(*delay);
    *delay = (*delay * 2).min(MAX_DELAY);
}

fn unless_transient(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_transient { Ok(()) } else { Err(error) })
}

fn read_with_retries(client: &Client, reader: &mut Reader, sink: &mut impl Sink) -> Result<Ending> {
    let (control, start, mut delay) = (&client.control, Instant::now(), FIRST_DELAY);
    let mut blocked = 0;
    while !control.stop.is_requested() {
        let attempt = Instant::now();
        let error = match reader.read(sink) {
            Ok(ending) => return Ok(ending),
            Err(error) => error,
        };
        let abandoned = sink.abandon();
        let is_stopping = error.is_transient && control.stop.is_requested();
        let stands_by = client.settings.standby && error.is_taken;
        let is_worth_retrying = match error.is(OBJECT_IN_USE) {
            _ if stands_by => true,
            true => reader.has_streamed() || start.elapsed() < RELEASE_TIMEOUT,
            // A server that has never answered is more likely mistyped than down.
            false => {
                error.is_transient && (reader.has_connected() || client.settings.waits_for_servers)
            }
        };
        if !(is_stopping || is_worth_retrying) {
            return Err(error);
        }
        unless_transient(abandoned)?;
        if is_stopping {
            break;
        }
        if client.settings.standby || (error.is_taken && sink.needs_slot_first()) {
            sink.release();
        }
        if stands_by {
            if !reader.has_stood_by {
                unless_transient(sink.check_access())?;
            }
            blocked = if reader.is_slot_free { blocked + 1 } else { 0 };
            stand_by(control, &error, blocked > MAX_BLOCKED);
            reader.has_stood_by = true;
            control.sleep(STANDBY_DELAY);
            delay = FIRST_DELAY;
            continue;
        }
        if attempt.elapsed() > MAX_DELAY {
            delay = FIRST_DELAY;
        }
        back_off(control, &error, &mut delay, reader.has_streamed() || !error.is(OBJECT_IN_USE));
    }
    Ok(Ending::Stopped)
}
