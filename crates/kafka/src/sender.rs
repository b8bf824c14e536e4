//! Sends records, and tracks which units are delivered.
//!
//! A broker refuses a whole batch because of one record, and under `enable.gapless.guarantee` that
//! is fatal to the producer. To deliver all that comes before that record, and to name it, the
//! reader is made to start over, and the records of that batch are then sent one at a time.

use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;
use walfeed_client::backlog::Backlog;
use walfeed_client::error::{Error, Result};
use walfeed_client::{Control, Lsn};

use crate::config::Config;
use crate::producer::{Address, BROKERS, Producer};
use crate::refusal::{EventId, RefusedBatch};

pub struct Sender {
    producer: Producer,
    config: Config,
    backlog: Backlog,
    /// The batch whose records are sent one at a time.
    refused: Option<RefusedBatch>,
    /// A refused batch is not retried during a load: the next load would have another position, so
    /// the batch's records could not be recognised.
    pub is_in_load: bool,
    control: Control,
}

impl Sender {
    pub fn new(config: Config, control: &Control) -> Result<Self> {
        Ok(Self {
            producer: Producer::new(&config, control)?,
            config,
            backlog: Backlog::new(BROKERS, control),
            refused: None,
            is_in_load: false,
            control: control.clone(),
        })
    }

    #[inline]
    pub fn send(&mut self, address: Address, value: &[u8]) -> Result<()> {
        if !self.was_in_refused_batch(address.topic, value) {
            return self.producer.send(address, value);
        }
        self.producer.drain()?;
        self.producer.send(address, value)?;
        self.producer.drain()
    }

    pub fn send_to_every_partition(&mut self, topic: &str, key: &[u8], value: &[u8]) -> Result<()> {
        (0..self.producer.count_partitions(topic, value)?).try_for_each(|partition| {
            self.send(Address { topic, partition: Some(partition), key: Some(key) }, value)
        })
    }

    pub fn end_unit(&mut self, end: Lsn) {
        self.backlog.push(self.producer.sent(), end);
    }

    /// The end of the last unit that was sent.
    pub fn sent(&self) -> Lsn {
        self.backlog.end()
    }

    /// The end of the last unit that the brokers have acknowledged, with all before it.
    pub fn delivered(&mut self) -> Lsn {
        self.backlog.delivered(self.producer.acknowledged())
    }

    pub fn poll(&mut self) -> Result<()> {
        self.producer.poll(Duration::ZERO)
    }

    /// Waits until every record is acknowledged, unless the producer has already failed.
    pub fn drain(&mut self) -> Result<()> {
        if self.producer.has_failed() { Ok(()) } else { self.producer.drain() }
    }

    /// Every error of the other methods must pass through here. If a refused batch caused it, this
    /// starts a new producer and returns a transient error, so that the reader starts over from the
    /// last unit that is delivered.
    pub fn recover(&mut self, mut error: Error) -> Error {
        let Some(batch) = self.producer.refused_batch() else { return error };
        let RefusedBatch { records, topic, .. } = &batch;
        // The error names the very record, and all before it is delivered.
        if *records == 1 && batch.number as u64 == self.producer.acknowledged() {
            return error;
        }
        if self.is_in_load {
            error.message += &format!("\ndetail: It is the first of a refused batch of {records}.");
            return error;
        }
        if *records > 1 && batch.cause == Some(RDKafkaErrorCode::MessageSizeTooLarge) {
            // It may be only the batch that is too large for the topic.
            self.config.client.set("batch.size", (batch.bytes / 2).to_string());
        }
        self.delivered();
        self.producer = match Producer::new(&self.config, &self.control) {
            Ok(producer) => producer,
            Err(error) => return error,
        };
        self.backlog.rewind();
        let message = format!(
            "Kafka refused a batch of {records} for topic \"{topic}\", so its records will go one \
             by one"
        );
        self.refused = Some(batch);
        Error::new(message).transient()
    }

    fn was_in_refused_batch(&mut self, topic: &str, value: &[u8]) -> bool {
        if self.refused.as_ref().is_none_or(|batch| batch.topic != topic) {
            return false;
        }
        let id = EventId::of(value);
        self.refused.take_if(|batch| id > batch.last);
        self.refused.as_ref().is_some_and(|batch| id >= batch.first)
    }
}
