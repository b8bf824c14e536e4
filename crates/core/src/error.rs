//! What goes wrong, in the shape the server reports it: SQLSTATE, message, detail, hint and context.

use std::fmt;

use crate::NamedTable;

pub type Result<T> = std::result::Result<T, Error>;

/// A SQLSTATE, packed six bits to a character as by `MAKE_SQLSTATE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(pub i32);

impl SqlState {
    pub const WARNING: Self = Self::of(b"01000");
    pub const FEATURE_NOT_SUPPORTED: Self = Self::of(b"0A000");
    pub const NUMERIC_OUT_OF_RANGE: Self = Self::of(b"22003");
    pub const DIVISION_BY_ZERO: Self = Self::of(b"22012");
    pub const CHARACTER_NOT_IN_REPERTOIRE: Self = Self::of(b"22021");
    pub const INVALID_PARAMETER_VALUE: Self = Self::of(b"22023");
    pub const SERIALIZATION_FAILURE: Self = Self::of(b"40001");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self::of(b"42501");
    pub const SYNTAX_ERROR: Self = Self::of(b"42601");
    pub const INVALID_NAME: Self = Self::of(b"42602");
    pub const UNDEFINED_COLUMN: Self = Self::of(b"42703");
    pub const UNDEFINED_OBJECT: Self = Self::of(b"42704");
    pub const WRONG_OBJECT_TYPE: Self = Self::of(b"42809");
    pub const UNDEFINED_TABLE: Self = Self::of(b"42P01");
    pub const INVALID_COLUMN_REFERENCE: Self = Self::of(b"42P10");
    pub const OUT_OF_MEMORY: Self = Self::of(b"53200");
    pub const PROGRAM_LIMIT_EXCEEDED: Self = Self::of(b"54000");
    pub const STATEMENT_TOO_COMPLEX: Self = Self::of(b"54001");
    pub const NOT_IN_PREREQUISITE_STATE: Self = Self::of(b"55000");
    pub const LOCK_NOT_AVAILABLE: Self = Self::of(b"55P03");
    pub const IO_ERROR: Self = Self::of(b"58030");
    pub const INTERNAL_ERROR: Self = Self::of(b"XX000");

    const fn of(code: &[u8; 5]) -> Self {
        let (mut packed, mut index) = (0, 0);
        while index < code.len() {
            packed |= ((code[index] - b'0') as i32) << (6 * index);
            index += 1;
        }
        Self(packed)
    }

    pub fn code(self) -> String {
        (0..5).map(|index| char::from(b'0' + (self.0 >> (6 * index) & 0x3F) as u8)).collect()
    }

    /// Whether this is a concurrent abort, a cancel or a lack of resources, and so no fault of the
    /// data or the options. The server acts on these SQLSTATEs, so they must reach it unchanged.
    pub fn interrupts(self) -> bool {
        const CLASS: i32 = 0xFFF;
        [b"40000", b"53000", b"57000"].iter().any(|class| Self::of(class).0 == self.0 & CLASS)
    }
}

impl fmt::Display for SqlState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let character = |index| char::from(b'0' + (self.0 >> (6 * index) & 0x3F) as u8);
        formatter.write_str(&String::from_iter((0..5).map(character)))
    }
}

/// What a reader would have to leave out to go on after an error.
#[derive(Clone, Debug, Default)]
pub enum Scope {
    /// It cannot go on. So it is after every error that the server raises.
    #[default]
    Reader,
    /// The tables that some rule of the selection is for.
    Rule,
    /// The changes that are reported under this name.
    Table(NamedTable),
}

#[derive(Clone, Debug)]
pub struct Report {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
    pub scope: Scope,
}

/// Boxed, so that the `Result`s returned for each row are one word.
#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let (detail, hint, context, scope) = Default::default();
        Self(Box::new(Report { state, message: message.into(), detail, hint, context, scope }))
    }

    #[cold]
    pub fn out_of_memory() -> Self {
        Self::new(SqlState::OUT_OF_MEMORY, "out of memory")
            .detail("walfeed could not allocate memory.")
            .hint("If a large value is the cause, the option \"max-value-bytes\" leaves it out.")
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Adds a sentence to the hint.
    pub fn further_hint(mut self, more: &str) -> Self {
        let hint = self.0.hint.take().map_or(more.into(), |hint| format!("{hint} {more}"));
        self.hint(hint)
    }

    /// Marks it as a rule's that cannot be applied, which leaves the other tables unharmed.
    pub fn of_rule(mut self) -> Self {
        self.0.scope = Scope::Rule;
        self
    }

    /// Names the table that a rule's error was met in. Any other error stays as it is.
    #[cold]
    pub fn in_table(mut self, reported: &NamedTable) -> Self {
        if matches!(self.0.scope, Scope::Rule) {
            self.0.scope = Scope::Table(reported.clone());
        }
        self
    }

    /// Says where in the log it happened.
    pub fn context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self
    }

    /// Puts `subject` before the message, to say which table, filter or option it is about.
    pub fn about(mut self, subject: impl std::fmt::Display) -> Self {
        if !self.0.state.interrupts() {
            self.0.message = format!("{subject}: {}", self.0.message);
        }
        self
    }

    pub fn report(&self) -> &Report {
        &self.0
    }

    /// Unwinds to the callback's guard, as a server error does. For failures, such as a refused
    /// allocation, that could come from any write and that no caller can handle.
    #[cold]
    pub fn throw(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_written_as_it_was_given() {
        assert_eq!(SqlState::UNDEFINED_TABLE.to_string(), "42P01");
    }

    #[test]
    fn an_interruption_keeps_its_message() {
        let cancel = Error::new(SqlState::of(b"57014"), "canceled").about("table t");
        assert_eq!(cancel.report().message, "canceled");
        let fault = Error::new(SqlState::DIVISION_BY_ZERO, "division").about("table t");
        assert_eq!(fault.report().message, "table t: division");
    }
}
