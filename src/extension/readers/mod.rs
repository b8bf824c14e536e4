//! Granted readers: roles that read one slot, under options that a superuser chose.

mod grant;
mod load;
mod token;

use grant::{Granted, required};
pub use grant::{check_grant, check_strict_readers};
pub use load::Load;
pub use token::slot_token;
use walfeed_core::{Buffer, Error, Lsn, Result, SqlState};

use crate::format::native;
use crate::pg::sql::{Call, Events, slots};
use crate::pg::styles::with_monetary_locale;

/// `walfeed.peek`
pub fn peek(call: &Call, events: &mut Events) -> Result<()> {
    let arguments = call.arguments()?;
    let granted = Granted::to_caller(&arguments)?;
    let limit = required::<i32>(&arguments, 1, "max_events")?;
    if limit < 1 {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "max_events must be at least 1")
            .hint("Leave it out for 10,000."));
    }
    let options: Vec<_> = granted.grant.options.iter().flatten().cloned().collect();
    let peek = || granted.slot.peek(limit, &options, events);
    let reached = with_monetary_locale(&granted.grant.monetary_locale, peek)?;
    // Nothing has kept the slot from being dropped and made anew, before the server acquired it.
    granted.check_token()?;
    events.push(reached, &Buffer::collect(|out| native::progress(out, reached)));
    Ok(())
}

/// `walfeed.confirm`
pub fn confirm(call: &Call) -> Result<Option<Vec<u8>>> {
    let arguments = call.arguments()?;
    let slot = Granted::to_caller(&arguments)?.slot;
    let (lsn, end) = (required::<Lsn>(&arguments, 1, "lsn")?, slots::end_of_log());
    if lsn > end {
        let message = format!("position {lsn} is past the end of the log, at {end}");
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
            .hint("Confirm the position of the progress event with which walfeed.peek ends."));
    }
    if lsn > slot.confirmed {
        slot.advance(lsn)?;
    }
    Ok(None)
}
