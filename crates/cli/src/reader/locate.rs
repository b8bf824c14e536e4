//! Finds the slot among the servers that the connection string names. libpq takes the first that
//! answers, which after a failover may be a standby with only a copy of the slot, or none.

use super::{Arguments, Source};
use crate::error::{Error, Result};
use crate::pq::{Connection, Database};

/// Gives the server that has the slot, or else the one to create it on. Every other connection to
/// the source then goes there too.
pub(super) fn locate(arguments: &Arguments, was_read: bool) -> Result<(Connection, Source)> {
    let (database, slot) = (&arguments.database, &arguments.slot);
    database.pin(None);
    let mut first = connect(database)?;
    let (source, addresses) = (Source::identify(&mut first, slot)?, first.addresses());
    let (mut servers, mut unreachable) = (vec![(first, source)], None);
    let has_slot = |(_, source): &(Connection, Source)| source.slot_position.is_some();
    for address in addresses.iter().filter(|_| addresses.len() > 1) {
        if servers.iter().any(has_slot) {
            break;
        }
        database.pin(Some(address.clone()));
        match connect(database) {
            Ok(mut connection) => {
                let source = Source::identify(&mut connection, slot)?;
                servers.push((connection, source));
            }
            Err(error) => unreachable = Some(error),
        }
    }
    let place = match servers.iter().position(has_slot) {
        Some(place) => place,
        None if servers.iter().any(|(_, source)| source.has_copy_of_slot) => {
            let problem = "cannot be read on a standby until that is promoted";
            return Err(Error::new(format!("slot \"{slot}\" {problem}"))
                .hint("It is a copy of a failover slot. Add the primary to the hosts of -d.")
                .transient());
        }
        None => match unreachable.filter(|_| was_read) {
            // The slot may be on that one.
            Some(error) => return Err(error),
            None if arguments.failover => {
                servers.iter().position(|(_, source)| !source.is_standby).unwrap_or(0)
            }
            None => 0,
        },
    };
    let (connection, source) = servers.swap_remove(place);
    database.pin(Some(connection.address()));
    Ok((connection, source))
}

pub(super) fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.connect_for_replication()?;
    connection.switch_off_timeouts().map(|()| connection)
}
