//! The sink's state, and committing in the target.

use std::rc::Rc;
use std::time::Instant;

use walfeed_client::crash_loop::CrashLoop;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{EventBuffer, Relation, TableName};
use walfeed_client::pq::Database;
use walfeed_client::{Client, Lsn};

use crate::load::Loading;
use crate::replica::Replica;
use crate::settings::ApplySettings;

pub struct Applier<'a> {
    pub(super) client: &'a Client,
    pub(super) settings: &'a ApplySettings,
    /// The target.
    pub(super) database: Database,
    pub(super) crash_loop: CrashLoop,
    /// Dropped after any error, which rolls back what it had not committed.
    pub(super) replica: Option<Replica<'a>>,
    pub(super) has_connected: bool,
    /// Whether the tables of the setting `reload` have been marked stale.
    pub(super) has_marked_reloads: bool,
    /// The tables that were selected at the start, and that the copy did not follow then.
    pub(super) uncopied: Vec<TableName>,
    pub(super) timeline: u32,
    pub(super) unit: Unit,
    pub(super) buffer: EventBuffer,
    /// The `commit_lsn` of the first and the last source transaction in the target's transaction.
    pub(super) batch: Option<(Lsn, Lsn)>,
    pub(super) last_commit_time: String,
    /// The end of the last unit that has been applied, committed or not.
    pub(super) applied: Lsn,
    pub(super) committed: Lsn,
    /// When a change to an enum or a composite was last noticed. A reload needs a later snapshot,
    /// or values of the old form could come after it in the stream.
    pub(super) types_changed: Instant,
    pub(super) labels_checked: Instant,
    pub(super) retry: Retry,
}

/// The transaction or load whose events are arriving.
pub enum Unit {
    None,
    /// A transaction, with its `commit_lsn`, whose events are in the buffer.
    Buffered(Lsn),
    /// A transaction whose events go straight to the target.
    Direct,
    Load(Loading),
}

/// What the next attempt is to do differently.
#[derive(Default)]
pub struct Retry {
    /// Source transactions up to here are committed one by one, to find the one that failed.
    pub one_by_one_until: Lsn,
    /// A table that rejected a value, perhaps for want of an enum label.
    pub rejecting_table: Option<Rc<Relation>>,
    pub has_failed_a_load: bool,
    /// How many times the target has timed out since work was last committed there.
    pub timeouts: u32,
}

impl<'a> Applier<'a> {
    pub fn new(client: &'a Client, settings: &'a ApplySettings) -> Self {
        let (dbname, timeout) = (Some(settings.target.clone()), client.settings.receive_timeout);
        Self {
            client,
            settings,
            database: Database::new(dbname, "the target", timeout, &client.control).writable(),
            crash_loop: CrashLoop::default(),
            replica: None,
            has_connected: false,
            has_marked_reloads: false,
            uncopied: Vec::new(),
            timeline: 0,
            unit: Unit::None,
            buffer: EventBuffer::default(),
            batch: None,
            last_commit_time: String::new(),
            applied: Lsn::default(),
            committed: Lsn::default(),
            types_changed: Instant::now(),
            labels_checked: Instant::now(),
            retry: Retry::default(),
        }
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        let Some(replica) = &mut self.replica else { return Ok(()) };
        if replica.follow_composites()? {
            self.types_changed = Instant::now();
        }
        let time = if self.batch.is_some() { &self.last_commit_time } else { "now" };
        replica.commit(self.timeline, self.applied, time)?;
        if self.batch.is_some() || matches!(self.unit, Unit::Load(_)) {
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
