//! Follows a standby from one timeline to the next.
//!
//! When it or its upstream server is promoted, a logical walsender carries on without telling its
//! client (`logical_read_xlog_page`, PostgreSQL 16 and later). A position that was stored with the
//! old timeline would later look like history that the server has lost. So a second connection asks
//! for the timeline before anything newer is delivered.

use std::thread;
use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::pq::{Connection, Database, is_unreachable, literal};
use crate::source::Source;

/// One answer covers all that has been replayed, so under load there is no need to ask more often.
const MIN_INTERVAL: Duration = Duration::from_millis(20);

pub struct Timeline {
    pub number: u32,
    /// `None` on a primary, whose timeline changes only with a restart.
    connection: Option<Connection>,
    /// The positions up to here are known to be on that timeline or its ancestors.
    checked: Lsn,
    last_asked: Instant,
}

impl Timeline {
    /// Call it once the stream has started.
    pub fn follow(client: &Client, source: &Source) -> Result<Self> {
        let database = &client.database;
        let connection = match source.is_standby.then(|| connect(database, &source.slot)) {
            Some(Err(error)) if !is_unreachable(&error) => {
                client.control.warn(format_args!(
                    "a second replication connection to the standby failed: {}. Without it, \
                     a promotion looks like lost history at the next start.",
                    error.first_line()
                ));
                None
            }
            connection => connection.transpose()?,
        };
        let (checked, last_asked) = (Lsn::default(), Instant::now());
        Ok(Self { number: source.timeline, connection, checked, last_asked })
    }

    /// Returns whether the server has entered a new timeline by this position, which it has sent.
    #[inline]
    pub fn changes_by(&mut self, position: Lsn) -> Result<bool> {
        let Some(connection) = self.connection.as_mut().filter(|_| position > self.checked) else {
            return Ok(false);
        };
        thread::sleep(MIN_INTERVAL.saturating_sub(self.last_asked.elapsed()));
        // In this order: what was replayed before the timeline is read cannot be on a later one.
        let replay = "SELECT pg_catalog.pg_last_wal_replay_lsn(), pg_catalog.pg_is_in_recovery()";
        let replay = connection.execute(replay)?;
        let number = connection.execute("IDENTIFY_SYSTEM")?.one()?.parse(1)?;
        (self.checked, self.last_asked) = (position.max(replay.one()?.parse(0)?), Instant::now());
        if !replay.one()?.is_true(1) {
            self.connection = None;
        }
        Ok(std::mem::replace(&mut self.number, number) != number)
    }
}

fn connect(database: &Database, slot: &str) -> Result<Connection> {
    let mut connection = database.connect_for_replication()?;
    let is_read_here = format!(
        "SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = {} AND active",
        literal(slot)
    );
    // A load balancer may have led elsewhere.
    match connection.execute(&is_read_here)?.one() {
        Ok(_) => Ok(connection),
        Err(_) => Err(Error::new("the slot is not being read on the server that it reached")),
    }
}
