//! One attempt to read: connect, create the slot if need be, and follow its stream.

use walfeed_core::Lsn;

use super::assemble::Assembler;
use super::confirm::Confirmer;
use super::deliver::Delivery;
use super::follow::{Ending, Follower};
use super::preflight::Faults;
use super::stall::Stall;
use super::stream::Stream;
use super::timeline::Timeline;
use super::{after_error, locate, preflight, reservation};
use crate::client::Client;
use crate::crash_loop::CrashLoop;
use crate::error::{Error, Result, one_line};
use crate::event::TableName;
use crate::load::{self, Loader, Needs};
use crate::options::PluginOptions;
use crate::pq::Connection;
use crate::sink::Sink;
use crate::slot;
use crate::source::Source;
use crate::status::Phase;

/// What is remembered from one attempt to the next.
pub struct Reader<'a> {
    client: &'a Client,
    last_source: Option<Source>,
    /// Where `until_caught_up` ends. Connecting again does not move it.
    end_position: Option<Lsn>,
    /// The timeline of the last stream.
    streamed_on: Option<u32>,
    /// Even if only in another reader's hands.
    has_seen_slot: bool,
    /// Since the last stream.
    pub has_stood_by: bool,
    /// In the last attempt, no other instance was reading the slot or creating it.
    pub is_slot_free: bool,
    /// The sink refused the last attempt.
    was_refused: bool,
    /// This run created the slot, and the user may not want to keep it if the run fails.
    should_mention_new_slot: bool,
    /// The setting `snapshot` has neither begun a load, nor been reported as having no effect.
    is_snapshot_unanswered: bool,
    /// The tables of the setting `reload`, until the sink has stored that they need a load.
    reloaded: Vec<TableName>,
    /// What the last loader needed, or at first a guess from the settings.
    needs: Needs,
    has_checked_options: bool,
    /// Drop the option `streaming`, for the next connection only.
    must_not_stream: bool,
    crash_loop: CrashLoop,
}

impl<'a> Reader<'a> {
    pub fn new<S: Sink>(client: &'a Client) -> Result<Self> {
        let settings = &client.settings;
        Ok(Self {
            client,
            needs: Needs::new(
                settings,
                settings.is_incremental(),
                S::KEEPS_COPY || !settings.reload.is_empty(),
            ),
            last_source: None,
            end_position: None,
            streamed_on: None,
            has_seen_slot: false,
            has_stood_by: false,
            is_slot_free: false,
            was_refused: false,
            should_mention_new_slot: false,
            is_snapshot_unanswered: client.settings.loads_first(),
            reloaded: client.settings.reloaded_tables()?,
            has_checked_options: false,
            must_not_stream: false,
            crash_loop: CrashLoop::default(),
        })
    }

    pub fn has_connected(&self) -> bool {
        self.last_source.is_some()
    }

    pub fn has_streamed(&self) -> bool {
        self.streamed_on.is_some()
    }

    /// A user who gives up after a failed first run would not know that it left a slot behind.
    pub fn mention_new_slot(&self, error: Error) -> Error {
        let exists = self.last_source.as_ref().is_some_and(|last| last.slot_position.is_some());
        if !(self.should_mention_new_slot && exists) || self.client.settings.standby {
            return error;
        }
        let slot = &self.client.settings.slot;
        error.further_hint(format_args!(
            "Slot \"{slot}\" was created, and keeps WAL until it is read. If you do not \
             run again, drop it: SELECT pg_drop_replication_slot('{slot}');"
        ))
    }

