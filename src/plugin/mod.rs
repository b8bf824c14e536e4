//! The one pipeline from the server's callbacks to the reader, for every format.

mod early_drop;
mod feed_edits;
mod framing;
mod keep_alive;
mod origins;
mod output;
mod relations;
mod schema_events;
mod session;
mod table_errors;

pub use session::Session;
