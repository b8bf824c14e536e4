//! librdkafka's idempotent producer, which blocks while its queue is full.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::receipts::Receipts;
use super::refusal::{Batch, refused};
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::stop;
use crate::wait::Wait;

pub const BROKERS: &str = "the Kafka brokers to acknowledge records";
const TICK: Duration = Duration::from_millis(100);
const WAIT_FOR_METADATA: Duration = Duration::from_secs(5);
/// As long as librdkafka gives a new topic to appear.
const WAIT_FOR_TOPIC: Duration = Duration::from_secs(30);
/// After a failure, for the requests that are on their way.
const WAIT_FOR_REPORTS: Duration = Duration::from_secs(3);

type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

pub struct Producer {
    inner: BaseProducer<Receipts>,
    sent: usize,
}

impl Producer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let inner = settings.config.create_with_context(Receipts::default());
        Ok(Self { inner: inner.map_err(|error| settings.explain(error))?, sent: 0 })
    }

    pub fn sent(&self) -> u64 {
        self.sent as u64
    }

    /// How many records the brokers have, with all before them.
    pub fn acknowledged(&self) -> u64 {
        self.inner.context().tally().acknowledged as u64
    }

    /// The batch that [`Producer::poll`] fails for, if it is for one.
    pub fn refused_batch(&self) -> Option<Batch> {
        self.inner.context().tally().refused.clone()
    }

    pub fn has_failed(&self) -> bool {
        self.inner.context().tally().has_failed()
    }

    /// Takes in the brokers' answers. It is an error from the moment that any record has failed.
    pub fn poll(&self, patience: Duration) -> Result<()> {
        self.inner.poll(patience);
        if self.has_failed() { Err(self.failure()) } else { Ok(()) }
    }

    /// Waits until every record is acknowledged.
    pub fn drain(&self) -> Result<()> {
        let _wait = Wait::begin(BROKERS);
        while self.acknowledged() < self.sent() {
            // Unlike a poll, this does not wait for `linger.ms`.
            _ = self.inner.flush(TICK);
            self.poll(Duration::ZERO)?;
            stop::check()?;
        }
        Ok(())
    }

    pub fn send(&mut self, topic: &str, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        self.enqueue(Record { key, ..Record::with_opaque_to(topic, self.sent).payload(value) })
    }

    pub fn send_to(&mut self, topic: &str, partition: i32, key: &[u8], value: &[u8]) -> Result<()> {
        let record = Record::with_opaque_to(topic, self.sent);
        self.enqueue(record.partition(partition).key(key).payload(value))
    }

    fn enqueue(&mut self, mut record: Record) -> Result<()> {
        let mut wait = None;
        while let Err((cause, returned)) = self.inner.send(record) {
            record = returned;
            // A record that does not fit in an empty queue never will.
            let was_empty = self.acknowledged() == self.sent();
            if cause.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || was_empty {
                self.poll(Duration::ZERO)?;
                return Err(refused(record.topic, record.payload.unwrap_or_default(), &cause));
            }
            wait.get_or_insert_with(|| Wait::begin(BROKERS));
            stop::check()?;
            self.poll(TICK / 10)?;
        }
        self.sent += 1;
        Ok(())
    }

    /// Waits for brokers without limit, and a while for a topic that is being created. An error
    /// names the event in `value`.
    pub fn count_partitions(&self, topic: &str, value: &[u8]) -> Result<i32> {
        let _wait = Wait::begin(format!("the Kafka brokers to describe topic \"{topic}\""));
        let mut missing_since = None;
        loop {
            let metadata = self.inner.client().fetch_metadata(Some(topic), WAIT_FOR_METADATA);
            if let Some(found) = metadata.as_ref().ok().and_then(|all| all.topics().first()) {
                if !found.partitions().is_empty() {
                    return Ok(found.partitions().len() as i32);
                }
                if missing_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_TOPIC {
                    let code = found.error().map_or(RDKafkaErrorCode::UnknownTopic, Into::into);
                    return Err(refused(topic, value, &KafkaError::MetadataFetch(code)));
                }
            }
            self.poll(Duration::ZERO)?;
            stop::sleep(TICK);
            stop::check()?;
        }
    }

    /// librdkafka may report the producer's end before it reports the record that caused it.
    #[cold]
    fn failure(&self) -> Error {
        let (receipts, start) = (self.inner.context(), Instant::now());
        while receipts.tally().reported < self.sent && start.elapsed() < WAIT_FOR_REPORTS {
            self.inner.poll(TICK / 10);
        }
        let tally = receipts.tally();
        let refusal = tally.refused.as_ref().map(|batch| &batch.error);
        refusal.or(tally.failure.as_ref()).expect("the producer has failed").clone()
    }
}
