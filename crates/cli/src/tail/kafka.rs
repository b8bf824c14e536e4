//! The flags of `tail` for Kafka.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use walfeed_kafka::{KafkaSettings, Properties, Template};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "To Kafka")]
pub struct KafkaFlags {
    /// Send the events to these brokers: HOST:PORT,...
    #[arg(long, value_name = "BROKERS", value_parser = NonEmptyStringValueParser::new())]
    kafka: Option<String>,

    /// The topic for a table's events [default: {schema}.{table}], by default after any topic.prefix
    #[arg(long, value_name = "TEMPLATE", requires = "kafka", value_parser = Template::for_tables)]
    topic: Option<Template>,

    /// The topic for logical messages [default: {prefix}], or for the outbox, by default outbox.{topic}
    #[arg(long, value_name = "TEMPLATE", requires = "kafka", value_parser = Template::for_messages)]
    message_topic: Option<Template>,

    /// Create missing topics, with this many partitions
    #[arg(long, value_name = "N", requires = "kafka")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..=10_000))]
    create_topics: Option<i32>,

    /// Send what a compacted topic needs: tombstones, whole rows, and a key on every record
    #[arg(long, requires = "kafka")]
    compacted: bool,

    /// Use Kafka's transactions, so that a read_committed consumer sees each event once
    #[arg(long, requires = "kafka")]
    exactly_once: bool,

    /// Keep the position, the selection and the progress of loads in this topic [default: walfeed.state, where one is needed]
    #[arg(long, value_name = "TOPIC", requires = "kafka", value_parser = Template::check_name)]
    state_topic: Option<String>,

    /// Append the events that the brokers can never accept to this file, and go on
    #[arg(long, value_name = "PATH", requires = "kafka")]
    dead_letter: Option<PathBuf>,

    /// Send the messages with this prefix as the records that they describe
    #[arg(long, value_name = "PREFIX", requires = "kafka", value_parser = NonEmptyStringValueParser::new())]
    outbox: Option<String>,

    /// Send this table's new rows as the records that they describe
    #[arg(long, value_name = "TABLE", requires = "kafka")]
    outbox_table: Option<String>,

    /// A librdkafka setting; may be repeated
    #[arg(short = 'X', value_name = "NAME=VALUE", requires = "kafka")]
    librdkafka: Vec<String>,

    /// A file of librdkafka settings, one NAME=VALUE a line; -X overrides it
    #[arg(long, value_name = "PATH", requires = "kafka")]
    kafka_config: Option<PathBuf>,
}

impl KafkaFlags {
    pub fn into_settings(self, debezium: Option<Properties>) -> Option<KafkaSettings> {
        Some(KafkaSettings {
            brokers: self.kafka?,
            debezium,
            topic: self.topic,
            message_topic: self.message_topic,
            state_topic: self.state_topic,
            compacted: self.compacted,
            exactly_once: self.exactly_once,
            create_topics: self.create_topics,
            dead_letter: self.dead_letter,
            outbox: self.outbox,
            outbox_table: self.outbox_table,
            config_file: self.kafka_config,
            librdkafka: self.librdkafka,
        })
    }
}
