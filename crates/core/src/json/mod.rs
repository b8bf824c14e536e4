//! Writing JSON as bytes.

mod buffer;
mod containers;
mod document;
mod escape;

pub use buffer::{Buffer, Snippet, put};
pub use containers::{close_object, list};
pub use document::{is_embeddable, minify};
pub use escape::{Escapes, plain_string, raw_string, string};
