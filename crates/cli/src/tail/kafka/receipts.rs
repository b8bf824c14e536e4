//! What librdkafka reports back: acknowledgements, in any order, and trouble.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::refusal::Batch;
use crate::error::{Error, note};
use crate::wait::lock;

/// While brokers are down, librdkafka says so many times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Receipts(Mutex<Tally>);

#[derive(Default)]
pub struct Tally {
    /// Records are numbered from 0, and this many are acknowledged without a gap.
    pub acknowledged: usize,
    /// Whether each of the records after those is.
    later: VecDeque<bool>,
    /// How many have been reported on, for better or worse.
    pub reported: usize,
    /// The earliest that was refused.
    pub refused: Option<Batch>,
    /// What has made the producer useless, if anything has.
    pub failure: Option<Error>,
    last_warning: Option<Instant>,
}

impl Receipts {
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.0)
    }
}

impl Tally {
    pub fn has_failed(&self) -> bool {
        self.refused.is_some() || self.failure.is_some()
    }

    fn refuse(&mut self, record: &BorrowedMessage, number: usize, cause: &KafkaError) {
        use RDKafkaErrorCode::{Fatal, PurgeInflight, PurgeQueue};
        let (code, value) = (cause.rdkafka_error_code(), record.payload().unwrap_or_default());
        let (topic, partition) = (record.topic(), record.partition());
        match &mut self.refused {
            // Under the gapless guarantee, one refusal ends the producer and all that it holds.
            _ if matches!(code, Some(Fatal | PurgeInflight | PurgeQueue)) => {
                self.failure.get_or_insert_with(|| Error::new(format!("Kafka: {cause}")));
            }
            Some(batch) if number > batch.number => {
                if (&*batch.topic, batch.partition, batch.cause) == (topic, partition, code) {
                    batch.add(value);
                }
            }
            refused => *refused = Some(Batch::new(topic, partition, number, value, cause)),
        }
    }

    fn acknowledge(&mut self, number: usize) {
        let place = number - self.acknowledged;
        if self.later.len() <= place {
            self.later.resize(place + 1, false);
        }
        self.later[place] = true;
        while self.later.pop_front_if(|is_acknowledged| *is_acknowledged).is_some() {
            self.acknowledged += 1;
        }
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let mut tally = self.tally();
        tally.reported += 1;
        match result {
            Ok(_) => tally.acknowledge(number),
            Err((cause, record)) => tally.refuse(record, number, cause),
        }
    }
}

impl ClientContext for Receipts {
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, Fatal};
        let mut tally = self.tally();
        if matches!(error.rdkafka_error_code(), Some(Authentication | Fatal)) {
            tally.failure = Some(Error::new(format!("Kafka: {reason}")));
        } else if tally.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            tally.last_warning = Some(Instant::now());
            note(format_args!("Kafka: {reason}; trying again"));
        }
    }

    /// These come only with `-X debug=...`. Failures come through `error` too.
    fn log(&self, level: RDKafkaLogLevel, _facility: &str, text: &str) {
        if matches!(level, RDKafkaLogLevel::Debug) {
            note(format_args!("Kafka: {text}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_holds_back_what_follows() {
        let mut tally = Tally::default();
        let counts = [1, 3, 0, 2].map(|number| {
            tally.acknowledge(number);
            tally.acknowledged
        });
        assert_eq!(counts, [0, 0, 2, 4]);
    }
}
