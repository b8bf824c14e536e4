//! Gets records to the brokers in order and with no gap, through librdkafka.
//!
//! ```text
//! sender -> log (what may have to be sent again)
//!        -> topics (what each is known to take), cluster (asks the brokers about them)
//!        -> producer -> brokers -> reports
//!        -> refusal, dead_letters (for a record that they will never take)
//! ```

mod cluster;
mod config;
mod dead_letters;
mod log;
mod producer;
mod record;
mod refusal;
mod reports;
mod sender;
mod topics;

pub use config::check_setting_name;
pub use record::{Kind, Origin, Position, Record, TopicId, encode_headers};
pub use sender::{Sender, Urge};
