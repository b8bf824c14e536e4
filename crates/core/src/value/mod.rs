//! Encoders that write a value's text straight from its stored bytes, without its output function.
//! They index with bounds checks, so bytes of the wrong kind can only panic.

pub mod binary;
pub mod jsonb;
pub mod number;
pub mod pglz;
pub mod time;
