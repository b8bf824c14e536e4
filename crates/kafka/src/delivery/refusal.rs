//! Records that Kafka refuses: what its codes mean, which event is concerned, and what the user can do.

use rdkafka::error::RDKafkaErrorCode as Code;
use serde::Deserialize;
use walfeed_client::error::{Error, one_line};
use walfeed_client::event::Members;

use super::cluster::STATE_RIGHTS;
use super::record::{Kind, Origin, Record};

/// Any role chooses a message's prefix, which may be a megabyte long.
const MAX_SHOWN: usize = 200;

#[derive(PartialEq)]
pub enum Verdict {
    /// The brokers will not take a record, or the batch that it is in.
    Record,
    /// They have said that a topic does not exist, which may pass.
    Missing,
    /// They will take nothing from this client.
    Client,
    Passing,
}

pub fn verdict(code: Code) -> Verdict {
    match code {
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidMessage
        | Code::InvalidRecord
        | Code::InvalidTimestamp
        | Code::PolicyViolation
        | Code::InvalidTopic
        | Code::TopicAuthorizationFailed => Verdict::Record,
        Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicOrPartition => {
            Verdict::Missing
        }
        Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::InvalidTransactionTimeout
        | Code::UnsupportedCompressionType
        | Code::UnsupportedForMessageFormat
        | Code::UnsupportedFeature
        | Code::UnsupportedVersion => Verdict::Client,
        _ => Verdict::Passing,
    }
}

pub fn is_about_size(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// For a code whose verdict is [`Verdict::Client`].
pub fn client_refused(code: Code) -> Error {
    Error::new(format!("Kafka refuses this producer: {code}")).hint(match code {
        Code::TransactionalIdAuthorizationFailed => {
            "Allow it to write with the transactional ids that start with walfeed., or choose one \
             with [[librdkafka]] transactional.id."
        }
        Code::ClusterAuthorizationFailed => "Allow it to write to a topic, or IdempotentWrite on the cluster.",
        Code::InvalidTransactionTimeout => {
            "Lower [[librdkafka]] transaction.timeout.ms to the brokers' transaction.max.timeout.ms."
        }
        _ => "Nothing is lost: change the setting that the brokers do not support, and run again.",
    })
}

/// Names the event: its table or prefix, key, position and size.
pub fn describe(origin: Origin, key: Option<&[u8]>, bytes: usize) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Subject {
        op: String,
        schema: String,
        table: Option<String>,
        prefix: Option<String>,
    }
    let shown = |text: &str| one_line(&text[..text.floor_char_boundary(MAX_SHOWN)]);
    let Subject { op, schema, table, prefix } =
        serde_json::from_slice(origin.event).unwrap_or_default();
    let mut text = format!("the {op} event");
    text.extend(
        table.map(|table| format!(" of table \"{}\"", shown(&format!("{schema}.{table}")))),
    );
    text.extend(prefix.map(|prefix| format!(" with prefix \"{}\"", shown(&prefix))));
    // In Debezium's format a key may come with its schema.
    let key = key.map(|key| {
        key.strip_prefix(b"{\"schema\":{").and(Members::of(key).get(b"\"payload\"")).unwrap_or(key)
    });
    text.extend(key.map(|key| format!(" with key {}", shown(&String::from_utf8_lossy(key)))));
    let (lsn, seq) = (origin.position.commit_lsn, origin.position.seq);
    let position = match origin.kind {
        _ if seq > 0 => format!("commit_lsn {lsn}, seq {seq}"),
        Kind::Message => format!("end_lsn {lsn}"),
        _ => format!("at {lsn}"),
    };
    format!("{text} ({position}, {bytes} bytes)")
}

/// The error for a record that stops the stream.
pub fn refused(topic: &str, record: &Record, code: Code) -> Error {
    if record.origin.kind == Kind::State {
        let hint = if is_about_size(code) { SIZE_HINT } else { STATE_RIGHTS };
        return Error::new(format!("could not write the state to topic \"{topic}\": {code}"))
            .hint(hint);
    }
    let event = describe(record.origin, record.key, record.size());
    let error = Error::new(format!("could not send {event} to topic \"{topic}\": {code}"));
    let cure = match code {
        _ if verdict(code) == Verdict::Missing => {
            return error.hint("Nothing is lost: create the topic, or add [[create_topics]] N, and run again.");
        }
        _ if is_about_size(code) => {
            format!("{SIZE_HINT} Or leave large values out with [[options]] max-value-bytes.")
        }
        Code::QueueFull => {
            "Raise [[librdkafka]] queue.buffering.max.kbytes, or use [[options]] max-value-bytes.".into()
        }
        Code::InvalidRecord | Code::InvalidMessage if record.key.is_none() => {
            "A compacted topic takes no record without a key. Add [[compacted]], which makes one up.".into()
        }
        Code::InvalidTopic => {
            "Kafka creates no topic whose name differs from another's only in '.' and '_'. Delete that \
             other, or change [[topic]].".into()
        }
        Code::TopicAuthorizationFailed => "Allow this client to write to the topic, or to create it.".into(),
        _ => "Put that right in Kafka, or leave the table out with [[options]] exclude-tables.".into(),
    };
    error.hint(format!(
        "{cure} Nothing is lost. To set such events aside and go on, add [[dead_letter]] PATH."
    ))
}

const SIZE_HINT: &str = "Raise [[librdkafka]] message.max.bytes and the topic's max.message.bytes.";
