//! Row filters: whether a change is sent, and as what.

use std::fmt::Display;

use crate::error::{Error, Result, SqlState};
use crate::options::{Actions, FilterMode, TableName};
use crate::pg::datum::Cell;
use crate::pg::decoding::Action;
use crate::pg::expression::{Argument, Predicate};
use crate::pg::guard;
use crate::value::Labels;

pub struct RowFilter {
    pub predicate: Predicate,
    pub sql: String,
    /// The changes that it is for, as they are in the log.
    pub actions: Actions,
    /// For each of the predicate's inputs, its place among a row's cells.
    pub sources: Vec<usize>,
    /// Whether the log holds the old value of every input.
    pub in_identity: bool,
}

/// A table's filters, all of which a row must pass.
pub struct Filters {
    pub all: Vec<RowFilter>,
    pub mode: FilterMode,
    /// The table that the changes are made to, whose replica identity counts.
    pub table: TableName,
    /// Whether a feed or a publication has a say, which are read as they were at the change.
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
    /// The action to report for a change, or `None` to send nothing.
    #[inline(always)]
    pub fn judge(
        &self,
        action: Action,
        old: Option<&[Cell]>,
        new: Option<&[Cell]>,
        labels: &mut Labels,
    ) -> Result<Option<Action>> {
        if self.all.is_empty() {
            Ok(Some(action))
        } else {
            self.judge_filtered(action, old, new, labels)
        }
    }

    fn judge_filtered(
        &self,
        action: Action,
        old: Option<&[Cell]>,
        new: Option<&[Cell]>,
        labels: &mut Labels,
    ) -> Result<Option<Action>> {
        let filters = || self.all.iter().filter(|filter| filter.actions.has(action));
        if matches!(action, Action::Insert | Action::Read) {
            return Ok(self
                .all_pass(filters(), new.unwrap_or_default(), labels)?
                .then_some(action));
        }
        // An update that logs no old row has left the identity as it was.
        let before = old.or(new);
        let knows_before = |filter: &RowFilter| {
            filter.sources.is_empty() || (filter.in_identity && before.is_some())
        };
        let blind = filters().find(|filter| !knows_before(filter));
        if let (Some(filter), FilterMode::Exact) = (blind, self.mode) {
            return Err(self.outside_identity(filter));
        }
        let was_in = self.all_pass(
            filters().filter(|filter| knows_before(filter)),
            before.unwrap_or_default(),
            labels,
        )?;
        let is_in = match new {
            None => false,
            Some(_) if old.is_none() && blind.is_none() => was_in,
            Some(new) => self.all_pass(filters(), new, labels)?,
        };
        Ok(match (was_in, is_in) {
            (true, true) => Some(Action::Update),
            (true, false) => Some(Action::Delete),
            (false, true) => Some(Action::Insert),
            (false, false) => None,
        })
    }

    fn all_pass<'a>(
        &self,
        filters: impl Iterator<Item = &'a RowFilter>,
        row: &[Cell],
        labels: &mut Labels,
    ) -> Result<bool> {
        for filter in filters {
            for (index, (input, &source)) in
                filter.predicate.inputs().iter().zip(&filter.sources).enumerate()
            {
                let argument = match row[source] {
                    Cell::Null => Argument::Null,
                    Cell::OnDisk(_) => return Err(self.not_in_log(filter)),
                    Cell::Value(value) if input.as_label => Argument::Label(labels.of(value)),
                    Cell::Value(value) => Argument::Value(value),
                };
                filter.predicate.bind(index, argument);
            }
            if !guard::catch(|| Ok(filter.predicate.holds()))
                .map_err(|error| self.failed(filter, error))?
            {
                return Ok(false);
            }
        }
        Ok(true)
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
    }

    #[cold]
    fn not_in_log(&self, filter: &RowFilter) -> Error {
        let message =
            format!("{} reads a large value that is not in the log", self.subject(filter));
        Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
            .detail("An update that leaves a TOASTed value alone does not log it.")
            .hint("Set REPLICA IDENTITY FULL on the table for later changes, and read past this one with another filter.")
    }

    /// The server's own words may quote the row, which the filter might have hidden.
    #[cold]
    fn failed(&self, filter: &RowFilter, error: Error) -> Error {
        let state = error.report().state;
        let cause = match state {
            _ if state.interrupts() => return error,
            SqlState::DIVISION_BY_ZERO => "division by zero",
            SqlState::NUMERIC_OUT_OF_RANGE => "value out of range",
            _ => "the SQLSTATE tells the cause, as the message could show the row",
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
