//! Reads a walfeed replication slot into a [`sink::Sink`], through libpq.
//!
//! ```text
//! connection -> whole transactions -> merged with loads -> sink -> confirm
//! ```
//!
//! The caller makes a [`Client`] from [`settings::Settings`] and a [`Control`], and gives it to
//! [`reader::run`] with a sink. The `Control` is the only way to stop the work and the only way
//! out for messages: this crate prints nothing, handles no signal and never ends the process.
//!
//! The stream is divided into *units*, the pieces that can be confirmed to the server: a
//! transaction, an event outside any transaction, or a *load* of existing rows from a snapshot.
//!
//! The crate is internal to walfeed, and its interface may change in any release.

pub mod backlog;
mod client;
pub mod control;
pub mod crash_loop;
pub mod error;
pub mod event;
pub mod file;
pub mod health;
pub mod load;
pub mod mutex;
mod op;
pub mod options;
pub mod pq;
pub mod reader;
pub mod selection;
pub mod settings;
pub mod setup;
pub mod sink;
mod slot;
pub mod source;
pub mod state;
pub mod status;
pub mod stop;

pub use client::Client;
pub use control::Control;
pub use walfeed_core::Lsn;
