//! A sink that sends each event to Kafka at least once, through librdkafka.
//!
//! ```text
//! sink (events to records) -> sender (retries after a refusal) -> producer -> brokers
//!                                                                   ^- delivery reports
//! ```
//!
//! The crate is internal to walfeed, and its interface may change in any release.

mod config;
mod producer;
mod refusal;
mod reports;
mod sender;
mod settings;
mod sink;
mod topic;

pub use settings::KafkaSettings;
pub use sink::KafkaSink;
pub use topic::Template;
