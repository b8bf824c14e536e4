//! JSON as bytes. Nothing here needs a server.

mod buffer;
mod document;
mod escape;

pub use buffer::{Buffer, Snippet, put};
pub use document::{is_embeddable, minify};
pub use escape::{Escapes, plain_string, raw_string, string};
