//! Records that Kafka refuses: which events they hold, and what the user can do.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use walfeed_client::Lsn;
use walfeed_client::error::{Error, one_line};
use walfeed_client::event::{Event, Op};

/// The fields that identify a record. A delivery report has only the record's bytes, so they are
/// read back from there.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity<'a> {
    op: String,
    schema: String,
    table: String,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    commit_lsn: Lsn,
    /// A non-transactional message has this in place of `commit_lsn`.
    end_lsn: Lsn,
    seq: u64,
}

/// A record's `commit_lsn` and `seq`, which are the same when it is sent again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId(Lsn, u64);

impl EventId {
    pub fn of(value: &[u8]) -> Self {
        let identity: Identity = serde_json::from_slice(value).unwrap_or_default();
        Self(identity.commit_lsn.max(identity.end_lsn), identity.seq)
    }
}

/// The records that failed together. A broker refuses a whole batch because of one record in it.
#[derive(Clone)]
pub struct RefusedBatch {
    pub topic: String,
    pub partition: i32,
    pub cause: Option<RDKafkaErrorCode>,
    /// The producer's number for its first record.
    pub number: usize,
    pub records: usize,
    pub bytes: usize,
    pub first: EventId,
    pub last: EventId,
    /// Its message names the first record.
    pub error: Error,
}

impl RefusedBatch {
    pub fn new(
        topic: &str,
        partition: i32,
        number: usize,
        value: &[u8],
        cause: &KafkaError,
    ) -> Self {
        let (id, error) = (EventId::of(value), refused(topic, value, cause));
        let (topic, cause, bytes) = (topic.into(), cause.rdkafka_error_code(), value.len());
        Self { topic, partition, cause, number, records: 1, bytes, first: id, last: id, error }
    }

    pub fn add(&mut self, value: &[u8]) {
        let id = EventId::of(value);
        (self.records, self.bytes) = (self.records + 1, self.bytes + value.len());
        // A `relation` has no `seq`, and so seems to come first in its transaction.
        (self.first, self.last) = (self.first.min(id), self.last.max(id));
    }
}

pub fn refused(topic: &str, value: &[u8], cause: &KafkaError) -> Error {
    use RDKafkaErrorCode::{MessageSizeTooLarge, QueueFull};
    let Identity { op, schema, table, key, commit_lsn, end_lsn, seq } =
        serde_json::from_slice(value).unwrap_or_default();
    let mut event = format!("the {op} event");
    if !table.is_empty() {
        event += &format!(" of table \"{}\"", one_line(&format!("{schema}.{table}")));
    }
    event.extend(key.map(|key| format!(" with key {key}")));
    let position = match commit_lsn {
        Lsn(0) => format!("end_lsn {end_lsn}"),
        _ => format!("commit_lsn {commit_lsn}, seq {seq}"),
    };
    let is_message = Event::new(value).is_ok_and(|event| event.op() == Op::Message);
    let option = if is_message { "messages" } else { "exclude-tables" };
    let (code, bytes) = (cause.rdkafka_error_code(), value.len());
    let cause = code.map_or_else(|| cause.to_string(), |code| code.to_string());
    let message =
        format!("could not send {event} ({position}, {bytes} bytes) to topic \"{topic}\"");
    Error::new(format!("{message}: {cause}")).hint(match code {
        Some(MessageSizeTooLarge) => "Raise [[librdkafka]] message.max.bytes and the topic's \
            max.message.bytes, or leave large values out with [[options]] max-value-bytes."
            .into(),
        Some(QueueFull) => {
            "Raise [[librdkafka]] queue.buffering.max.kbytes, or use [[options]] max-value-bytes."
                .into()
        }
        _ => format!(
            "Nothing is lost: put that right in Kafka, and run again. Or skip such events for \
             good with [[options]] {option}."
        ),
    })
}
