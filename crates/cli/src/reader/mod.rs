//! Reads a slot into a [`Sink`]: creates it, takes the snapshot, follows the stream, and connects
//! again when the server goes away.
//!
//! ```text
//! server -> stream (protocol) -> assemble (committed transactions only) -> sink
//!              ^------------------ confirm (what is safe to say) <----------'
//! ```

mod arguments;
mod assemble;
mod attempt;
mod confirm;
mod event;
mod follow;
mod held;
mod last_confirmation;
mod locate;
mod preflight;
mod sink;
mod slot;
mod snapshot;
mod source;
mod stall;
mod stream;
mod timeline;

use std::time::{Duration, Instant};

pub use arguments::{Arguments, quantity};
pub use event::{Event, Op};
pub use sink::Sink;
pub use snapshot::Snapshot;
pub use source::Source;

use crate::crash_loop::CrashLoop;
use crate::error::{Error, Result, note};
use crate::lsn::Lsn;
use crate::pq::OBJECT_IN_USE;
use crate::stop;
use follow::Ending;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// The server keeps a slot for a moment after its last reader has died.
const WAIT_FOR_SLOT: Duration = Duration::from_secs(3);

/// Returns after a signal, or with `--until-caught-up` once that is so.
pub fn run(arguments: &Arguments, sink: &mut impl Sink) -> Result<()> {
    stop::listen()?;
    let mut reader = Reader {
        arguments,
        last_source: None,
        goal: None,
        streamed_on: None,
        has_created_slot: false,
        has_checked_options: false,
        must_not_stream: false,
        crash_loop: CrashLoop::default(),
    };
    match reader.read_with_retries(sink).map_err(|error| reader.mention_new_slot(error))? {
        Ending::Stopped if arguments.until_caught_up => {
            Err(Error::new("stopped before catching up"))
        }
        Ending::Stopped | Ending::CaughtUp => Ok(()),
    }
}

struct Reader<'a> {
    arguments: &'a Arguments,
    last_source: Option<Source>,
    /// Where `--until-caught-up` ends. Connecting again does not move it.
    goal: Option<Lsn>,
    /// The timeline of the last stream.
    streamed_on: Option<u32>,
    has_created_slot: bool,
    has_checked_options: bool,
    /// For the next connection only.
    must_not_stream: bool,
    crash_loop: CrashLoop,
}

impl Reader<'_> {
    /// Someone who gives up after a failed first run would not know what it left.
    fn mention_new_slot(&self, error: Error) -> Error {
        let exists = self.last_source.as_ref().is_some_and(|last| last.slot_position.is_some());
        if !(self.has_created_slot && exists) {
            return error;
        }
        let slot = &self.arguments.slot;
        error.further_hint(format_args!(
            "Slot \"{slot}\" was created, and keeps WAL until it is read. If you do not \
             run again, drop it: SELECT pg_drop_replication_slot('{slot}');"
        ))
    }

    fn has_streamed(&self) -> bool {
        self.streamed_on.is_some()
    }

    fn read_with_retries(&mut self, sink: &mut impl Sink) -> Result<Ending> {
        let (start, mut delay) = (Instant::now(), FIRST_DELAY);
        while !stop::is_requested() {
            let attempt = Instant::now();
            let error = match self.read(sink) {
                Ok(ending) => return Ok(ending),
                Err(error) => error,
            };
            let abandoned = sink.abandon();
            if error.is_transient && stop::is_requested() {
                break;
            }
            let is_worth_retrying = match error.is(OBJECT_IN_USE) {
                true => self.has_streamed() || start.elapsed() < WAIT_FOR_SLOT,
                // A server that has never answered is more likely mistyped than down.
                false => error.is_transient && self.last_source.is_some(),
            };
            if !is_worth_retrying {
                return Err(error);
            }
            abandoned.or_else(|error| if error.is_transient { Ok(()) } else { Err(error) })?;
            if attempt.elapsed() > LONGEST_DELAY {
                delay = FIRST_DELAY;
            }
            if self.has_streamed() || !error.is(OBJECT_IN_USE) {
                note(format_args!("{}; trying again in {delay:?}", error.first_line()));
            }
            stop::sleep(delay);
            delay = (delay * 2).min(LONGEST_DELAY);
        }
        Ok(Ending::Stopped)
    }
}
