//! The server and the slot, as they are when a connection begins.

use super::Arguments;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pq::{Connection, OBJECT_IN_USE, literal};

#[derive(Clone)]
pub struct Source {
    /// The cluster's system identifier, which its standbys share.
    pub system: u64,
    pub timeline: u32,
    pub slot: String,
    /// What the slot has confirmed. `None` if it does not exist yet.
    pub slot_position: Option<Lsn>,
    pub(super) is_two_phase: bool,
    pub(super) log_end: Lsn,
    /// The earlier timelines, and where the server's history leaves each.
    forks: Vec<(u32, Lsn)>,
}

impl Source {
    /// Fails if the slot exists but cannot be read.
    pub(super) fn identify(connection: &mut Connection, slot: &str) -> Result<Self> {
        let identity = connection.execute("IDENTIFY_SYSTEM")?;
        let identity = identity.one()?;
        let timeline = identity.parse(1)?;
        let mut source = Self {
            system: identity.parse(0)?,
            timeline,
            slot: slot.into(),
            slot_position: None,
            is_two_phase: false,
            log_end: identity.parse(2)?,
            forks: forks(connection, timeline)?,
        };
        let slots = connection.execute(&format!(
            "SELECT plugin, database, active_pid, confirmed_flush_lsn, two_phase, wal_status
             FROM pg_catalog.pg_replication_slots WHERE slot_name = {}",
            literal(slot)
        ))?;
        let Some(row) = slots.iter().next() else { return Ok(source) };
        let refuse = |problem: String| Error::new(format!("slot \"{slot}\" {problem}"));
        if row.get(0) != Some("walfeed") {
            let plugin = row.get(0).unwrap_or("physical replication");
            return Err(refuse(format!("is for {plugin}, not for walfeed"))
                .hint("Name a new slot, and add --create."));
        }
        if let Some(database) = row.get(1).filter(|&name| Some(name) != identity.get(3)) {
            return Err(refuse(format!("belongs to database \"{database}\""))
                .hint("Connect to that database with -d."));
        }
        if let Some(pid) = row.get(2) {
            let error = refuse(format!("is in use by server process {pid}"))
                .hint("A slot has one reader at a time. pg_stat_replication shows who that is.");
            return Err(Error { sqlstate: Some(OBJECT_IN_USE.into()), ..error });
        }
        if row.get(5) == Some("lost") {
            return Err(refuse("was invalidated by the server, so changes are missing".into())
                .hint("Drop the slot, and start again with --snapshot."));
        }
        (source.slot_position, source.is_two_phase) = (Some(row.parse(3)?), row.is_true(4));
        Ok(source)
    }

    /// Whether a position that was read on a timeline is in this server's past. After a restore
    /// or a failover it may not be, and the same numbers then stand for other changes.
    pub fn has_passed(&self, timeline: u32, position: Lsn) -> bool {
        let mut ends = self.forks.iter().copied().chain([(self.timeline, self.log_end)]);
        ends.any(|(each, end)| each == timeline && position <= end)
    }

    pub(super) fn missing_slot(&self, was_read: bool) -> Error {
        Error::new(format!("slot \"{}\" does not exist", self.slot)).hint(match was_read {
            true => "It was dropped, or lost in a failover, so changes may be missing.",
            false => {
                "Add --create to begin from now, or --snapshot to get the existing rows first."
            }
        })
    }
}

fn forks(connection: &mut Connection, timeline: u32) -> Result<Vec<(u32, Lsn)>> {
    if timeline == 1 {
        return Ok(Vec::new());
    }
    let history = connection.execute(&format!("TIMELINE_HISTORY {timeline}"))?;
    let fork = |line: &str| {
        let mut words = line.split_whitespace();
        Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
    };
    Ok(history.one()?.get(1).unwrap_or_default().lines().filter_map(fork).collect())
}

/// Through SQL, because PostgreSQL 14 has no other way to make a two-phase slot.
pub(super) fn create_slot(connection: &mut Connection, arguments: &Arguments) -> Result<()> {
    let (slot, two_phase) = (literal(&arguments.slot), arguments.is_on("two-phase"));
    let created = connection.execute(&format!(
        "SELECT pg_catalog.pg_create_logical_replication_slot({slot}, 'walfeed', false, {two_phase})"
    ));
    created.map(drop).map_err(creation_failed)
}

pub(super) fn creation_failed(mut error: Error) -> Error {
    error.hint.get_or_insert_with(|| "`walfeed setup` checks what the server needs.".into());
    error.about("could not create the slot")
}
