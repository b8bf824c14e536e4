//! Asks the brokers about topics, creates them, and reads the state topic. Each call waits for an
//! answer through the producer, which is the client that reports trouble with connections.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::{Client, ClientContext, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{Message, Offset, TopicPartitionList};
use walfeed_client::error::{Context, Error, Result};

use super::config::Config;
use super::producer::{Attempt, Producer};

/// A topic's number of partitions, or why it has none.
pub type Partitions = std::result::Result<i32, Code>;

/// Compaction leaves a partition's active segment alone, and every start reads all of it.
pub const STATE_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "4194304"), ("segment.ms", "3600000")];

pub struct Cluster {
    admin: AdminClient<DefaultClientContext>,
    consumer: rdkafka::ClientConfig,
}

impl Cluster {
    pub fn new(config: &Config) -> Result<Self> {
        // So it is told a partition's very end, and not where its first open transaction begins.
        let admin = config.for_reader("read_uncommitted").create();
        let mut consumer = config.for_reader("read_committed");
        // It joins no group and commits no offset, but librdkafka wants a name.
        consumer.set("group.id", config.get("group.id").unwrap_or("walfeed"));
        consumer.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        consumer.set("fetch.wait.max.ms", "10").set("queued.max.messages.kbytes", "4096");
        consumer.set("auto.offset.reset", "earliest");
        Ok(Self { admin: admin.map_err(|error| config.explain(error))?, consumer })
    }

    /// Waits for a missing topic for as long as `patience`. The brokers may create it on demand.
    pub fn partitions(
        &self,
        producer: &Producer,
        topic: &str,
        patience: Duration,
    ) -> Attempt<Partitions> {
        wait_for_topic(producer, topic, patience, |timeout| producer.metadata(topic, timeout))
    }

    /// As [`Self::partitions`], but never has it created.
    pub fn existing_partitions(
        &self,
        producer: &Producer,
        topic: &str,
        patience: Duration,
    ) -> Attempt<Partitions> {
        wait_for_topic(producer, topic, patience, |timeout| {
            self.admin.inner().fetch_metadata(Some(topic), timeout)
        })
    }

    /// Returns why the brokers refuse, if they do. It is no error that the topic exists.
    pub fn create(
        &self,
        producer: &Producer,
        topic: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Attempt<Option<Code>> {
        const BROKERS_DEFAULT: TopicReplication = TopicReplication::Fixed(-1);
        let new = NewTopic {
            config: settings.into(),
            ..NewTopic::new(topic, partitions, BROKERS_DEFAULT)
        };
        producer.ask(format!("the Kafka brokers to create topic \"{topic}\""), |timeout| {
            let options = AdminOptions::new()
                .request_timeout(Some(timeout * 2))
                .operation_timeout(Some(timeout));
            let code = match pollster::block_on(self.admin.create_topics([&new], &options)) {
                Ok(mut results) => results.pop()?.err().map(|(_, code)| code),
                Err(error) => Some(admin_code(&error)),
            };
            let code = code.filter(|&code| code != Code::TopicAlreadyExists);
            (!code.is_some_and(is_passing)).then_some(code)
        })
    }

    /// The setting `cleanup.policy`, from one request. The outer `None` is for no answer, and the inner
    /// for one without it.
    pub fn policy(&self, topic: &str, timeout: Duration) -> Option<Option<String>> {
        let options = AdminOptions::new().request_timeout(Some(timeout));
        let resource = ResourceSpecifier::Topic(topic);
        match pollster::block_on(self.admin.describe_configs([&resource], &options)) {
            Ok(mut results) => Some(
                results.pop()?.ok().and_then(|found| found.get("cleanup.policy")?.value.clone()),
            ),
            Err(error) => (!is_passing(admin_code(&error))).then_some(None),
        }
    }

    /// From one request, and false for no answer.
    pub fn is_empty(&self, topic: &str, partition: i32, timeout: Duration) -> bool {
        let watermarks = self.admin.inner().fetch_watermarks(topic, partition, timeout);
        watermarks.is_ok_and(|(low, high)| low == high)
    }

    /// Gives the key and the value of every committed record in the topic's first partition.
    pub fn read(
        &self,
        producer: &Producer,
        topic: &str,
        mut each: impl FnMut(&[u8], Option<&[u8]>),
    ) -> Attempt {
        let failed = || format!("could not read topic \"{topic}\"");
        let what = format!("the Kafka brokers to send topic \"{topic}\"");
        let consumer: BaseConsumer = self.consumer.create().context(failed)?;
        let (_, end) =
            producer.ask(what.clone(), |timeout| watermarks(self.admin.inner(), topic, timeout))?;
        // A consumer sees nothing past an open transaction, which may be another slot's.
        producer.ask(format!("a transaction in topic \"{topic}\" to end"), |timeout| {
            watermarks(consumer.client(), topic, timeout).filter(|(_, stable)| *stable >= end)
        })?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(topic, 0, Offset::Beginning).context(failed)?;
        consumer.assign(&partitions).context(failed)?;
        let is_allowed = producer.ask(what, |timeout| {
            loop {
                match consumer.poll(timeout)? {
                    Ok(record) => each(record.key().unwrap_or_default(), record.payload()),
                    Err(KafkaError::PartitionEOF(_)) => return Some(true),
                    Err(error)
                        if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) =>
                    {
                        return Some(false);
                    }
                    Err(_) => return None,
                }
            }
        })?;
        let refusal = || {
            Error::new(format!("{}: {}", failed(), Code::TopicAuthorizationFailed))
                .hint(STATE_RIGHTS)
        };
        if is_allowed { Ok(()) } else { Err(refusal().into()) }
    }
}

pub const STATE_RIGHTS: &str = "The state topic needs the rights Read, Write and DescribeConfigs, and \
    Create unless it exists. [[state_topic]] names another.";

/// Of the first partition. The request goes to the leader that the client knows, which may have gone.
fn watermarks(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Option<(i64, i64)> {
    client
        .fetch_metadata(Some(topic), timeout)
        .and_then(|_| client.fetch_watermarks(topic, 0, timeout))
        .ok()
}

fn wait_for_topic(
    producer: &Producer,
    topic: &str,
    patience: Duration,
    metadata: impl Fn(Duration) -> KafkaResult<Metadata>,
) -> Attempt<Partitions> {
    let mut missing_since = None;
    producer.ask(format!("the Kafka brokers to describe topic \"{topic}\""), |timeout| {
        let metadata = metadata(timeout).ok()?;
        let found = metadata.topics().first()?;
        match found.error().map(Code::from) {
            None if !found.partitions().is_empty() => Some(Ok(found.partitions().len() as i32)),
            Some(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => Some(Err(code)),
            code => {
                let is_over = missing_since.get_or_insert_with(Instant::now).elapsed() >= patience;
                (is_over && !code.is_some_and(is_passing))
                    .then_some(Err(Code::UnknownTopicOrPartition))
            }
        }
    })
}

fn admin_code(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        _ => Code::Unknown,
    }
}

fn is_passing(code: Code) -> bool {
    matches!(
        code,
        Code::OperationTimedOut
            | Code::TimedOutQueue
            | Code::RequestTimedOut
            | Code::BrokerTransportFailure
            | Code::NetworkException
            | Code::NotController
            | Code::LeaderNotAvailable
            | Code::ThrottlingQuotaExceeded
    )
}
