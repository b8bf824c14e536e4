//! What librdkafka reports back: acknowledgements, in any order, and trouble.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use crate::error::{Error, Result, note};

/// While brokers are down, librdkafka says so many times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Receipts(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    /// Records are numbered from 0, and this many are acknowledged without a gap.
    acknowledged: usize,
    /// Whether each of the records after those is.
    later: VecDeque<bool>,
    failure: Option<Error>,
    last_warning: Option<Instant>,
}

impl Receipts {
    /// How many records are acknowledged with all before them. An error once any has failed.
    pub fn acknowledged(&self) -> Result<u64> {
        let tally = self.tally();
        tally.failure.clone().map_or(Ok(tally.acknowledged as u64), Err)
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tally {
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
        match result {
            Ok(_) => tally.acknowledge(number),
            Err((cause, record)) => {
                tally.failure.get_or_insert_with(|| refused(record.topic(), cause));
            }
        }
    }
}

impl ClientContext for Receipts {
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, Fatal};
        let mut tally = self.tally();
        if matches!(error.rdkafka_error_code(), Some(Authentication | Fatal)) {
            tally.failure.get_or_insert_with(|| Error::new(format!("Kafka: {reason}")));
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

pub fn refused(topic: &str, cause: &KafkaError) -> Error {
    use RDKafkaErrorCode::{MessageSizeTooLarge, QueueFull};
    let code = cause.rdkafka_error_code();
    let cause = code.map_or_else(|| cause.to_string(), |code| code.to_string());
    Error::new(format!("could not send to topic \"{topic}\": {cause}")).hint(match code {
        Some(MessageSizeTooLarge) => {
            "Raise -X message.max.bytes and the topic's limit, or use -o max-value-bytes."
        }
        Some(QueueFull) => "Raise -X queue.buffering.max.kbytes, or use -o max-value-bytes.",
        _ => "Nothing is lost: put that right, and run the same command again.",
    })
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
