//! Row filters: whether a change is sent, and as what.

use std::fmt::Display;

use crate::options::FilterMode;
use crate::{Action, Actions, Attribute, Error, Identity, Result, SqlState, TableName};

pub struct RowFilter {
    pub sql: String,
    /// The changes that it is for, as they are in the log.
    pub actions: Actions,
    /// The table's columns that it reads.
    pub inputs: Vec<Attribute>,
    /// Whether the log holds the old value of every input.
    pub in_identity: bool,
}

impl RowFilter {
    pub fn new(sql: String, actions: Actions, inputs: Vec<Attribute>, identity: &Identity) -> Self {
        let in_identity = match identity {
            Identity::Full { .. } => true,
            Identity::Key(key) => inputs.iter().all(|input| key.contains(&input.number)),
            Identity::Nothing => false,
        };
        Self { sql, actions, inputs, in_identity }
    }
}

/// A table's filters, all of which a row must pass.
pub struct Filters {
    pub all: Vec<RowFilter>,
    pub mode: FilterMode,
    /// The table that the changes are made to, whose replica identity counts.
    pub table: TableName,
    /// Whether the reader has a feed or a publication, whose filters cannot be changed for the past.
    pub are_stored: bool,
}

/// Says which filter it was that could not be compiled.
pub fn refused(error: Error, sql: &str, table: impl Display) -> Error {
    let error = error.about(format_args!("invalid filter ({}) for table {table}", abridged(sql)));
    match error.report().hint {
        None if !error.report().state.interrupts() => {
            error.hint("The filter is one SQL expression. In a shell, $$dollar quotes$$ are the safest for strings.")
        }
        _ => error,
    }
}

fn abridged(sql: &str) -> String {
    const SHOWN: usize = 200;
    let shown = &sql[..sql.floor_char_boundary(SHOWN)];
    if shown.len() < sql.len() { format!("{shown}...") } else { sql.into() }
}

impl Filters {
    /// The action to report for a change, or `None` to send nothing. As in pgoutput, an update that
    /// moves a row into or out of the filter becomes an insert or a delete.
    ///
    /// `evaluate` runs the filter of some index on a row, and gives `None` if that reads an
    /// unchanged TOAST value. It gets no row only for a filter that reads no column.
    pub fn judge<Row: Copy>(
        &self,
        action: Action,
        [old, new]: [Option<Row>; 2],
        mut evaluate: impl FnMut(Option<Row>, usize) -> Result<Option<bool>>,
    ) -> Result<Option<Action>> {
        let filters = || self.all.iter().enumerate().filter(|(_, each)| each.actions.has(action));
        let mut passes = |row: Option<Row>, applies: &dyn Fn(&RowFilter) -> bool| {
            for (index, filter) in filters().filter(|(_, filter)| applies(filter)) {
                let holds = evaluate(row, index).map_err(|error| self.failed(filter, error))?;
                if !holds.ok_or_else(|| self.not_in_log(filter))? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        if matches!(action, Action::Insert | Action::Read) {
            return Ok(passes(new, &|_| true)?.then_some(action));
        }
        // An update that logs no old row has left the identity as it was.
        let before = old.or(new);
        let knows_before = |filter: &RowFilter| {
            filter.inputs.is_empty() || (filter.in_identity && before.is_some())
        };
        let blind = filters().find(|(_, filter)| !knows_before(filter));
        if let (Some((_, filter)), FilterMode::Exact) = (blind, self.mode) {
            return Err(self.outside_identity(filter));
        }
        let was_in = passes(before, &knows_before)?;
        let is_in = match new {
            None => false,
            Some(_) if old.is_none() && blind.is_none() => was_in,
            Some(_) => passes(new, &|_| true)?,
        };
        Ok(match (was_in, is_in) {
            (true, true) => Some(Action::Update),
            (true, false) => Some(Action::Delete),
            (false, true) => Some(Action::Insert),
            (false, false) => None,
        })
    }

    fn subject(&self, filter: &RowFilter) -> String {
        format!("the filter ({}) for table {}", abridged(&filter.sql), self.table)
    }

    #[cold]
    pub fn outside_identity(&self, filter: &RowFilter) -> Error {
        let message =
            format!("{} reads a column outside the replica identity", self.subject(filter));
        Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
            .detail("The log does not tell whether the row matched before this update or delete.")
            .hint("Set REPLICA IDENTITY FULL on the table for later changes, or read with filter-mode=upsert.")
            .of_rule()
    }

    #[cold]
    fn not_in_log(&self, filter: &RowFilter) -> Error {
        let message =
            format!("{} reads a large value that is not in the log", self.subject(filter));
        Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
            .detail("An update that leaves a TOASTed value alone does not log it.")
            .hint("Set REPLICA IDENTITY FULL on the table for later changes.")
            .of_rule()
    }

    /// The server's own words may quote the row, which the filter might have hidden.
    #[cold]
    fn failed(&self, filter: &RowFilter, error: Error) -> Error {
        let state = error.report().state;
        let cause = match state {
            _ if state.interrupts() => return error,
            SqlState::DIVISION_BY_ZERO => "division by zero".into(),
            SqlState::NUMERIC_OUT_OF_RANGE => "value out of range".into(),
            _ => format!("SQLSTATE {}, whose message could show the row", state.code()),
        };
        Error::new(state, format!("{} failed on a row: {cause}", self.subject(filter)))
            .hint(if self.are_stored {
                "Make the filter safe for every row, with CASE or NULLIF. An edit of a feed or a publication \
                 applies only to later changes, so read past this one with the option \"tables\" in its place."
            } else {
                "Make the filter safe for every row, with CASE or NULLIF, and read again."
            })
    }
}
