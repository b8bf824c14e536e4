//! What the sender asks the brokers about topics.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use walfeed_client::error::{Error, Result, one_line};

use super::Sender;
use crate::delivery::cluster::{Partitions, STATE_RIGHTS, STATE_SETTINGS};
use crate::delivery::producer::Attempt;
use crate::delivery::record::{Kind, Record, TopicId};

/// librdkafka's default for `topic.metadata.propagation.max.ms`: the time for a topic to appear.
const PROPAGATION_MS: u64 = 30_000;
/// Some brokers never answer a request for a topic's settings.
const MAX_UNANSWERED: u32 = 3;
/// What is asked only for a warning is not worth a long wait.
const WARNING_TIMEOUT: Duration = Duration::from_secs(1);
const MISSING: Code = Code::UnknownTopicOrPartition;

impl Sender {
    /// It asks nothing yet. `wants_compaction` is for when the topic is created.
    pub fn topic(&mut self, name: &str, wants_compaction: bool) -> TopicId {
        self.topics.add(name, wants_compaction)
    }

    pub fn name(&self, topic: TopicId) -> &str {
        &self.topics[topic].name
    }

    /// Of the record's topic, as it is now. `None` if the record is going to be refused.
    pub fn count_partitions(&mut self, record: &Record) -> Result<Option<i32>> {
        self.persist(|this| this.look_up(record)).map(|partitions| partitions.ok())
    }

    /// `None` if the brokers do not tell, or the topic does not exist yet.
    pub fn is_compacted(&mut self, topic: TopicId) -> Result<Option<bool>> {
        if self.existing_partitions(topic)?.is_ok() && self.unanswered < MAX_UNANSWERED {
            let policy = self.cluster.policy(&self.topics[topic].name, WARNING_TIMEOUT);
            self.unanswered = if policy.is_some() { 0 } else { self.unanswered + 1 };
            self.topics[topic].is_compacted =
                policy.flatten().map(|policy| policy.contains("compact"));
        }
        Ok(self.topics[topic].is_compacted)
    }

    /// True if the brokers do not tell.
    pub fn has_records(&mut self, topic: TopicId) -> Result<bool> {
        let (found, name) = (self.existing_partitions(topic)?, self.name(topic));
        Ok(found.is_ok_and(|count| {
            (0..count).any(|partition| !self.cluster.is_empty(name, partition, WARNING_TIMEOUT))
        }))
    }

    /// Fails if this client may not use the topic.
    pub fn exists(&mut self, name: &str) -> Result<bool> {
        let topic = self.topic(name, false);
        match self.existing_partitions(topic)? {
            Ok(_) => Ok(true),
            Err(MISSING) => Ok(false),
            Err(code) => Err(Error::new(format!("could not use topic \"{name}\": {code}"))
                .hint("A topic needs a valid name, and the right Write.")),
        }
    }

    fn existing_partitions(&mut self, topic: TopicId) -> Result<Partitions> {
        self.persist(|this| {
            this.cluster.existing_partitions(&this.producer, this.name(topic), Duration::ZERO)
        })
    }

    /// Gives each record of the state topic. If it `is_required`, it is created if need be; if not,
    /// one that this client may not see counts as empty.
    pub fn read_state(
        &mut self,
        topic: &str,
        is_required: bool,
        mut each: impl FnMut(&[u8], Option<&[u8]>),
    ) -> Result<()> {
        let patience = self.propagation_time();
        self.persist(|Self { cluster, producer, .. }| {
            let mut found = cluster.existing_partitions(producer, topic, Duration::ZERO)?;
            if is_required && found == Err(MISSING) {
                let refusal = cluster.create(producer, topic, 1, &STATE_SETTINGS)?;
                found = refusal.map_or_else(
                    || cluster.existing_partitions(producer, topic, patience),
                    |code| Ok(Err(code)),
                )?;
            }
            match found {
                Ok(_) => cluster.read(producer, topic, &mut each),
                Err(_) if !is_required => Ok(()),
                Err(code) => {
                    Err(Error::new(format!("could not use the state topic \"{topic}\": {code}"))
                        .hint(STATE_RIGHTS)
                        .into())
                }
            }
        })
    }

    /// With any other policy, Kafka would in time delete the state of a slot or a table that is idle.
    pub fn check_state_policy(&mut self, topic: &str) -> Result<()> {
        const NEW_TOPIC_TIME: Duration = Duration::from_secs(3);
        let start = Instant::now();
        loop {
            let what = format!("the Kafka brokers to describe topic \"{topic}\"");
            match self.persist(|this| {
                this.producer.ask(what.clone(), |timeout| this.cluster.policy(topic, timeout))
            })? {
                Some(policy) if policy == "compact" => return Ok(()),
                Some(policy) => {
                    return Err(Error::new(one_line(&format!("the state topic \"{topic}\" has cleanup.policy={policy}"))).hint(
                        "Kafka would delete the state in time. Set the policy to compact alone, or name another topic with [[state_topic]].",
                    ));
                }
                None if start.elapsed() < NEW_TOPIC_TIME => {
                    self.control.stop.sleep(NEW_TOPIC_TIME / 30)
                }
                None => {
                    return Err(Error::new(format!(
                        "the brokers do not tell the policy of the state topic \"{topic}\""
                    ))
                    .hint(STATE_RIGHTS));
                }
            }
            self.control.stop.check()?;
        }
    }

    /// Asks how many partitions the record's topic has, and creates it if that is wanted.
    pub(super) fn look_up(&mut self, record: &Record) -> Attempt<Partitions> {
        let (is_message, topic) = (record.origin.kind == Kind::Message, &self.topics[record.topic]);
        // Any role could otherwise hold up the stream, with one new prefix after another.
        let is_hopeless = topic.is_missing || (is_message && self.lacks_message_topics);
        let patience = if is_hopeless { Duration::ZERO } else { self.propagation_time() };
        let (cluster, producer) = (&self.cluster, &self.producer);
        let found = match self.create_topics {
            Some(count) => match cluster.partitions(producer, &topic.name, Duration::ZERO)? {
                Err(MISSING) => {
                    if topic.has_existed && record.origin.kind == Kind::Table {
                        self.control.warn(format_args!(
                            "topic \"{}\" has been deleted, and is created again without its records. To \
                             send its table's rows again, run once with [[reload]].",
                            topic.name
                        ));
                    }
                    let settings = if topic.wants_compaction { &STATE_SETTINGS[..1] } else { &[] };
                    let refusal = cluster.create(producer, &topic.name, count, settings)?;
                    refusal.map_or_else(
                        || cluster.partitions(producer, &topic.name, self.propagation_time()),
                        |code| Ok(Err(code)),
                    )?
                }
                found => found,
            },
            None => cluster.partitions(producer, &topic.name, patience)?,
        };
        let topic = &mut self.topics[record.topic];
        match found {
            Ok(count) => topic.set_partitions(count),
            Err(code) => {
                (topic.partitions, topic.is_missing) = (None, code == MISSING);
                self.lacks_message_topics |= is_message && topic.is_missing;
            }
        }
        Ok(found)
    }

    fn propagation_time(&self) -> Duration {
        Duration::from_millis(
            self.config.number("topic.metadata.propagation.max.ms").unwrap_or(PROPAGATION_MS),
        )
    }
}
