//! Confirms what was delivered before an error that stops the reader. A walsender reads no more
//! status updates after an error, so this needs a new connection.

use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use super::stream::Stream;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::pq::OBJECT_IN_USE;
use crate::slot::RELEASE_TIMEOUT;
use crate::source::Source;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the error, with a line that says where the slot now is.
pub fn confirm_delivered(
    mut error: Error,
    client: &Client,
    source: &Source,
    position: Option<Lsn>,
) -> Error {
    let (slot, before) = (&source.slot, source.slot_position.unwrap_or_default());
    let outcome = match position.filter(|&position| position > before) {
        None => format!("slot \"{slot}\" stays at {before}"),
        Some(position) => match confirm(client, source, position) {
            Ok(()) => format!("all up to {position} is delivered, and slot \"{slot}\" is there"),
            Err(cause) => format!(
                "all up to {position} is delivered, but could not be confirmed: {}",
                cause.first_line()
            ),
        },
    };
    error.message += &format!("\nposition: {outcome}");
    error.hint.get_or_insert_with(|| "Nothing is lost: remove the cause, and run again.".into());
    error
}

fn confirm(client: &Client, source: &Source, position: Lsn) -> Result<()> {
    let start = Instant::now();
    loop {
        let mut connection = client.database.connect_for_replication()?;
        let confirmed = Source::identify(&mut connection, &source.slot)
            .and_then(Source::unless_in_use)
            .and_then(|now| match now.slot_position.filter(|_| now.system == source.system) {
                Some(slot) if slot >= position => Ok(()),
                Some(_) => Stream::confirm_only(connection, &client.settings, position),
                None => Err(now.missing_slot(true)),
            });
        match confirmed {
            Err(error) if error.is(OBJECT_IN_USE) && start.elapsed() < RELEASE_TIMEOUT => {
                std::thread::sleep(RETRY_INTERVAL);
            }
            confirmed => return confirmed,
        }
    }
}
