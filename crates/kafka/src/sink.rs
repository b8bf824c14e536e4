//! The sink: numbers the events, has them made into records, and decides when to commit.

use rustc_hash::FxHashMap;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Body, Event, Op, Payload, Relation, TableName};
use walfeed_client::sink::{Change, LineFormat, LoadSink, Sink, StoredLoads};
use walfeed_client::source::Source;
use walfeed_client::state::{HasStore, SelectionStore, State, Store, check_file, check_state};
use walfeed_client::{Client, Lsn};

use crate::debezium::Debezium;
use crate::delivery::{Kind, Origin, Position, Urge};
use crate::dispatch::Dispatcher;
use crate::leftovers::Leftovers;
use crate::native::Native;
use crate::outbox::{Columns, Entry};
use crate::output::{MessageParts, Output, table_names};
use crate::settings::KafkaSettings;
use crate::state::{Split, StateTopic};

const STATE_TOPIC: &str = "walfeed.state";

pub struct KafkaSink<'a> {
    client: &'a Client,
    format: Format,
    dispatcher: Dispatcher<'a>,
    state: StateTopic,
    leftovers: Leftovers,
    is_exactly_once: bool,
    is_compacted: bool,
    outbox_prefix: Option<String>,
    /// If there is an outbox table: its columns, by each name that its events have.
    outbox_columns: Option<FxHashMap<Box<[u8]>, Columns>>,
    /// That of the last event, within a transaction or a first load.
    position: Option<Position>,
    /// What the rows of incremental loads come after.
    reached: Lsn,
}

enum Format {
    Native(Native),
    Debezium(Box<Debezium>),
}

impl<'a> KafkaSink<'a> {
    /// The client's settings must have been through [`KafkaSettings::adjust`].
    pub fn new(settings: KafkaSettings, client: &'a Client) -> Result<Self> {
        let is_incremental = client.settings.is_incremental();
        let needs_state = is_incremental || settings.exactly_once || settings.state_topic.is_some();
        let state_topic = settings.state_topic.clone().unwrap_or(STATE_TOPIC.into());
        Ok(Self {
            client,
            dispatcher: Dispatcher::new(&settings, &state_topic, client)?,
            state: StateTopic::new(state_topic, needs_state),
            leftovers: Leftovers::new(&client.control),
            format: match settings.debezium {
                Some(properties) => Format::Debezium(Debezium::new(properties, client).into()),
                None => Format::Native(Native::new(settings.compacted, is_incremental)),
            },
            is_exactly_once: settings.exactly_once,
            is_compacted: settings.compacted,
            outbox_prefix: settings.outbox,
            outbox_columns: settings.outbox_table.map(|_| FxHashMap::default()),
            position: None,
            reached: Lsn::default(),
        })
    }

    /// Fails where a run would at its start, as far as that can be told without writing.
    pub fn check(mut settings: KafkaSettings, client: &'a Client, source: &Source) -> Result<()> {
        settings.dead_letter.take().as_deref().map_or(Ok(()), check_file)?;
        let creates_topics = settings.create_topics.is_some();
        let mut sink = Self::new(settings, client)?;
        let state = sink.state.peek(&mut sink.dispatcher.sender, source)?;
        check_state(state, source, &mut sink, client)?;
        sink.dispatcher.check_topics(creates_topics)
    }

    /// Whether a `relation` is sent depends on where the connection began, so to count it would
    /// renumber the events after it.
    #[inline]
    fn number(&mut self, event: Event) -> Result<()> {
        match (event.body(), &mut self.position) {
            (Body::Begin(begin), position) => {
                *position = Some(Position { commit_lsn: begin.commit_lsn()?, seq: 0 })
            }
            (Body::Commit(_) | Body::Relation(_), _) | (_, None) => {}
            (_, Some(position)) => position.seq += 1,
        }
        Ok(())
    }

    /// Whether an earlier run has committed the event, in a transaction that it split.
    #[inline]
    fn is_committed(&self, event: Event) -> bool {
        let Some((split, position)) = self.state.split.as_ref().zip(self.position) else {
            return false;
        };
        let seq = position.seq + u64::from(event.op() == Op::Relation);
        position.commit_lsn == split.position.commit_lsn && seq <= split.position.seq
    }

