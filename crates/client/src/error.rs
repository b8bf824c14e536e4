//! Errors as the user reads them: what happened, and what to do.
//!
//! The libraries know no flags. So a message, hint or notice names a setting by its field in double
//! brackets, as in `[[source_replaced]]`, and whoever shows the text puts in the user's way to give
//! that setting. The command does so in `crates/cli/src/spelling.rs`, where this example becomes
//! `--source-replaced`. A test in its `main.rs` fails for a name that has no flag.

use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

/// Its message and hint may name a setting as `[[snapshot]]`: see [the module](self).
#[derive(Clone, Debug)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    /// Set when a server reported the error.
    pub sqlstate: Option<String>,
    /// Whether the cause may go away by itself, so that connecting again is worthwhile.
    pub is_transient: bool,
    /// Whether the cause is that another reader has the slot or the destination.
    pub is_taken: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        let (hint, sqlstate, is_transient, is_taken) = Default::default();
        Self { message: message.into(), hint, sqlstate, is_transient, is_taken }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds to the hint, if there is one.
    pub fn further_hint(self, more: impl Display) -> Self {
        let before = self.hint.as_ref().map(|hint| format!("{hint} ")).unwrap_or_default();
        self.hint(format!("{before}{more}"))
    }

    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    pub fn taken(self) -> Self {
        Self { is_taken: true, ..self }
    }

    /// For a statement that gets this SQLSTATE only because of another reader.
    pub fn taken_if(self, sqlstate: &str) -> Self {
        if self.is(sqlstate) { self.taken() } else { self }
    }

    /// Puts what was being done before the message.
    pub fn about(self, action: impl Display) -> Self {
        Self { message: format!("{action}: {}", self.message), ..self }
    }

    /// Without the detail and the context.
    pub fn first_line(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// Whether a server refused the data, a name or a right, as opposed to failing at its work.
    pub fn is_refusal(&self) -> bool {
        self.sqlstate.as_ref().is_some_and(|code| code.starts_with("22") || code.starts_with("42"))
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

impl From<walfeed_core::Error> for Error {
    fn from(error: walfeed_core::Error) -> Self {
        let report = error.report();
        let detail = report.detail.as_ref().map(|text| format!("\ndetail: {text}"));
        let message = format!("{}{}", report.message, detail.unwrap_or_default());
        Self { hint: report.hint.clone(), ..Self::new(message) }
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

/// Escapes control characters. Other users choose the names of tables and sessions, and must not be
/// able to forge a line of the log or steer a terminal.
pub fn one_line(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// For another program's message that quotes what must not be logged. That may hold quotes itself, so
/// all from the first to the last goes.
pub fn without_quotation(message: &str) -> String {
    const QUOTES: [char; 5] = ['"', '«', '»', '“', '”'];
    match message.split_once(QUOTES) {
        Some((start, rest)) => {
            let end = rest.rsplit_once(QUOTES).map_or("", |(_, end)| end);
            format!("{start}(a value){end}")
        }
        None => message.into(),
    }
}

#[test]
fn a_quotation_goes_whole_in_any_language() {
    for (message, expected) in [
        (
            r#"invalid input syntax for type integer: "a "b" c""#,
            "invalid input syntax for type integer: (a value)",
        ),
        (
            "Wert »99999« ist außerhalb des gültigen Bereichs",
            "Wert (a value) ist außerhalb des gültigen Bereichs",
        ),
        ("numeric field overflow", "numeric field overflow"),
    ] {
        assert_eq!(without_quotation(message), expected);
    }
}
