//! Finds the very record that the brokers refuse, and delivers all before it.

use rdkafka::error::RDKafkaErrorCode;

use super::Kafka;
use super::producer::Producer;
use super::refusal::{Batch, EventId};
use crate::error::{Error, Result};

impl Kafka {
    /// Sends the stamped value, by itself if it was in the batch that was refused.
    #[inline]
    pub(super) fn send(
        &mut self,
        topic: &str,
        send: impl FnOnce(&mut Producer, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if !self.is_suspect(topic) {
            return send(&mut self.producer, &self.value);
        }
        self.producer.drain()?;
        send(&mut self.producer, &self.value)?;
        self.producer.drain()
    }

    fn is_suspect(&mut self, topic: &str) -> bool {
        if self.suspects.as_ref().is_none_or(|batch| batch.topic != topic) {
            return false;
        }
        let id = EventId::of(&self.value);
        self.suspects.take_if(|batch| id > batch.last);
        self.suspects.as_ref().is_some_and(|batch| id >= batch.first)
    }

    /// A refused batch takes good records with it, and so does the end of the producer that follows.
    /// Unless the error already names the culprit and all before it is delivered, a new producer
    /// starts over from the last unit that is.
    pub(super) fn narrow_down(&mut self, mut error: Error) -> Error {
        let Some(batch) = self.producer.refused_batch() else { return error };
        let Batch { records, topic, .. } = &batch;
        if *records == 1 && batch.number as u64 == self.producer.acknowledged() {
            return error;
        }
        // A snapshot that starts over has other positions, so its records would not be known again.
        if self.is_in_snapshot {
            error.message += &format!("\ndetail: It is the first of a refused batch of {records}.");
            return error;
        }
        if *records > 1 && batch.cause == Some(RDKafkaErrorCode::MessageSizeTooLarge) {
            // It may be only the batch that is too large for the topic.
            self.settings.config.set("batch.size", (batch.bytes / 2).to_string());
        }
        self.backlog.delivered(self.producer.acknowledged());
        self.producer = match Producer::new(&self.settings) {
            Ok(producer) => producer,
            Err(error) => return error,
        };
        self.backlog.rewind();
        let message = format!(
            "Kafka refused a batch of {records} for topic \"{topic}\", so its records will go one \
             by one"
        );
        self.suspects = Some(batch);
        Error::new(message).transient()
    }
}