    #[inline]
    fn send(&mut self, event: Event, is_shown: bool) -> Result<()> {
        let is_message = event.op() == Op::Message;
        let position = match self.position {
            Some(position) => position,
            None if is_message => Position { commit_lsn: event.end_lsn()?, seq: 0 },
            None => Position { commit_lsn: self.reached, seq: 0 },
        };
        let origin = Origin {
            kind: if is_message { Kind::Message } else { Kind::Table },
            event: event.json(),
            position,
        };
        if self.send_outbox(event, origin, is_shown)? {
            return Ok(());
        }
        self.leftovers.check(event, origin, &mut self.dispatcher, &mut self.state)?;
        self.dispatcher.begin_event();
        let emit = &mut |output: &Output| {
            if is_shown { self.dispatcher.send(output, origin) } else { Ok(()) }
        };
        match &mut self.format {
            Format::Native(native) => native.encode(event, self.position, emit),
            Format::Debezium(debezium) => {
                debezium.encode(event, emit)?;
                match debezium.key_flaw(event) {
                    Some(flaw) => {
                        self.dispatcher.check_keys(table_names(event.json()), flaw, origin)
                    }
                    None => Ok(()),
                }
            }
        }
    }

    /// Returns whether the event belongs to the outbox.
    #[inline]
    fn send_outbox(&mut self, event: Event, origin: Origin, is_shown: bool) -> Result<bool> {
        let (message, table);
        let (entry, prefix) = match (event.body(), &mut self.outbox_columns) {
            (Body::Message(_), _) if self.outbox_prefix.is_some() => {
                message = MessageParts::of(event)?;
                if Some(&message.prefix) != self.outbox_prefix.as_ref() {
                    return Ok(false);
                }
                (Entry::of_message(message.content.as_deref()), &message.prefix)
            }
            (Body::Row(_) | Body::Relation(_), Some(described)) => {
                let names = table_names(event.json());
                if event.op() == Op::Relation {
                    let Relation { name, table_id, .. } = event.parse()?;
                    self.dispatcher.recognize(names, name, table_id);
                }
                table = self.dispatcher.table(names, origin)?;
                match (event.op(), described.get(names)) {
                    _ if table.topic.is_some() => return Ok(false),
                    (Op::Insert, Some(columns)) => (columns.entry(event), &table.name.table),
                    (Op::Insert, None) => {
                        return Err(Error::new("the outbox table was not described"));
                    }
                    (Op::Relation, _) => {
                        let are_texts = self.client.settings.options.is("values", "text");
                        described.insert(names.into(), Columns::new(event, are_texts)?);
                        return Ok(true);
                    }
                    _ => return Ok(true),
                }
            }
            _ => return Ok(false),
        };
        let sent = match entry {
            _ if !is_shown => Ok(()),
            Ok(entry) => entry.send(prefix, &mut |output| self.dispatcher.send(output, origin))?,
            Err(cause) => Err(cause),
        };
        if let Err(cause) = sent {
            self.dispatcher
                .sender
                .set_aside(origin, &format!("it is no entry of an outbox, as {cause}"))?;
        }
        Ok(true)
    }

    /// The format, and an example of a table's topic.
    fn layout(&self) -> String {
        let format = match &self.format {
            Format::Native(_) => "native",
            Format::Debezium(debezium) => debezium.name(),
        };
        format!("{format} {}", self.dispatcher.routes.topic_of(&TableName::new("SCHEMA", "TABLE")))
    }

    /// Commits the Kafka transaction, with a state that counts all of it.
    fn commit(&mut self, state: Option<State>) -> Result<()> {
        let sender = &mut self.dispatcher.sender;
        let (mut state, mut split) =
            (state.or_else(|| self.state.state.clone()), self.state.split.clone());
        if let Some(state) = &mut state {
            state.position = state.position.max(sender.sent());
            split.take_if(|split| split.position.commit_lsn < state.position);
            if let Some(position) =
                self.position.filter(|now| split.as_ref().is_none_or(|split| split.position < *now))
            {
                split = Some(Split { position, options: numbering(self.client) });
            }
            state.may_repeat = split.is_some();
            self.state.put_state(sender, state.clone(), split.clone())?;
        }
        sender.commit()?;
        (self.state.state, self.state.split) = (state, split);
        Ok(())
    }

    /// Waits until the brokers have every unit. Call it between units.
    fn settle(&mut self) -> Result<()> {
        match self.dispatcher.sender.urge() {
            _ if !self.is_exactly_once => self.dispatcher.sender.drain(),
            Urge::Nothing => Ok(()),
            _ => self.commit(None),
        }
    }

    #[inline]
    fn split_if_late(&mut self) -> Result<()> {
        let is_late = self.position.is_some() && self.dispatcher.sender.urge() == Urge::Timeout;
        if is_late { self.commit(None) } else { Ok(()) }
    }
}

/// A digest of all that decides which events a transaction has.
fn numbering(client: &Client) -> String {
    let mut options = client.settings.options.clone();
    if client.settings.is_incremental() {
        options.switch_on("reload-requests");
    }
    options.digest()
}

