//! `--kafka`: which events become which records.

mod producer;
mod receipts;
mod refusal;
mod settings;
mod suspects;
mod topic;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::backlog::Backlog;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::reader::{self, Event, Op, Sink, Snapshot, Source};
use producer::{BROKERS, Producer};
use refusal::Batch;
use settings::Settings;
use topic::Template;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "To Kafka")]
pub struct Arguments {
    /// Send each event at least once to these brokers: HOST:PORT,...
    #[arg(long = "kafka", id = "kafka", value_name = "BROKERS")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub brokers: Option<String>,

    /// The topic for a table's events
    #[arg(long, value_name = "TEMPLATE", requires = "kafka", default_value = "{schema}.{table}")]
    #[arg(value_parser = |text: &str| Template::parse(text, &["schema", "table"]))]
    topic: Template,

    /// The topic for logical messages
    #[arg(long, value_name = "TEMPLATE", requires = "kafka", default_value = "{prefix}")]
    #[arg(value_parser = |text: &str| Template::parse(text, &["prefix"]))]
    message_topic: Template,

    /// A librdkafka setting; may be repeated
    #[arg(short = 'X', value_name = "NAME=VALUE", requires = "kafka")]
    settings: Vec<String>,

    /// A file of librdkafka settings, one NAME=VALUE a line; -X overrides it
    #[arg(long, value_name = "PATH", requires = "kafka")]
    kafka_config: Option<PathBuf>,
}

/// Asks for every row's key. The sink adds `commit_lsn` and `seq` itself, since the plugin cannot
/// for a streamed or prepared transaction.
pub fn adjust_options(reader: &mut reader::Arguments) {
    let mut fields = reader.included_but(&["commit-lsn", "seq", "key", "none"]);
    fields.push("key");
    reader.set_option("include", fields.join(","));
}

pub struct Kafka {
    producer: Producer,
    settings: Settings,
    /// A batch that was refused. Its records go one by one, to stop at the very one.
    suspects: Option<Batch>,
    is_in_snapshot: bool,
    table_topic: Template,
    message_topic: Template,
    backlog: Backlog,
    /// Of the transaction or the snapshot that is being sent.
    commit_lsn: Lsn,
    seq: u64,
    snapshot_topics: BTreeSet<String>,
    value: Vec<u8>,
}

/// The fields that decide where an event goes.
#[derive(Deserialize)]
struct Address<'a> {
    #[serde(borrow, default)]
    schema: Cow<'a, str>,
    #[serde(borrow, default)]
    table: Cow<'a, str>,
    #[serde(borrow, default)]
    prefix: Cow<'a, str>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    tables: Option<Vec<Address<'a>>>,
}

impl Kafka {
    pub fn new(brokers: &str, arguments: &Arguments) -> Result<Self> {
        let settings =
            Settings::read(brokers, arguments.kafka_config.as_deref(), &arguments.settings)?;
        Ok(Self {
            producer: Producer::new(&settings)?,
            settings,
            suspects: None,
            is_in_snapshot: false,
            table_topic: arguments.topic.clone(),
            message_topic: arguments.message_topic.clone(),
            backlog: Backlog::new(BROKERS),
            commit_lsn: Lsn::default(),
            seq: 0,
            snapshot_topics: BTreeSet::new(),
            value: Vec::new(),
        })
    }

    /// Makes the record's value: the event, with what identifies it.
    fn stamp(&mut self, event: Event) {
        let (head, fields) = event.split();
        self.value.clear();
        self.value.extend(head);
        if !event.stands_alone() {
            _ = write!(self.value, r#","commit_lsn":"{}""#, self.commit_lsn);
            // Where a `relation` comes depends on where the connection began.
            if event.op != Op::Relation {
                self.seq += 1;
                _ = write!(self.value, r#","seq":{}"#, self.seq);
            }
        }
        self.value.extend(fields);
    }

    fn topics(&self, address: &Address) -> BTreeSet<String> {
        let tables = address.tables.as_deref().unwrap_or(std::slice::from_ref(address));
        let named = tables.iter().filter(|each| !each.table.is_empty());
        named.map(|each| self.table_topic.fill(&[&each.schema, &each.table])).collect()
    }

    /// An event about whole tables goes to every partition, so that each reader has it in order
    /// with its rows. It gets a key because a compacted topic takes no record without.
    fn broadcast(&mut self, event: Event, topics: &BTreeSet<String>) -> Result<()> {
        let key = [event.split().0, b"}"].concat();
        for topic in topics {
            for partition in 0..self.producer.count_partitions(topic, &self.value)? {
                self.send(topic, |producer, value| {
                    producer.send_to(topic, partition, &key, value)
                })?;
            }
        }
        Ok(())
    }

    fn route(&mut self, event: Event) -> Result<()> {
        match event.op {
            Op::Begin => {
                (self.commit_lsn, self.seq) = (event.commit_lsn()?, 0);
                return Ok(());
            }
            Op::Commit | Op::Progress => return Ok(()),
            _ => self.stamp(event),
        }
        if event.op == Op::SnapshotEnd {
            let topics = std::mem::take(&mut self.snapshot_topics);
            return self.broadcast(event, &topics);
        }
        let address: Address = event.parse()?;
        match event.op {
            Op::Insert | Op::Update | Op::Delete | Op::Read => {
                let topic = self.table_topic.fill(&[&address.schema, &address.table]);
                let key = address.key.map(|key| key.get().as_bytes());
                self.send(&topic, |producer, value| producer.send(&topic, key, value))
            }
            Op::Message => {
                let topic = self.message_topic.fill(&[&address.prefix]);
                self.send(&topic, |producer, value| producer.send(&topic, None, value))
            }
            op => {
                let topics = self.topics(&address);
                if op == Op::SnapshotBegin {
                    self.snapshot_topics.clone_from(&topics);
                }
                self.broadcast(event, &topics)
            }
        }
    }
}

impl Sink for Kafka {
    fn open(&mut self, _: &Source) -> Result<Lsn> {
        self.is_in_snapshot = false;
        Ok(self.backlog.end())
    }

    fn begin_snapshot(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        // The first commit of the stream may be at the very position of the snapshot.
        (self.commit_lsn, self.seq) = (Lsn(snapshot.position.0 - 1), 0);
        self.is_in_snapshot = true;
        Ok(())
    }

    fn write(&mut self, event: Event) -> Result<()> {
        self.route(event).map_err(|error| self.narrow_down(error))
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.backlog.push(self.producer.sent(), end);
        Ok(())
    }

    /// Records cannot be called back. They come again with the same `commit_lsn` and `seq`.
    fn abandon(&mut self) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.producer.poll(Duration::ZERO).map_err(|error| self.narrow_down(error))
    }

    fn sync(&mut self) -> Result<Lsn> {
        self.flush().map(|()| self.backlog.delivered(self.producer.acknowledged()))
    }

    fn salvage(&mut self) -> Result<Lsn> {
        if !self.producer.has_failed() {
            self.producer.drain().map_err(|error| self.narrow_down(error))?;
        }
        Ok(self.backlog.delivered(self.producer.acknowledged()))
    }
}
