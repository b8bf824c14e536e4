//! The plugin's options, given as a function's arguments.

use std::cell::Cell;
use std::rc::Rc;

use walfeed_core::options::{Options, Selection};
use walfeed_core::{Error, Result, SqlState};

use crate::pg::catalog::{Catalogs, feeds};
use crate::pg::charset::Charset;
use crate::pg::sql::privileges;
use crate::plan::Planner;

/// By what right a function reads tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rights {
    Caller,
    /// A superuser chose the options, so the caller needs no privilege.
    Grant,
}

/// Reads the options, and finds the feed and the publications that they name.
pub(super) fn read(
    arguments: &[Option<Vec<u8>>],
    rights: Rights,
    at: Catalogs,
) -> Result<(Options, Planner)> {
    let (options, charset) = options(arguments)?;
    let planner = planner(options.selection.clone().into(), charset, rights, at)?;
    Ok((options, planner))
}

/// As [`read`], for a function that a session calls very often with the same options. To parse the
/// names of many tables for each of them would take time in the square of their number.
pub(super) fn read_again(
    arguments: &[Option<Vec<u8>>],
    at: Catalogs,
) -> Result<(Rc<Options>, Planner)> {
    struct Parsed {
        arguments: Vec<Option<Vec<u8>>>,
        options: Rc<Options>,
        selection: Rc<Selection>,
        charset: Charset,
    }
    thread_local! {
        static LAST: Cell<Option<Rc<Parsed>>> = const { Cell::new(None) };
    }
    let parsed = match LAST.take().filter(|last| last.arguments == arguments) {
        Some(last) => last,
        None => {
            let (options, charset) = options(arguments)?;
            let selection = options.selection.clone().into();
            Rc::new(Parsed {
                arguments: arguments.into(),
                options: options.into(),
                selection,
                charset,
            })
        }
    };
    LAST.set(Some(parsed.clone()));
    let planner = planner(parsed.selection.clone(), parsed.charset.clone(), Rights::Caller, at)?;
    Ok((parsed.options.clone(), planner))
}

fn planner(
    selection: Rc<Selection>,
    charset: Charset,
    rights: Rights,
    at: Catalogs,
) -> Result<Planner> {
    if rights == Rights::Caller
        && selection.feed.is_some()
        && feeds::table().is_some_and(|table| !privileges::may_select(table, &[1, 2]))
    {
        let message = "permission denied for table \"walfeed.feeds\"";
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
            .hint("The option \"feed\" needs SELECT on it."));
    }
    let mut planner = Planner::new(selection, charset)?;
    planner.read_feed(at)?;
    planner.resolve(at).map(|()| planner)
}

pub(super) fn options(arguments: &[Option<Vec<u8>>]) -> Result<(Options, Charset)> {
    let pair = |pair: &[Option<Vec<u8>>]| match pair {
        [Some(name), Some(value)] => Ok((name.clone(), Some(value.clone()))),
        _ => {
            let message = "options must be pairs of a name and a value, without nulls";
            Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .hint("Write them as for pg_logical_slot_get_changes: 'tables', 'orders', 'values', 'text'."))
        }
    };
    crate::options::read(&arguments.chunks(2).map(pair).collect::<Result<Vec<_>>>()?)
}

/// An argument of an integer type. `None` is NULL.
pub(super) fn number<T: std::str::FromStr>(argument: &Option<Vec<u8>>) -> Result<Option<T>> {
    let parse = |text: &Vec<u8>| {
        let text = String::from_utf8_lossy(text);
        text.parse().map_err(|_| {
            Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("the argument {text} is out of range"),
            )
            .hint("Give a number that is not negative.")
        })
    };
    argument.as_ref().map(parse).transpose()
}
