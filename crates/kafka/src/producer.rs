//! librdkafka's idempotent producer, which blocks while its queue is full.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use walfeed_client::Control;
use walfeed_client::error::{Error, Result};

use crate::config::Config;
use crate::refusal::{RefusedBatch, refused};
use crate::reports::Reports;

/// What a reported wait for delivery is for.
pub const BROKERS: &str = "the Kafka brokers to acknowledge records";
const TICK: Duration = Duration::from_millis(100);
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);
/// As librdkafka's `topic.metadata.propagation.max.ms`: the time for a new topic to appear.
const TOPIC_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failure, how long to wait for the reports on the requests in flight.
const REPORTS_TIMEOUT: Duration = Duration::from_secs(3);

/// The opaque value is the record's number, which comes back in its delivery report.
type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub topic: &'a str,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
}

pub struct Producer {
    inner: BaseProducer<Reports>,
    sent: usize,
    control: Control,
}

impl Producer {
    pub fn new(config: &Config, control: &Control) -> Result<Self> {
        let inner = config.client.create_with_context(Reports::new(control));
        let inner = inner.map_err(|error| config.explain(error))?;
        Ok(Self { inner, sent: 0, control: control.clone() })
    }

    pub fn sent(&self) -> u64 {
        self.sent as u64
    }

    /// How many records the brokers have, with all before them.
    pub fn acknowledged(&self) -> u64 {
        self.inner.context().deliveries().acknowledged as u64
    }

    /// The earliest batch that the brokers refused, if any.
    pub fn refused_batch(&self) -> Option<RefusedBatch> {
        self.inner.context().deliveries().refused.clone()
    }

    pub fn has_failed(&self) -> bool {
        self.inner.context().deliveries().has_failed()
    }

    /// Serves the delivery reports. It is an error from the moment that any record has failed.
    pub fn poll(&self, timeout: Duration) -> Result<()> {
        self.inner.poll(timeout);
        if self.has_failed() { Err(self.failure()) } else { Ok(()) }
    }

    /// Waits until every record is acknowledged.
    pub fn drain(&self) -> Result<()> {
        let _wait = self.control.wait(BROKERS);
        while self.acknowledged() < self.sent() {
            // Unlike a poll, this does not wait for `linger.ms`.
            _ = self.inner.flush(TICK);
            self.poll(Duration::ZERO)?;
            self.control.stop.check()?;
        }
        Ok(())
    }

    pub fn send(&mut self, Address { topic, partition, key }: Address, value: &[u8]) -> Result<()> {
        let mut record =
            Record { partition, key, ..Record::with_opaque_to(topic, self.sent).payload(value) };
        let mut wait = None;
        while let Err((cause, returned)) = self.inner.send(record) {
            record = returned;
            // A record that does not fit in an empty queue never will.
            let was_empty = self.acknowledged() == self.sent();
            if cause.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || was_empty {
                self.poll(Duration::ZERO)?;
                return Err(refused(record.topic, record.payload.unwrap_or_default(), &cause));
            }
            wait.get_or_insert_with(|| self.control.wait(BROKERS));
            self.control.stop.check()?;
            self.poll(TICK / 10)?;
        }
        self.sent += 1;
        Ok(())
    }

    /// Waits for brokers without limit, and a while for a topic that is being created. An error
    /// names the event in `value`.
    pub fn count_partitions(&self, topic: &str, value: &[u8]) -> Result<i32> {
        let _wait = self.control.wait(format!("the Kafka brokers to describe topic \"{topic}\""));
        let mut missing_since = None;
        loop {
            let metadata = self.inner.client().fetch_metadata(Some(topic), METADATA_TIMEOUT);
            if let Some(found) = metadata.as_ref().ok().and_then(|all| all.topics().first()) {
                if !found.partitions().is_empty() {
                    return Ok(found.partitions().len() as i32);
                }
                if missing_since.get_or_insert_with(Instant::now).elapsed() > TOPIC_TIMEOUT {
                    let code = found.error().map_or(RDKafkaErrorCode::UnknownTopic, Into::into);
                    return Err(refused(topic, value, &KafkaError::MetadataFetch(code)));
                }
            }
            self.poll(Duration::ZERO)?;
            self.control.stop.sleep(TICK);
            self.control.stop.check()?;
        }
    }

    /// librdkafka may report a fatal error before the delivery failure that caused it, so this
    /// waits for the outstanding reports.
    #[cold]
    fn failure(&self) -> Error {
        let (reports, start) = (self.inner.context(), Instant::now());
        while reports.deliveries().reported < self.sent && start.elapsed() < REPORTS_TIMEOUT {
            self.inner.poll(TICK / 10);
        }
        let deliveries = reports.deliveries();
        let refusal = deliveries.refused.as_ref().map(|batch| &batch.error);
        refusal.or(deliveries.failure.as_ref()).expect("the producer has failed").clone()
    }
}
