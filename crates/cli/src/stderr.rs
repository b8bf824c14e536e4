//! Writing to standard error.

use std::fmt::Display;
use std::io::Write;

/// Unlike `eprintln!`, this does not panic if standard error is closed.
pub fn write_line(text: impl Display) {
    _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}
