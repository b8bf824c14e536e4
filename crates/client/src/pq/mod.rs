//! A small synchronous wrapper over libpq, so that TLS, SCRAM, `.pgpass` and service files work as
//! in psql.

mod address;
mod backend;
#[allow(unsafe_code)]
mod connection;
#[allow(unsafe_code)]
mod copy;
mod database;
mod failure;
#[allow(unsafe_code)]
mod open;
#[allow(unsafe_code)]
mod pipeline;
mod quote;
#[allow(unsafe_code)]
mod rows;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod strings;
mod watchdog;

pub(crate) use address::Address;
pub use connection::Connection;
pub(crate) use copy::{CopyData, Received};
pub use database::Database;
pub(crate) use failure::is_unreachable;
pub use failure::{
    CONNECTION_FAILURE, DUPLICATE_OBJECT, INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE,
    OBJECT_IN_USE, SERIALIZATION_FAILURE, unless_refused,
};
pub use quote::{identifier, literal, literal_pairs};
pub use rows::{Row, Rows};
pub(crate) use socket::wait_for_input;
pub(crate) use watchdog::{Awaiting, Backend, BackendState};