    pub fn read<S: Sink>(&mut self, sink: &mut S) -> Result<Ending> {
        let settings = &self.client.settings;
        self.is_slot_free = false;
        let (mut connection, mut source) = self.connect()?;
        self.is_slot_free = source.slot_position.is_some();
        let has_reloads = !(self.reloaded.is_empty() || S::KEEPS_COPY);
        let can_load = preflight::check_extension(&mut connection, settings, has_reloads)?;
        if source.slot_position.is_none() {
            self.is_snapshot_unanswered = false;
            self.create_slot(&mut connection, &source, sink)?;
            source = Source::identify(&mut connection, &settings.slot)?.unless_in_use()?;
            (self.should_mention_new_slot, self.last_source) = (true, Some(source.clone()));
        }
        self.has_seen_slot = true;
        self.client.control.status.lag().deliver(source.slot_position.unwrap_or_default());
        if settings.until_caught_up && self.end_position.is_none() {
            self.end_position = Some(source.end_of_commits(&mut connection, can_load)?);
        }
        let opened = match sink.needs_slot_first() {
            true => None,
            false => Some(self.open_sink(sink, &source)?),
        };
        if settings.failover && !source.is_failover {
            slot::make_failover(&mut connection, &settings.slot)?;
            source.is_failover = true;
        }
        self.follow(connection, &source, sink, opened, can_load)
    }

    /// Returns the position up to which the sink has every unit, and its loader.
    fn open_sink(&mut self, sink: &mut impl Sink, source: &Source) -> Result<(Lsn, Loader<'a>)> {
        let settings = &self.client.settings;
        let opened = sink.open(source);
        let is_refused =
            opened.as_ref().is_err_and(|error| !(error.is_transient || error.is_taken));
        let was_refused = std::mem::replace(&mut self.was_refused, is_refused);
        // The other instance may have moved the destination past what we know of the source.
        let stored =
            opened.map_err(|error| match settings.standby && is_refused && !was_refused {
                true => error.about("looking at the source again, after").transient(),
                false => error,
            })?;
        if let Some(timeline) = self.streamed_on
            && !source.has_in_history(timeline, stored)?
        {
            return Err(Error::new(format!("the server's history no longer reaches {stored}"))
                .hint(
                    "It was restored or has failed over, and lacks changes that were delivered.",
                ));
        }
        let loader = Loader::start(self.client, sink, &self.reloaded, source)?;
        self.reloaded.clear();
        self.needs = loader.needs();
        // One line, since a service that keeps the setting gets it at every start.
        if std::mem::take(&mut self.is_snapshot_unanswered) && !loader.has_work() {
            let (slot, advice) = (&settings.slot, one_line(&sink.how_to_load()));
            let note = format!("slot \"{slot}\" exists, so [[snapshot]] loads nothing. {advice}");
            self.client.control.info(note);
        }
        Ok((stored, loader))
    }

    /// The user's options, and those that the sink needs besides.
    fn options(&self, sink: &impl Sink) -> PluginOptions {
        let mut options = self.client.settings.options.clone();
        if sink.watches_relations() {
            options.switch_on("relations");
        }
        options
    }

    fn connect(&mut self) -> Result<(Connection, Source)> {
        let settings = &self.client.settings;
        let (mut connection, mut source) = locate::locate(self.client, self.has_seen_slot)?;
        self.has_seen_slot |= source.slot_position.is_some();
        source.replaces = settings.source_replaced.filter(|_| !self.has_streamed());
        if self.last_source.replace(source.clone()).is_some_and(|last| last.system != source.system)
        {
            return Err(Error::new("the connection now leads to another database cluster").hint(
                "If pg_upgrade made it from the old one, run again with [[source_replaced]].",
            ));
        }
        let source = source.unless_in_use()?;
        if settings.failover {
            slot::check_failover_is_possible(&connection, &source)?;
        }
        // The flag is set before the check: if that crashed the server, it must not be repeated.
        if !std::mem::replace(&mut self.has_checked_options, true) {
            preflight::find_problems(&mut connection, settings, Faults::Warn)?;
        }
        Ok((connection, source))
    }

    fn create_slot(
        &mut self,
        connection: &mut Connection,
        source: &Source,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let settings = &self.client.settings;
        // A new slot in place of a lost one would hide the gap between them.
        if self.has_seen_slot || !settings.may_create_slot() {
            return Err(source.missing_slot(self.has_seen_slot));
        }
        let is_reserved = reservation::reserve(connection, &settings.slot)?;
        if settings.standby
            && (!is_reserved || Source::identify(connection, &settings.slot)?.has_slot())
        {
            let slot = &settings.slot;
            return Err(Error::new(format!("another walfeed is creating slot \"{slot}\"")).taken());
        }
        self.is_slot_free = true;
        // A lone instance that is suspended for a while should not lose its load.
        let timeout = settings.receive_timeout.filter(|_| settings.standby);
        reservation::renew_during(connection, timeout, |_| sink.open(source).map(drop))?;
        self.crash_loop.check(connection, Lsn::default())?;
        if !settings.loads_first() {
            return slot::create(connection, settings);
        }
        reservation::renew_during(connection, timeout, |check_reservation| {
            load::load_and_create_slot(self.client, &self.options(sink), sink, check_reservation)
        })
    }

