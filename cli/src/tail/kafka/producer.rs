//! librdkafka's idempotent producer, which blocks while its queue is full.

use std::path::Path;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::receipts::{Receipts, refused};
use crate::error::{Context, Error, Result};
use crate::stop;

const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "walfeed"),
    ("enable.idempotence", "true"),
    // Once a record has failed, none may follow it: consumers take an earlier one for a repeat.
    ("enable.gapless.guarantee", "true"),
    // Outlast any outage: the slot keeps the changes meanwhile.
    ("message.timeout.ms", "0"),
    // The Java client's hash, with one partition for all records without a key, to keep their order.
    ("partitioner", "murmur2"),
    ("queue.buffering.max.kbytes", "16384"),
];
/// Order or acknowledgements depend on these.
const FIXED: [&str; 3] = ["enable.idempotence", "delivery.report.only.error", "transactional.id"];

const TICK: Duration = Duration::from_millis(100);
const WAIT_FOR_METADATA: Duration = Duration::from_secs(5);
/// As long as librdkafka gives a new topic to appear.
const WAIT_FOR_TOPIC: Duration = Duration::from_secs(30);

type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

pub struct Producer {
    inner: BaseProducer<Receipts>,
    sent: usize,
}

impl Producer {
    pub fn new(brokers: &str, file: Option<&Path>, settings: &[String]) -> Result<Self> {
        let read = |path| {
            std::fs::read_to_string(path)
                .context(|| format!("could not read {}", Path::display(path)))
        };
        let text = file.map(read).transpose()?.unwrap_or_default();
        let lines = text.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#'));
        let mut config = ClientConfig::new();
        config.extend(DEFAULTS.map(|(name, value)| (name.into(), value.into())));
        for setting in lines.chain(settings.iter().map(String::as_str)) {
            // The text is not shown, as it could be a password.
            let malformed = || Error::new("a Kafka setting is not of the form NAME=VALUE");
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            let name = match name.trim() {
                // Of two names for one setting, either could win.
                "delivery.timeout.ms" => "message.timeout.ms",
                name => name,
            };
            if FIXED.contains(&name) && config.get(name) != Some(value.trim()) {
                return Err(Error::new(format!("the Kafka setting {name} cannot be changed")));
            }
            config.set(name, value.trim());
        }
        if config.get("debug").is_some() {
            config.set_log_level(RDKafkaLogLevel::Debug);
        }
        let inner =
            config.set("bootstrap.servers", brokers).create_with_context(Receipts::default());
        let inner = inner.map_err(|error| match error {
            KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => {
                Error::new(format!("invalid Kafka settings: {cause}"))
            }
            error => Error::new(format!("could not start the Kafka producer: {error}")),
        })?;
        Ok(Self { inner, sent: 0 })
    }

    pub fn sent(&self) -> u64 {
        self.sent as u64
    }

    /// How many records the brokers have, with all before them.
    pub fn acknowledged(&self) -> Result<u64> {
        self.poll(Duration::ZERO)
    }

    pub fn send(&mut self, topic: &str, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        self.enqueue(Record { key, ..Record::with_opaque_to(topic, self.sent).payload(value) })
    }

    pub fn send_to_all(&mut self, topic: &str, key: &[u8], value: &[u8]) -> Result<()> {
        (0..self.count_partitions(topic)?).try_for_each(|partition| {
            let record = Record::with_opaque_to(topic, self.sent);
            self.enqueue(record.partition(partition).key(key).payload(value))
        })
    }

    fn enqueue(&mut self, mut record: Record) -> Result<()> {
        while let Err((cause, returned)) = self.inner.send(record) {
            record = returned;
            // A record that does not fit in an empty queue never will.
            let was_empty = self.inner.context().acknowledged()? == self.sent();
            if cause.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || was_empty {
                self.acknowledged()?;
                return Err(refused(record.topic, &cause));
            }
            stop::check()?;
            self.poll(TICK / 10)?;
        }
        self.sent += 1;
        Ok(())
    }

    /// Waits for brokers without limit, and a while for a topic that is being created.
    fn count_partitions(&self, topic: &str) -> Result<i32> {
        let mut missing_since = None;
        loop {
            let metadata = self.inner.client().fetch_metadata(Some(topic), WAIT_FOR_METADATA);
            if let Some(found) = metadata.as_ref().ok().and_then(|all| all.topics().first()) {
                if !found.partitions().is_empty() {
                    return Ok(found.partitions().len() as i32);
                }
                if missing_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_TOPIC {
                    let code = found.error().map_or(RDKafkaErrorCode::UnknownTopic, Into::into);
                    return Err(refused(topic, &KafkaError::MetadataFetch(code)));
                }
            }
            self.acknowledged()?;
            stop::sleep(TICK);
            stop::check()?;
        }
    }

    fn poll(&self, patience: Duration) -> Result<u64> {
        self.inner.poll(patience);
        self.inner.context().acknowledged()
    }
}
