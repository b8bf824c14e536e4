//! The records of Debezium's PostgreSQL connector, as Kafka Connect's JSON converter writes them.
//!
//! ```text
//! encoder -> table (from a relation event: types, default) -> value
//!         '-> envelope
//! ```
//!
//! Where Debezium loses or bends a value, so does this. tests/peers compares the two.

mod default;
mod encoder;
mod envelope;
mod java;
mod properties;
mod schema;
mod table;
mod types;
mod value;

pub use encoder::Debezium;
pub use properties::Properties;
