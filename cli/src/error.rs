//! Errors as the user reads them: what happened, and what to do.

use std::fmt::{self, Display};
use std::io::Write;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    /// Set when a server reported the error.
    pub sqlstate: Option<String>,
    /// Whether it may pass by itself, so that connecting again is worthwhile.
    pub is_transient: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, sqlstate: None, is_transient: false }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    /// Puts what was being done before the message.
    pub fn about(self, action: impl Display) -> Self {
        Self { message: format!("{action}: {}", self.message), ..self }
    }

    pub fn is(&self, sqlstate: &str) -> bool {
        self.sqlstate.as_deref() == Some(sqlstate)
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(out, "\nhint: {hint}"))
    }
}

/// Turns another library's error into one that says what was being done.
pub trait Context<T> {
    fn context<D: Display>(self, action: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for std::result::Result<T, E> {
    fn context<D: Display>(self, action: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{}: {cause}", action())))
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed one.
pub fn note(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("walfeed: {text}\n").as_bytes());
}
