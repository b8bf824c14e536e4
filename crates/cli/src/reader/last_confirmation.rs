//! Confirms what came before an error that stops the stream. A walsender takes no more status after
//! an error, so this needs a new one.

use std::time::Instant;

use super::stream::Stream;
use super::{Arguments, FIRST_DELAY, Source, WAIT_FOR_SLOT, locate};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pq::OBJECT_IN_USE;

/// Adds to the error where that leaves the slot.
pub(super) fn confirm_before(
    mut error: Error,
    arguments: &Arguments,
    source: &Source,
    position: Option<Lsn>,
) -> Error {
    let (slot, before) = (&source.slot, source.slot_position.unwrap_or_default());
    let place = match position.filter(|&position| position > before) {
        None => format!("slot \"{slot}\" stays at {before}"),
        Some(position) => match confirm(arguments, source, position) {
            Ok(()) => format!("all up to {position} is delivered, and slot \"{slot}\" is there"),
            Err(cause) => format!(
                "all up to {position} is delivered, but could not be confirmed: {}",
                cause.first_line()
            ),
        },
    };
    error.message += &format!("\nposition: {place}");
    error.hint.get_or_insert_with(|| "Nothing is lost: remove the cause, and run again.".into());
    error
}

fn confirm(arguments: &Arguments, source: &Source, position: Lsn) -> Result<()> {
    let start = Instant::now();
    loop {
        let mut connection = locate::connect(&arguments.database)?;
        let confirmed = Source::identify(&mut connection, &source.slot).and_then(|now| {
            match now.slot_position.filter(|_| now.system == source.system) {
                Some(slot) if slot >= position => Ok(()),
                Some(_) => Stream::confirm_alone(connection, arguments, position),
                None => Err(now.missing_slot(true)),
            }
        });
        match confirmed {
            Err(error) if error.is(OBJECT_IN_USE) && start.elapsed() < WAIT_FOR_SLOT => {
                std::thread::sleep(FIRST_DELAY);
            }
            confirmed => return confirmed,
        }
    }
}
