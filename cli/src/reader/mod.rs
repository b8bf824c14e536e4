//! Reads a slot into a [`Sink`]: creates it, takes the snapshot, follows the stream, and connects
//! again when the server goes away.
//!
//! ```text
//! server -> stream (protocol) -> assemble (committed transactions only) -> sink
//!              ^------------------ confirm (what is safe to say) <----------'
//! ```

mod arguments;
mod assemble;
mod confirm;
mod event;
mod follow;
mod held;
mod sink;
mod snapshot;
mod source;
mod stream;

use std::time::{Duration, Instant};

pub use arguments::Arguments;
pub use event::{Event, Op};
pub use sink::Sink;
pub use snapshot::Snapshot;
pub use source::Source;

use crate::error::{Error, Result, note};
use crate::lsn::Lsn;
use crate::pq::OBJECT_IN_USE;
use crate::stop;
use follow::{Ending, Follower};
use stream::Stream;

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
}

impl Reader<'_> {
    /// Someone who gives up after a failed first run would not know what it left.
    fn mention_new_slot(&self, error: Error) -> Error {
        let exists = self.last_source.as_ref().is_some_and(|last| last.slot_position.is_some());
        if !(self.has_created_slot && exists) {
            return error;
        }
        let slot = &self.arguments.slot;
        let before = error.hint.as_ref().map(|hint| format!("{hint} ")).unwrap_or_default();
        error.hint(format!(
            "{before}Slot \"{slot}\" was created, and keeps WAL until it is read. If you do not \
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
                let cause = error.message.lines().next().unwrap_or_default();
                note(format_args!("{cause}; trying again in {delay:?}"));
            }
            stop::sleep(delay);
            delay = (delay * 2).min(LONGEST_DELAY);
        }
        Ok(Ending::Stopped)
    }

    fn read(&mut self, sink: &mut impl Sink) -> Result<Ending> {
        let arguments = self.arguments;
        let mut connection = arguments.database.connect_for_replication()?;
        connection.switch_off_timeouts()?;
        let mut source = Source::identify(&mut connection, &arguments.slot)?;
        if self.last_source.replace(source.clone()).is_some_and(|last| last.system != source.system)
        {
            return Err(Error::new("the connection now leads to another database cluster"));
        }
        if source.slot_position.is_none() {
            // A new slot in place of a lost one would hide the gap between them.
            if self.has_streamed() || !(arguments.create || arguments.snapshot) {
                return Err(source.missing_slot(self.has_streamed()));
            }
            sink.open(&source)?;
            if !arguments.snapshot {
                source::create_slot(&mut connection, arguments)?;
            } else if !snapshot::send_and_create_slot(arguments, sink)? {
                sink.abandon()?;
                return Ok(Ending::Stopped);
            }
            source = Source::identify(&mut connection, &arguments.slot)?;
            (self.has_created_slot, self.last_source) = (true, Some(source.clone()));
        }
        if arguments.until_caught_up {
            self.goal.get_or_insert(source.log_end);
        }
        let held = sink.open(&source)?;
        if self.streamed_on.is_some_and(|timeline| !source.has_passed(timeline, held)) {
            return Err(Error::new(format!("the server's history no longer reaches {held}")).hint(
                "It was restored or has failed over, and lacks changes that were delivered.",
            ));
        }
        // Prepared transactions are not kept between connections, so the server must send again
        // those that it sent before the sink's position.
        let is_two_phase = source.is_two_phase || arguments.is_on("two-phase");
        let start = if is_two_phase { Lsn::default() } else { held };
        let stream = Stream::start(connection, arguments, start)?;
        if self.streamed_on.replace(source.timeline).is_some() {
            note("connected again");
        }
        let confirmed = source.slot_position.unwrap_or_default();
        Follower::new(stream, sink, arguments, confirmed, start, held).run(self.goal)
    }
}
