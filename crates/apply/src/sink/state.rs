//! The sink's state, and committing in the target.

use std::rc::Rc;

use walfeed_client::crash_loop::CrashLoop;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{EventBuffer, Relation, TableName};
use walfeed_client::pq::Database;
use walfeed_client::selection::SelectionGuard;
use walfeed_client::sink::Change;
use walfeed_client::{Client, Lsn};

use super::timers::Polls;
use crate::first_load::FirstLoad;
use crate::replica::Replica;
use crate::run::Run;
use crate::settings::ApplySettings;
use crate::target::{Obstacle, Target};

pub struct Applier<'a> {
    pub(super) client: &'a Client,
    pub(super) settings: &'a ApplySettings,
    /// The target.
    pub(super) database: Rc<Database>,
    pub(super) crash_loop: CrashLoop,
    /// Dropped after any error, which rolls back what it had not committed.
    pub(super) replica: Option<Replica<'a>>,
    pub(super) has_connected: bool,
    /// Whether the tables of the setting `reload` have been marked stale.
    pub(super) has_marked_reloads: bool,
    /// The tables that were selected at the start, and that the copy did not follow then.
    pub(super) uncopied: Vec<TableName>,
    pub(super) selection: SelectionGuard<'a>,
    /// The tables of the setting `reload`, for which the user consents to any selection.
    pub(super) reloaded: Vec<TableName>,
    /// Whether the copy may have hashes under an earlier key that are not stale yet.
    pub(super) has_new_key: bool,
    /// The selection is stored with that load, so one that the source refuses leaves none.
    pub(super) awaits_first_load: bool,
    /// What the loader has noted, to be stored with the transaction that is arriving.
    pub(super) load_changes: Vec<Change>,
    pub(super) timeline: u32,
    pub(super) unit: Unit,
    pub(super) buffer: EventBuffer,
    /// The `commit_lsn` of the first and the last source transaction in the target's transaction.
    pub(super) batch: Option<(Lsn, Lsn)>,
    pub(super) last_commit_time: String,
    /// The end of the last unit that has been applied, committed or not.
    pub(super) applied: Lsn,
    pub(super) committed: Lsn,
    pub(super) polls: Polls,
    pub(super) has_reached_end: bool,
    /// Until it is stored, which waits for the next field.
    run: Option<&'a Run>,
    /// Whether the source has accepted the options.
    pub(super) is_accepted: bool,
    pub(super) retry: Retry,
}

/// The transaction or load whose events are arriving.
pub enum Unit {
    None,
    /// A transaction, with its `commit_lsn`, whose events are in the buffer.
    Buffered(Lsn),
    /// A transaction whose events go straight to the target.
    Direct,
    FirstLoad(FirstLoad),
    /// A step of an incremental load.
    Step,
}

impl Unit {
    pub fn is_load(&self) -> bool {
        matches!(self, Self::FirstLoad(_) | Self::Step)
    }
}

/// What the next attempt is to do differently.
#[derive(Default)]
pub struct Retry {
    /// Source transactions up to here are committed one by one, to find the one that failed.
    pub one_by_one_until: Lsn,
    /// A table that rejected a value, perhaps for want of an enum label.
    pub rejecting_table: Option<Rc<Relation>>,
    pub has_failed_a_load: bool,
    /// The last error that a constraint or an index which the source has dropped may have caused.
    pub obstacle: Option<Obstacle>,
    /// How many times the target has timed out since work was last committed there.
    pub timeouts: u32,
}

impl<'a> Applier<'a> {
    pub fn new(client: &'a Client, settings: &'a ApplySettings, run: &'a Run) -> Self {
        let (dbname, timeout) = (Some(settings.target.clone()), client.settings.receive_timeout);
        Self {
            client,
            settings,
            database: Database::new(dbname, "the target", timeout, &client.control)
                .writable()
                .into(),
            crash_loop: CrashLoop::default(),
            replica: None,
            has_connected: false,
            has_marked_reloads: false,
            uncopied: Vec::new(),
            selection: SelectionGuard::new(client),
            reloaded: Vec::new(),
            has_new_key: false,
            awaits_first_load: false,
            load_changes: Vec::new(),
            timeline: 0,
            unit: Unit::None,
            buffer: EventBuffer::default(),
            batch: None,
            last_commit_time: String::new(),
            applied: Lsn::default(),
            committed: Lsn::default(),
            polls: Polls::new(),
            has_reached_end: false,
            run: Some(run),
            is_accepted: false,
            retry: Retry::default(),
        }
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        let Some(replica) = &mut self.replica else { return Ok(()) };
        if std::mem::take(&mut self.has_new_key) {
            let hashed = replica.target.hashed_tables();
            let mut outdated =
                hashed.iter().filter(|(_, key)| Some(&**key) != self.selection.mask_key());
            outdated.try_for_each(|(name, _)| replica.mark_stale(name))?;
        }
        let Target { metadata, session, .. } = &mut replica.target;
        if !self.awaits_first_load {
            self.selection.save(|json| metadata.store_selection(session, json))?;
        }
        let run = self.run.filter(|_| self.is_accepted);
        run.map_or(Ok(()), |run| metadata.store_run(session, run))?;
        let last = self.batch.map(|(_, last)| (last, &*self.last_commit_time));
        replica.commit(self.timeline, self.applied, last)?;
        self.run.take_if(|_| run.is_some());
        if self.batch.is_some() || self.unit.is_load() {
            self.set_timeouts(0);
        }
        (self.committed, self.batch) = (self.applied, None);
        Ok(())
    }

    /// Commits, and records that the stream had nothing more up to this position.
    pub(super) fn commit_up_to(&mut self, position: Lsn) -> Result<()> {
        self.applied = self.applied.max(position);
        self.commit()
    }

    /// Whether the target's transaction holds only whole source transactions.
    pub(super) fn can_commit(&self) -> bool {
        matches!(self.unit, Unit::None | Unit::Buffered(_))
    }

    pub(super) fn disconnect(&mut self) {
        (self.replica, self.batch) = (None, None);
        (self.unit, self.applied) = (Unit::None, self.committed);
    }

    /// A proxy that buffers makes a slow network look like a silent one, and the same work would
    /// then time out for ever. So each timeout doubles the next.
    pub(super) fn set_timeouts(&mut self, count: u32) {
        self.retry.timeouts = count;
        let timeout = self.client.settings.receive_timeout;
        self.database.set_receive_timeout(timeout.map(|timeout| timeout * (1 << count.min(10))));
    }
}

pub fn connected<'r, 'a>(replica: &'r mut Option<Replica<'a>>) -> Result<&'r mut Replica<'a>> {
    replica.as_mut().ok_or_else(|| Error::new("the target is not connected").transient())
}
