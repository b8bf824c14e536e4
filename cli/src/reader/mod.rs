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
use crate::pq::{Connection, OBJECT_IN_USE};
use crate::stop;
use assemble::Assembler;
use confirm::Confirmer;
use follow::{Ending, Follower};
use stall::Stall;
use stream::Stream;
use timeline::Timeline;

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

    fn read(&mut self, sink: &mut impl Sink) -> Result<Ending> {
        let arguments = self.arguments;
        let (mut connection, mut source) = self.connect()?;
        if source.slot_position.is_none() {
            if !self.create_slot(&mut connection, &source, sink)? {
                return Ok(Ending::Stopped);
            }
            source = Source::identify(&mut connection, &arguments.slot)?;
            (self.has_created_slot, self.last_source) = (true, Some(source.clone()));
        }
        if arguments.until_caught_up && self.goal.is_none() {
            self.goal = Some(source.end_of_commits(&mut connection)?);
        }
        let held = sink.open(&source)?;
        if let Some(timeline) = self.streamed_on
            && !source.has_passed(timeline, held)?
        {
            return Err(Error::new(format!("the server's history no longer reaches {held}")).hint(
                "It was restored or has failed over, and lacks changes that were delivered.",
            ));
        }
        if arguments.failover && !source.is_failover {
            slot::make_failover(&mut connection, &arguments.slot)?;
            source.is_failover = true;
        }
        self.follow(connection, &source, sink, held)
    }

    fn connect(&mut self) -> Result<(Connection, Source)> {
        let arguments = self.arguments;
        let (mut connection, mut source) = locate::locate(arguments, self.has_streamed())?;
        source.replaces = arguments.source_replaced.filter(|_| !self.has_streamed());
        if self.last_source.replace(source.clone()).is_some_and(|last| last.system != source.system)
        {
            return Err(Error::new("the connection now leads to another database cluster").hint(
                "If pg_upgrade made it from the old one, run again with --source-replaced.",
            ));
        }
        if arguments.failover {
            slot::check_failover_is_possible(&connection, &source)?;
        }
        // Set first: if the check crashed the server, to repeat it would be a crash loop.
        if !std::mem::replace(&mut self.has_checked_options, true) {
            preflight::warn_of_problems(&mut connection, arguments)?;
        }
        Ok((connection, source))
    }

    /// Returns false if a signal came first.
    fn create_slot(
        &mut self,
        connection: &mut Connection,
        source: &Source,
        sink: &mut impl Sink,
    ) -> Result<bool> {
        let arguments = self.arguments;
        // A new slot in place of a lost one would hide the gap between them.
        let was_lost = self.has_streamed() || source.replaces.is_some();
        if was_lost || !(arguments.create || arguments.snapshot) {
            return Err(source.missing_slot(self.has_streamed()));
        }
        sink.open(source)?;
        self.crash_loop.check(connection, Lsn::default())?;
        if !arguments.snapshot {
            slot::create(connection, arguments)?;
        } else if !snapshot::send_and_create_slot(arguments, sink)? {
            return sink.abandon().map(|()| false);
        }
        Ok(true)
    }

    /// The sink has every unit up to `held`.
    fn follow(
        &mut self,
        mut connection: Connection,
        source: &Source,
        sink: &mut impl Sink,
        held: Lsn,
    ) -> Result<Ending> {
        let (arguments, confirmed) = (self.arguments, source.slot_position.unwrap_or_default());
        self.crash_loop.check(&mut connection, confirmed.max(held))?;
        // Prepared transactions are not kept between connections, so the server must send again
        // those that it sent before the sink's position.
        let is_two_phase = source.is_two_phase || arguments.is_on("two-phase");
        let start = if is_two_phase { Lsn::default() } else { held };
        let stall =
            Stall::new(connection.probe(), self.goal, source.is_failover || source.is_standby);
        let mut asked = arguments.clone();
        if std::mem::take(&mut self.must_not_stream) {
            asked.remove_option("streaming");
        }
        let stream = Stream::start(connection, &asked, start)?;
        if self.streamed_on.replace(source.timeline).is_some() {
            note("connected again");
        }
        let assembler = Assembler::new(arguments, Confirmer::new(confirmed, start), held);
        let timeline = Timeline::follow(&arguments.database, source)?;
        let outcome = Follower::new(stream, sink, assembler, timeline, stall).run(self.goal);
        self.streamed_on = Some(outcome.timeline);
        if outcome.reached >= source.log_end {
            self.crash_loop.ended_caught_up();
        }
        // Once a service has confirmed something, its slot is no leftover of a failed first run.
        self.has_created_slot &= outcome.to_confirm.is_none() || arguments.until_caught_up;
        outcome.ending.map_err(|error| match error.is_transient {
            true => error,
            // That transaction is still open: others commit before it, and it may yet roll back.
            false if is_in_streamed_block(&error) => {
                self.must_not_stream = true;
                error
                    .about("going on without streaming, after an open transaction failed")
                    .transient()
            }
            false => {
                last_confirmation::confirm_before(error, arguments, source, outcome.to_confirm)
            }
        })
    }
}

/// The server's context names the plugin's callback, in any language.
fn is_in_streamed_block(error: &Error) -> bool {
    let context = error.message.rsplit_once("\ncontext: ").map_or("", |(_, context)| context);
    let callback = context.lines().last().unwrap_or_default();
    [" stream_change ", " stream_truncate ", " stream_message "]
        .iter()
        .any(|name| callback.contains(name))
}
