//! Finds the slot among the hosts of the connection string. libpq takes the first that answers,
//! which after a failover may be a standby with only a synchronized copy of the slot, or none.

use crate::client::Client;
use crate::error::{Error, Result};
use crate::pq::Connection;
use crate::source::Source;

/// Gives the server that has the slot, or else the one to create it on. Every other connection to
/// the source then goes there too.
pub fn locate(client: &Client, was_read: bool) -> Result<(Connection, Source)> {
    let (database, slot) = (&client.database, &client.settings.slot);
    database.pin(None);
    let mut first = database.connect_for_replication()?;
    let (source, addresses) = (Source::identify(&mut first, slot)?, first.addresses());
    let (mut servers, mut unreachable) = (vec![(first, source)], None);
    let has_slot = |(_, source): &(Connection, Source)| source.has_slot();
    for address in addresses.iter().filter(|_| addresses.len() > 1) {
        if servers.iter().any(has_slot) {
            break;
        }
        database.pin(Some(address.clone()));
        match database.connect_for_replication() {
            Ok(mut connection) => {
                let source = Source::identify(&mut connection, slot)?;
                servers.push((connection, source));
            }
            Err(error) => unreachable = Some(error),
        }
    }
    let index = match servers.iter().position(has_slot) {
        Some(index) => index,
        None if servers.iter().any(|(_, source)| source.has_synced_slot) => {
            let problem = "cannot be read on a standby until that is promoted";
            return Err(Error::new(format!("slot \"{slot}\" {problem}"))
                .hint(
                    "It is a copy of a failover slot. Add the primary to the hosts of [[dbname]].",
                )
                .transient());
        }
        None => match unreachable.filter(|_| was_read) {
            // The slot existed a moment ago, so it may be on the host that is down.
            Some(error) => return Err(error),
            None if client.settings.failover => {
                servers.iter().position(|(_, source)| !source.is_standby).unwrap_or(0)
            }
            None => 0,
        },
    };
    let (connection, source) = servers.swap_remove(index);
    database.pin(Some(connection.address()));
    Ok((connection, source))
}
