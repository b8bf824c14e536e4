//! The functions behind `CREATE EXTENSION walfeed`. Their SQL is in `sql/`.

mod capture;
mod check;
mod feeds;
mod snapshot;

pub use capture::capture_ddl;
pub use check::CheckOptions;
pub use feeds::guard_feeds;
pub use snapshot::Snapshot;

use crate::error::{Error, Result, SqlState};
use crate::options::Options;
use crate::pg::charset::Charset;
use crate::pg::sql::{Call, privileges};
use crate::plan::{Planner, feed};

/// Reads the plugin's options from a function's arguments, and finds what they name.
fn start_planner(call: &Call) -> Result<(Options, Planner, Charset)> {
    let texts = call.texts()?;
    let pair = |pair: &[Option<Vec<u8>>]| match pair {
        [Some(name), Some(value)] => Ok((name.clone(), Some(value.clone()))),
        _ => Err(Error::new(
            SqlState::INVALID_PARAMETER_VALUE,
            "options must be pairs of a name and a value, without nulls",
        )
        .hint(
            "Write them as for pg_logical_slot_get_changes: 'tables', 'orders', 'values', 'text'.",
        )),
    };
    let (options, charset) =
        Options::read(&texts.chunks(2).map(pair).collect::<Result<Vec<_>>>()?)?;
    if options.selection.feed.is_some()
        && feed::table().is_some_and(|table| !privileges::may_select(table, &[1, 2]))
    {
        return Err(Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            "permission denied for table \"walfeed.feeds\"",
        )
        .hint("The option \"feed\" needs SELECT on it."));
    }
    let mut planner = Planner::new(options.selection.clone());
    planner.read_feed(call.view(), &charset)?;
    planner.resolve(call.view(), &charset)?;
    Ok((options, planner, charset))
}
