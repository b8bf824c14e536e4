//! Where the records go.

use std::path::PathBuf;

use crate::topic::Template;

pub struct KafkaSettings {
    /// As librdkafka's `bootstrap.servers`.
    pub brokers: String,
    /// From [`Template::for_tables`].
    pub topic: Template,
    /// From [`Template::for_messages`].
    pub message_topic: Template,
    /// A file of librdkafka properties, one `NAME=VALUE` a line.
    pub config_file: Option<PathBuf>,
    /// More of those, which override the file's.
    pub librdkafka: Vec<String>,
}
