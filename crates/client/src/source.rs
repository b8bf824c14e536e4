//! The server and the slot, as they are when a connection begins.

use walfeed_core::Lsn;

use crate::error::{Error, Result};
use crate::pq::{Connection, OBJECT_IN_USE, literal, unless_refused};
use crate::settings::SourceReplaced;

#[derive(Clone, Default)]
pub struct Source {
    /// The cluster's system identifier, which its standbys share.
    pub system: u64,
    pub timeline: u32,
    pub database: String,
    pub slot: String,
    /// The slot's `confirmed_flush_lsn`. `None` if there is no slot to read.
    pub slot_position: Option<Lsn>,
    /// The server process that is reading or creating the slot.
    pub holder: Option<u32>,
    /// From the settings, until the first stream has begun.
    pub replaces: Option<SourceReplaced>,
    pub is_two_phase: bool,
    pub is_failover: bool,
    pub is_standby: bool,
    /// The slot is a standby's synchronized copy of a failover slot, unreadable until promotion.
    pub has_synced_slot: bool,
    /// How far WAL is flushed, or on a standby, received.
    pub wal_end: Lsn,
    /// The timeline history: each earlier timeline, and the position at which the server left it.
    history: Vec<(u32, Lsn)>,
}

impl Source {
    /// Fails if the slot exists but can never be read.
    pub(crate) fn identify(connection: &mut Connection, slot: &str) -> Result<Self> {
        // Asked before the timeline. If the server is promoted in between, we still take it for a
        // standby, and so keep checking its timeline.
        let is_standby =
            connection.execute("SELECT pg_catalog.pg_is_in_recovery()")?.one()?.is_true(0);
        let identity = connection.execute("IDENTIFY_SYSTEM")?;
        let identity = identity.one()?;
        let timeline = identity.parse(1)?;
        let mut source = Self {
            system: identity.parse(0)?,
            timeline,
            database: identity.get(3).unwrap_or_default().into(),
            slot: slot.into(),
            is_standby,
            wal_end: identity.parse(2)?,
            history: history(connection, timeline)?,
            ..Self::default()
        };
        // The column `failover` is new in PostgreSQL 17. Through JSON, it is null on older servers.
        let slots = connection.execute(&format!(
            "SELECT plugin, database, active_pid, confirmed_flush_lsn, two_phase, wal_status,
                    (pg_catalog.to_jsonb(slot) ->> 'failover')::bool
             FROM pg_catalog.pg_replication_slots AS slot WHERE slot_name = {}",
            literal(slot)
        ))?;
        let Some(row) = slots.iter().next() else { return Ok(source) };
        source.is_failover = row.is_true(6);
        if source.is_failover && is_standby {
            return Ok(Self { has_synced_slot: true, ..source });
        }
        let refuse = |problem: String| Error::new(format!("slot \"{slot}\" {problem}"));
        if let Some(database) = row.get(1).filter(|&name| Some(name) != identity.get(3)) {
            return Err(refuse(format!("belongs to database \"{database}\"")).hint(
                "Connect to that database with [[dbname]], or give [[slot]] another name: all \
                     databases of a server share the slots' names.",
            ));
        }
        // After the database, since only there can the slot be copied.
        let is_lost = row.get(5) == Some("lost");
        if row.get(0) != Some("walfeed") {
            let plugin = row.get(0).unwrap_or("physical replication");
            let error = refuse(format!("is for {plugin}, not for walfeed"));
            return Err(match row.get(0).is_some() && !is_lost {
                true => error.hint(how_to_copy(slot)),
                false => error.hint("Name a new slot, and add [[create]]."),
            });
        }
        if is_lost {
            return Err(refuse("was invalidated by the server, so changes are missing".into())
                .hint("Drop the slot, and start again with [[snapshot]]."));
        }
        (source.holder, source.is_two_phase) = (row.parse(2).ok(), row.is_true(4));
        // A slot that is being created has no position yet.
        source.slot_position = row.get(3).map(|_| row.parse(3)).transpose()?;
        Ok(source)
    }

    pub fn has_slot(&self) -> bool {
        self.slot_position.is_some() || self.holder.is_some()
    }

    pub(crate) fn unless_in_use(self) -> Result<Self> {
        let Some(pid) = self.holder else { return Ok(self) };
        let error = Error::new(format!("slot \"{}\" is in use by server process {pid}", self.slot)).hint(
            "A slot has one reader at a time. pg_stat_replication shows who that is, and [[standby]] waits for it.",
        );
        Err(Error { sqlstate: Some(OBJECT_IN_USE.into()), ..error.taken() })
    }

