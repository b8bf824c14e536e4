//! Which events become which records.

use std::collections::BTreeSet;
use std::io::Write;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Body, Event, Op};
use walfeed_client::options::PluginOptions;
use walfeed_client::sink::{Change, LoadSink, Sink, StoredLoads};
use walfeed_client::source::Source;
use walfeed_client::{Control, Lsn};

use crate::config::Config;
use crate::producer::Address;
use crate::sender::Sender;
use crate::settings::KafkaSettings;
use crate::topic::Template;

pub struct KafkaSink {
    sender: Sender,
    table_topic: Template,
    message_topic: Template,
    /// Of the transaction or the load that is being sent.
    commit_lsn: Lsn,
    seq: u64,
    /// The topics that got `snapshot_begin`, and so are to get `snapshot_end`.
    load_topics: BTreeSet<String>,
    /// The value of the record being sent.
    value: Vec<u8>,
}

impl KafkaSink {
    pub fn new(settings: KafkaSettings, control: &Control) -> Result<Self> {
        Ok(Self {
            sender: Sender::new(Config::read(&settings)?, control)?,
            table_topic: settings.topic,
            message_topic: settings.message_topic,
            commit_lsn: Lsn::default(),
            seq: 0,
            load_topics: BTreeSet::new(),
            value: Vec::new(),
        })
    }

    /// Sets the options that the sink relies on. It needs every row's key. It adds `commit_lsn` and
    /// `seq` itself, since the plugin cannot for a streamed or prepared transaction.
    pub fn adjust_options(options: &mut PluginOptions) {
        let mut fields = options.included_but(&["commit-lsn", "seq", "key", "none"]);
        fields.push("key");
        options.set("include", fields.join(","));
    }

    pub fn no_incremental_loads() -> Error {
        Error::new("[[kafka]] cannot be used with [[snapshot]]=incremental or [[reload]]")
            .hint("Load through a bare [[snapshot]], with a new slot.")
    }

    fn route(&mut self, event: Event) -> Result<()> {
        match event.body() {
            Body::Begin(begin) => {
                (self.commit_lsn, self.seq) = (begin.commit_lsn()?, 0);
                Ok(())
            }
            Body::Commit(_) | Body::Progress => Ok(()),
            Body::Row(row) => {
                let row = row.header()?;
                let topic = self.table_topic.fill(&[&row.schema, &row.table]);
                self.send(event, &topic, row.key.map(|key| key.get().as_bytes()))
            }
            Body::Message(message) => {
                let topic = self.message_topic.fill(&[&message.parse()?.prefix]);
                self.send(event, &topic, None)
            }
            Body::SnapshotBegin => {
                self.load_topics = self.topics(event)?;
                self.broadcast(event, self.load_topics.clone())
            }
            Body::SnapshotEnd => {
                let topics = std::mem::take(&mut self.load_topics);
                self.broadcast(event, topics)
            }
            Body::Truncate(_)
            | Body::Relation(_)
            | Body::Resync(_)
            | Body::Ddl(_)
            | Body::LoadBegin(_)
            | Body::LoadEnd
            | Body::Unknown => self.broadcast(event, self.topics(event)?),
        }
    }

    fn topics(&self, event: Event) -> Result<BTreeSet<String>> {
        let tables = event.tables()?;
        Ok(tables.iter().map(|name| self.table_topic.fill(&[&name.schema, &name.table])).collect())
    }

    fn send(&mut self, event: Event, topic: &str, key: Option<&[u8]>) -> Result<()> {
        self.make_value(event);
        self.sender.send(Address { topic, partition: None, key }, &self.value)
    }

    /// An event about whole tables goes to every partition, so that each consumer has it in order
    /// with its rows. It gets a key because a compacted topic takes no record without.
    fn broadcast(&mut self, event: Event, topics: BTreeSet<String>) -> Result<()> {
        self.make_value(event);
        let key = [br#"{"op":""#, event.op_name(), br#""}"#].concat();
        let send = |topic: &String| self.sender.send_to_every_partition(topic, &key, &self.value);
        topics.iter().try_for_each(send)
    }

    /// The value is the event, with the `commit_lsn` and `seq` by which a consumer drops repeats.
    fn make_value(&mut self, event: Event) {
        let (head, fields) = event.split();
        self.value.clear();
        self.value.extend(head);
        if !event.is_outside_transaction() {
            _ = write!(self.value, r#","commit_lsn":"{}""#, self.commit_lsn);
            // Whether a `relation` is sent depends on where the connection began, so to count it
            // would renumber the events after it.
            if event.op() != Op::Relation {
                self.seq += 1;
                _ = write!(self.value, r#","seq":{}"#, self.seq);
            }
        }
        self.value.extend(fields);
    }
}

/// It has nowhere to keep the progress of a load.
impl LoadSink for KafkaSink {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(StoredLoads::default())
    }

    fn note_loads(&mut self, _: Vec<Change>) -> Result<()> {
        Err(Self::no_incremental_loads())
    }

    fn end_load_step(&mut self, _: Vec<Change>) -> Result<()> {
        Err(Self::no_incremental_loads())
    }
}

impl Sink for KafkaSink {
    fn open(&mut self, _: &Source) -> Result<Lsn> {
        self.sender.is_in_load = false;
        Ok(self.sender.sent())
    }

    fn begin_snapshot(&mut self, position: Lsn) -> Result<()> {
        // One less, because the stream's first commit may be at the very position of the load.
        (self.commit_lsn, self.seq) = (Lsn(position.0 - 1), 0);
        self.sender.is_in_load = true;
        Ok(())
    }

    fn write(&mut self, event: Event) -> Result<()> {
        self.route(event).map_err(|error| self.sender.recover(error))
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.sender.end_unit(end);
        Ok(())
    }

    /// Records cannot be called back. They come again with the same `commit_lsn` and `seq`.
    fn abandon(&mut self) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.sender.poll().map_err(|error| self.sender.recover(error))
    }

    fn sync(&mut self) -> Result<Lsn> {
        self.flush().map(|()| self.sender.delivered())
    }

    fn salvage(&mut self) -> Result<Lsn> {
        self.sender.drain().map_err(|error| self.sender.recover(error))?;
        Ok(self.sender.delivered())
    }
}
