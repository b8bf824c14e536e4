//! One attempt to read: connect, create the slot if need be, and follow its stream.

use super::assemble::Assembler;
use super::confirm::Confirmer;
use super::follow::{Ending, Follower};
use super::stall::Stall;
use super::stream::Stream;
use super::timeline::Timeline;
use super::{Reader, Sink, Source, last_confirmation, locate, preflight, slot, snapshot};
use crate::error::{Error, Result, note};
use crate::lsn::Lsn;
use crate::pq::Connection;

impl Reader<'_> {
    pub(super) fn read(&mut self, sink: &mut impl Sink) -> Result<Ending> {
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