    /// Whether a position that was read on a timeline is in this server's past. After a restore
    /// or a failover it may not be, and the same numbers then stand for other changes.
    ///
    /// A standby that has restarted replays from its last restartpoint, so it may only be behind.
    /// That is a transient error.
    pub fn has_in_history(&self, timeline: u32, position: Lsn) -> Result<bool> {
        let mut ends = self.history.iter().copied().chain([(self.timeline, self.wal_end)]);
        match ends.any(|(each, end)| each == timeline && position <= end) {
            false if self.is_standby && timeline >= self.timeline => Err(Error::new(format!(
                "the standby has yet to replay up to {position} on timeline {timeline}, which was \
                 delivered"
            ))
            .transient()),
            has_in_history => Ok(has_in_history),
        }
    }

    /// Where the stream goes on in a cluster that `pg_upgrade` made from the one whose changes were
    /// delivered up to `end`. `pg_upgrade` keeps only slots that have nothing left to send, and
    /// begins the new WAL after the old.
    pub fn position_after_upgrade(&self, end: Lsn) -> Result<Lsn> {
        self.slot_position.filter(|&start| start >= end).ok_or_else(|| {
            Error::new(format!(
                "this server cannot be an upgrade of the one that was read up to {end}: its slot \
                 \"{}\" is not past that",
                self.slot
            ))
            .hint(
                "[[source_replaced]] is for after pg_upgrade. From any other server, load afresh.",
            )
        })
    }

    /// A position that is past every commit so far, and that the stream will reach without help.
    pub(crate) fn end_of_commits(
        &self,
        connection: &mut Connection,
        has_functions: bool,
    ) -> Result<Lsn> {
        if self.is_standby {
            return Ok(self.wal_end);
        }
        // The extension flushes the log at once, which saves the wait for the WAL writer.
        if has_functions
            && let Some(flushed) =
                unless_refused(connection.execute("SELECT walfeed.visible_position(false)"))?
        {
            return flushed.one()?.parse(0);
        }
        // Under `synchronous_commit = off` a commit returns before it is flushed, so the flush
        // position is too early. But the insert position may end in an open transaction's records,
        // which nobody flushes, and a walsender reads only flushed WAL. Taking an xid puts a commit
        // record after them, which the WAL writer does flush.
        let inserted = connection.execute(
            "SELECT inserted, CASE WHEN inserted > pg_catalog.pg_current_wal_flush_lsn()
                                   THEN pg_catalog.pg_current_xact_id() END
             FROM pg_catalog.pg_current_wal_insert_lsn() AS inserted",
        )?;
        inserted.one()?.parse(0)
    }

    pub(crate) fn missing_slot(&self, was_read: bool) -> Error {
        Error::new(format!("slot \"{}\" does not exist", self.slot)).hint(match was_read {
            true => "It was dropped, or lost in a failover, so changes may be missing.",
            false if self.replaces.is_some() => {
                "pg_upgrade keeps slots only from PostgreSQL 17 on. If nothing has been written \
                 since the old slot was read to its end, create the slot by hand and run again. \
                 Otherwise load the destination again."
            }
            false => {
                "Add [[create]] to begin from now, or [[snapshot]] to get the existing rows first."
            }
        })
    }
}

/// For a slot of another plugin, whose pending changes a new slot would skip.
fn how_to_copy(slot: &str) -> String {
    // A slot's name has at most 63 characters.
    let copy = format!("{slot:.55}_walfeed");
    format!(
        "To go on from its position, stop its reader, run SELECT \
         pg_copy_logical_replication_slot('{slot}', '{copy}', false, 'walfeed'); and read the \
         copy with [[slot]] {copy}. To begin from now instead, name a new slot and add [[create]]."
    )
}

fn history(connection: &mut Connection, timeline: u32) -> Result<Vec<(u32, Lsn)>> {
    if timeline == 1 {
        return Ok(Vec::new());
    }
    let history = connection.execute(&format!("TIMELINE_HISTORY {timeline}"))?;
    let entry = |line: &str| {
        let mut words = line.split_whitespace();
        Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
    };
    Ok(history.one()?.get(1).unwrap_or_default().lines().filter_map(entry).collect())
}