impl Sink for KafkaSink<'_> {
    fn needs_slot_first(&self) -> bool {
        true
    }

    fn open(&mut self, source: &Source) -> Result<Lsn> {
        self.dispatcher.routes.check_outbox_table()?;
        if let Format::Debezium(debezium) = &mut self.format {
            debezium.open(source);
        }
        (self.position, self.reached) = (None, source.slot_position.unwrap_or_default());
        Ok(self.dispatcher.sender.sent())
    }

    fn watches_relations(&self) -> bool {
        matches!(self.format, Format::Debezium(_))
            || self.is_compacted
            || self.outbox_columns.is_some()
    }

    fn begin_snapshot(&mut self, position: Lsn) -> Result<()> {
        // One less, because the stream's first commit may be at the very position of the load.
        self.position = Some(Position { commit_lsn: Lsn(position.0 - 1), seq: 0 });
        if let Format::Debezium(debezium) = &mut self.format {
            debezium.begin_snapshot(position);
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, event: Event) -> Result<()> {
        self.number(event)?;
        self.send(event, !self.is_committed(event))?;
        // After a `relation` or a `commit`, `seq` would not say where the split is.
        if matches!(event.op(), Op::Begin | Op::Relation | Op::Commit) {
            Ok(())
        } else {
            self.split_if_late()
        }
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        self.send(relation.event(), false)
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        (self.position, self.reached) = (None, end);
        self.dispatcher.sender.end_unit(end);
        if self.dispatcher.sender.urge() >= Urge::Due { self.commit(None) } else { Ok(()) }
    }

    /// Without transactions, records cannot be called back. They come again with the same
    /// `commit_lsn` and `seq`.
    fn abandon(&mut self) -> Result<()> {
        self.position = None;
        self.dispatcher.sender.abandon()
    }

    fn flush(&mut self) -> Result<()> {
        self.dispatcher.sender.poll()
    }

    fn sync(&mut self) -> Result<Lsn> {
        match self.position {
            None if self.is_exactly_once => self.settle()?,
            _ => self.flush().and_then(|()| self.split_if_late())?,
        }
        Ok(self.dispatcher.sender.delivered())
    }

    fn salvage(&mut self) -> Result<Lsn> {
        self.abandon().and_then(|()| self.settle())?;
        Ok(self.dispatcher.sender.delivered())
    }

    /// The slot must not pass the stored position, which within a unit cannot be moved.
    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        let stored =
            self.state.state.as_ref().filter(|_| self.is_exactly_once && self.position.is_some());
        Ok(stored.map_or(position, |state| state.position.min(position)))
    }
}

impl LoadSink for KafkaSink<'_> {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(self.state.loads.stored())
    }

    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        self.state.put_loads(&mut self.dispatcher.sender, changes)
    }

    /// With transactions, the state that is written next commits the events and these together.
    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()> {
        if !self.is_exactly_once {
            self.dispatcher.sender.drain()?;
        }
        self.note_loads(changes)
    }
}

impl HasStore for KafkaSink<'_> {
    fn store(&mut self) -> &mut dyn Store {
        self
    }
}

impl Store for KafkaSink<'_> {
    fn read(&mut self, source: &Source) -> Result<Option<State>> {
        self.dispatcher.sender.take_over(source)?;
        let mut state = self.state.read(&mut self.dispatcher.sender, source)?;
        if let Some(state) = &mut state {
            // In other topics, or in another format, consumers have none of the rows so far.
            let layout = self.layout();
            state.are_all_outdated |=
                state.format.replace(layout.clone()).is_some_and(|old| old != layout);
        }
        if let Some(split) =
            self.state.split.take_if(|split| split.options != numbering(self.client))
        {
            self.client.control.warn(format_args!(
                "the options have changed while the transaction at {} was half delivered, so that \
                 half will be sent again",
                split.position.commit_lsn
            ));
        }
        Ok(state)
    }

    fn write(&mut self, state: &mut State) -> Result<()> {
        if self.is_exactly_once && self.position.is_none() {
            return self.commit(Some(state.clone()));
        }
        if !self.is_exactly_once {
            self.state.split.take_if(|split| split.position.commit_lsn < state.position);
            self.state.put_state(
                &mut self.dispatcher.sender,
                state.clone(),
                self.state.split.clone(),
            )?;
            self.dispatcher.sender.drain()?;
        }
        self.state.state = Some(state.clone());
        Ok(())
    }

    fn selection(&mut self) -> &mut dyn SelectionStore {
        self
    }

    fn refuse(&self, problem: String) -> Error {
        self.state.refuse(problem)
    }
}

impl SelectionStore for KafkaSink<'_> {
    fn name(&self) -> String {
        format!("the selection in topic \"{}\"", self.state.name)
    }

    fn read_selection(&mut self) -> Result<Option<String>> {
        Ok(self.state.selection.clone())
    }

    fn write_selection(&mut self, json: Option<&str>) -> Result<()> {
        if self.state.selection.as_deref() == json {
            return Ok(());
        }
        self.state.put_selection(&mut self.dispatcher.sender, json)?;
        if self.is_exactly_once && self.position.is_some() { Ok(()) } else { self.settle() }
    }
}
