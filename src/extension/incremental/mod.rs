//! What the command needs for incremental loads and for `--unchanged fetch`. All but
//! `request_reload` is internal.

mod chunk;
mod fetch;
mod listing;
mod publications;
mod request;

pub use chunk::Chunk;
pub use fetch::Fetch;
pub use listing::Listing;
pub(super) use publications::changed_publications;
pub use request::request_reload;
