//! A sink that sends events to Kafka through librdkafka, and Debezium's format.
//!
//! ```text
//! sink -> native, debezium or outbox (events to records) -> routes (their topics) -> delivery
//!     '-> state (the position, the selection and loads, as records) -----------------^
//! ```
//!
//! `leftovers` watches the same events, to warn of rows that compaction will keep.
//!
//! The crate is internal to walfeed, and its interface may change in any release.

mod debezium;
mod delivery;
mod dispatch;
mod leftovers;
mod native;
mod outbox;
mod output;
mod routes;
mod settings;
mod sink;
mod state;
mod topic;

pub use debezium::{Debezium, Properties};
pub use delivery::check_setting_name;
pub use settings::KafkaSettings;
pub use sink::KafkaSink;
pub use topic::Template;
