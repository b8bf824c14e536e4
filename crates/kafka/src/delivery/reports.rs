//! librdkafka's callbacks: delivery reports, which come in any order, errors and log lines.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};
use walfeed_client::Control;
use walfeed_client::error::{Error, one_line};
use walfeed_client::mutex::lock;

/// While brokers are down, librdkafka says so many times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// librdkafka gives a connection that breaks during a handshake the same code as one that is
/// rejected. Only the text tells them apart.
const REJECTIONS: [&str; 5] = [
    "Authentication failed",
    "Unsupported SASL mechanism",
    "certificate verify failed",
    "alert bad certificate",
    "alert certificate",
];

/// Its clones share their deliveries, which so outlast a producer.
#[derive(Clone)]
pub struct Reports {
    deliveries: Arc<Mutex<Deliveries>>,
    control: Control,
}

#[derive(Default)]
pub struct Deliveries {
    /// This many records are acknowledged without a gap.
    pub acknowledged: u64,
    /// For each record after those, whether it is acknowledged.
    later: VecDeque<bool>,
    /// The records that have failed, apart from those that were only purged with them.
    pub failures: Vec<Failure>,
    /// Why the producer cannot go on as it is.
    pub trouble: Option<(Code, String)>,
    /// The brokers do not accept this client, and never have.
    pub rejection: Option<Error>,
    pub has_connected: bool,
    last_warning: Option<Instant>,
}

pub struct Failure {
    pub number: u64,
    pub code: Code,
    pub topic: String,
    pub partition: i32,
    pub bytes: usize,
}

impl Reports {
    pub fn new(control: &Control) -> Self {
        Self { deliveries: Arc::default(), control: control.clone() }
    }

    #[inline]
    pub fn deliveries(&self) -> MutexGuard<'_, Deliveries> {
        lock(&self.deliveries)
    }
}

impl Deliveries {
    #[inline]
    pub fn is_acknowledged(&self, number: u64) -> bool {
        number
            .checked_sub(self.acknowledged)
            .is_none_or(|index| self.later.get(index as usize) == Some(&true))
    }

    #[inline]
    pub fn acknowledge(&mut self, number: u64) {
        let Some(index) = number.checked_sub(self.acknowledged) else { return };
        if self.later.len() <= index as usize {
            self.later.resize(index as usize + 1, false);
        }
        self.later[index as usize] = true;
        while self.later.pop_front_if(|is_acknowledged| *is_acknowledged).is_some() {
            self.acknowledged += 1;
        }
    }

    /// No record from this one on counts as acknowledged any more.
    pub fn rewind(&mut self, number: u64) {
        self.later.truncate(number.saturating_sub(self.acknowledged) as usize);
        self.acknowledged = self.acknowledged.min(number);
    }
}

impl ProducerContext for Reports {
    /// The record's number.
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let (mut deliveries, number) = (self.deliveries(), number as u64);
        let Err((cause, record)) = result else { return deliveries.acknowledge(number) };
        let code = cause.rdkafka_error_code().unwrap_or(Code::Unknown);
        deliveries.trouble.get_or_insert_with(|| (code, code.to_string()));
        // One refusal is fatal to the producer, and purges its queue.
        if !matches!(code, Code::Fatal | Code::PurgeInflight | Code::PurgeQueue) {
            let (topic, partition) = (record.topic().into(), record.partition());
            deliveries.failures.push(Failure {
                number,
                code,
                topic,
                partition,
                bytes: record.key_len() + record.payload_len(),
            });
        }
    }
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        let (mut deliveries, reason) = (self.deliveries(), one_line(reason));
        if error.rdkafka_error_code() == Some(Code::Fatal) {
            deliveries.trouble = Some((Code::Fatal, reason));
        } else if !deliveries.has_connected && REJECTIONS.iter().any(|text| reason.contains(text)) {
            // Later on it may be one broker that has yet to load its credentials.
            deliveries.rejection = Some(Error::new(format!("Kafka: {reason}")).hint(
                "Check security.protocol, and the settings that start with sasl. and ssl., in \
                 [[librdkafka]] or [[kafka_config]].",
            ));
        } else if deliveries.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            deliveries.last_warning = Some(Instant::now());
            self.control.report_outage(format_args!("Kafka: {reason}; trying again"));
        }
    }

    /// Only debug lines are passed on, which the property `debug` asks for. Failures come through
    /// `error` too.
    fn log(&self, level: RDKafkaLogLevel, _facility: &str, text: &str) {
        if matches!(level, RDKafkaLogLevel::Debug) {
            self.control.info(format_args!("Kafka: {}", one_line(text)));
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
