//! librdkafka's callbacks: delivery reports, which come in any order, errors and log lines.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};
use walfeed_client::Control;
use walfeed_client::error::Error;
use walfeed_client::mutex::lock;

use crate::refusal::RefusedBatch;

/// While brokers are down, librdkafka says so many times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Reports {
    deliveries: Mutex<Deliveries>,
    control: Control,
}

#[derive(Default)]
pub struct Deliveries {
    /// Records are numbered from 0, and this many are acknowledged without a gap.
    pub acknowledged: usize,
    /// For each record after those, whether it is acknowledged.
    later: VecDeque<bool>,
    /// How many have had a delivery report, of success or failure.
    pub reported: usize,
    /// The earliest batch that was refused.
    pub refused: Option<RefusedBatch>,
    /// What has made the producer useless, if anything has.
    pub failure: Option<Error>,
    last_warning: Option<Instant>,
}

impl Reports {
    pub fn new(control: &Control) -> Self {
        Self { deliveries: Mutex::default(), control: control.clone() }
    }

    pub fn deliveries(&self) -> MutexGuard<'_, Deliveries> {
        lock(&self.deliveries)
    }
}

impl Deliveries {
    pub fn has_failed(&self) -> bool {
        self.refused.is_some() || self.failure.is_some()
    }

    fn refuse(&mut self, record: &BorrowedMessage, number: usize, cause: &KafkaError) {
        use RDKafkaErrorCode::{Fatal, PurgeInflight, PurgeQueue};
        let (code, value) = (cause.rdkafka_error_code(), record.payload().unwrap_or_default());
        let (topic, partition) = (record.topic(), record.partition());
        match &mut self.refused {
            // Under `enable.gapless.guarantee`, one refusal is fatal to the producer and purges its
            // queue. Such a record was not itself refused.
            _ if matches!(code, Some(Fatal | PurgeInflight | PurgeQueue)) => {
                self.failure.get_or_insert_with(|| Error::new(format!("Kafka: {cause}")));
            }
            Some(batch) if number > batch.number => {
                if (&*batch.topic, batch.partition, batch.cause) == (topic, partition, code) {
                    batch.add(value);
                }
            }
            refused => *refused = Some(RefusedBatch::new(topic, partition, number, value, cause)),
        }
    }

    fn acknowledge(&mut self, number: usize) {
        let index = number - self.acknowledged;
        if self.later.len() <= index {
            self.later.resize(index + 1, false);
        }
        self.later[index] = true;
        while self.later.pop_front_if(|is_acknowledged| *is_acknowledged).is_some() {
            self.acknowledged += 1;
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let mut deliveries = self.deliveries();
        deliveries.reported += 1;
        match result {
            Ok(_) => deliveries.acknowledge(number),
            Err((cause, record)) => deliveries.refuse(record, number, cause),
        }
    }
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, Fatal};
        let mut deliveries = self.deliveries();
        if matches!(error.rdkafka_error_code(), Some(Authentication | Fatal)) {
            deliveries.failure = Some(Error::new(format!("Kafka: {reason}")));
        } else if deliveries.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            deliveries.last_warning = Some(Instant::now());
            self.control.info(format_args!("Kafka: {reason}; trying again"));
        }
    }

    /// Only debug lines are passed on, which the property `debug` asks for. Failures come through
    /// `error` too.
    fn log(&self, level: RDKafkaLogLevel, _facility: &str, text: &str) {
        if matches!(level, RDKafkaLogLevel::Debug) {
            self.control.info(format_args!("Kafka: {text}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_holds_back_what_follows() {
        let mut deliveries = Deliveries::default();
        let counts = [1, 3, 0, 2].map(|number| {
            deliveries.acknowledge(number);
            deliveries.acknowledged
        });
        assert_eq!(counts, [0, 0, 2, 4]);
    }
}