    /// `opened` is from [`Self::open_sink`], unless that has to wait for the slot.
    fn follow(
        &mut self,
        mut connection: Connection,
        source: &Source,
        sink: &mut impl Sink,
        opened: Option<(Lsn, Loader<'a>)>,
        can_load: bool,
    ) -> Result<Ending> {
        let client = self.client;
        let (settings, confirmed) = (&client.settings, source.slot_position.unwrap_or_default());
        let stored = opened.as_ref().map_or(Lsn::default(), |(stored, _)| *stored);
        self.crash_loop.check(&mut connection, confirmed.max(stored))?;
        // A prepared transaction's spool is lost with the connection. So start from the slot's
        // position, which never passes an unresolved PREPARE, and the server sends it again.
        let is_two_phase = source.is_two_phase || settings.options.is_on("two-phase");
        let start = if is_two_phase { Lsn::default() } else { stored };
        let can_be_held_back = source.is_failover || source.is_standby;
        let stall = Stall::new(&connection, self.end_position, can_be_held_back);
        let mut options = self.options(sink);
        let assumed = self.needs;
        if can_load {
            assumed.switch_on(&mut options);
        }
        if std::mem::take(&mut self.must_not_stream) {
            options.remove("streaming");
        }
        let stream = Stream::start(connection, settings, &options, start)?;
        let (stored, loader) = opened.map_or_else(|| self.open_sink(sink, source), Ok)?;
        if can_load && !assumed.covers(self.needs) {
            stream.close()?;
            return Err(Error::new("the stored loads need other options of the stream").transient());
        }
        let (status, has_streamed) =
            (&client.control.status, self.streamed_on.replace(source.timeline).is_some());
        if std::mem::take(&mut self.has_stood_by) {
            client.control.info(format_args!("took over slot \"{}\"", settings.slot));
        } else if has_streamed {
            client.control.info("connected again");
            status.reconnects.add_one();
        }
        status.enter(Phase::Streaming);
        let delivery = Delivery::new(client, Confirmer::new(confirmed, start), loader, stored);
        let assembler = Assembler::new(client, delivery);
        let timeline = Timeline::follow(client, source)?;
        let follower = Follower::new(stream, sink, assembler, timeline, stall, &client.control);
        let outcome = follower.run(self.end_position);
        self.streamed_on = Some(outcome.timeline);
        if outcome.reached >= source.wal_end {
            self.crash_loop.ended_caught_up();
        }
        // A service that has confirmed something is past its first run, and will want its slot.
        if outcome.to_confirm.is_some() && !settings.until_caught_up {
            self.should_mention_new_slot = false;
        }
        outcome.ending.map_err(|error| match error.is_transient {
            true => error,
            // The change that failed is in a transaction that is still open. Without streaming,
            // those that commit before it are delivered first, and it may yet roll back.
            false if is_in_streamed_block(&error) => {
                self.must_not_stream = true;
                error
                    .about("going on without streaming, after an open transaction failed")
                    .transient()
            }
            false => after_error::confirm_delivered(error, client, source, outcome.to_confirm),
        })
    }
}

/// Whether the plugin failed on a change of an open transaction. The error's context, from
/// `output_plugin_error_callback`, has the callback's name in every language.
fn is_in_streamed_block(error: &Error) -> bool {
    let context = error.message.rsplit_once("\ncontext: ").map_or("", |(_, context)| context);
    let callback = context.lines().last().unwrap_or_default();
    [" stream_change ", " stream_truncate ", " stream_message "]
        .iter()
        .any(|name| callback.contains(name))
}
