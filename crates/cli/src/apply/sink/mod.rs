//! Decides what the target commits together, and when to reload.
//!
//! Several source transactions share one of the target's, which must never hold part of one when it
//! commits. So a transaction waits in memory until it is whole. One that is too large for that gets
//! a target transaction to itself.

mod failure;
mod resume;

use std::time::{Duration, Instant};

use super::Arguments;
use super::events::Commit;
use super::replica::{Load, Replica};
use crate::crash_loop::CrashLoop;
use crate::error::{Error, Result, note};
use crate::lsn::Lsn;
use crate::pq::Database;
use crate::reader::{Event, Op, Sink, Snapshot, Source};
use failure::Retry;

const MAX_HELD_BYTES: usize = 1 << 20;
/// How often to look for enum labels that were renamed.
const LABEL_INTERVAL: Duration = Duration::from_secs(60);

pub struct Applier<'a> {
    arguments: &'a Arguments,
    database: Database,
    crash_loop: CrashLoop,
    /// Dropped after any error, which rolls back what it had not committed.
    replica: Option<Replica<'a>>,
    has_connected: bool,
    has_marked_reloads: bool,
    timeline: u32,
    unit: Unit,
    held: Vec<u8>,
    /// Where the first and the last source transaction in the target's transaction commit.
    batch: Option<(Lsn, Lsn)>,
    last_commit_event: Vec<u8>,
    applied: Lsn,
    committed: Lsn,
    /// The stale tables are loaded from it when the stream gets there. It is given up when a type
    /// changes, since values of the old form could come after it.
    snapshot: Option<Snapshot>,
    labels_followed: Instant,
    retry: Retry,
}

/// What the reader is in the middle of. A transaction is known by its `commit_lsn`.
enum Unit {
    None,
    Held(Lsn),
    Direct,
    Snapshot(Load),
}

impl<'a> Applier<'a> {
    pub fn new(arguments: &'a Arguments) -> Self {
        let (dbname, timeout) = (arguments.target.clone(), arguments.reader.receive_timeout());
        Self {
            arguments,
            database: Database::watched(Some(dbname), "the target", timeout).writable(),
            crash_loop: CrashLoop::default(),
            replica: None,
            has_connected: false,
            has_marked_reloads: false,
            timeline: 0,
            unit: Unit::None,
            held: Vec::new(),
            batch: None,
            last_commit_event: Vec::new(),
            applied: Lsn::default(),
            committed: Lsn::default(),
            snapshot: None,
            labels_followed: Instant::now(),
            retry: Retry::default(),
        }
    }

    /// Notes that nothing is missing up to here.
    fn pass(&mut self, position: Lsn) -> Result<()> {
        self.applied = self.applied.max(position);
        self.commit()
    }

    fn accept(&mut self, event: Event) -> Result<()> {
        match (event.op, &mut self.unit) {
            (Op::Message | Op::Progress, _) => {}
            (_, Unit::Snapshot(load)) => connected(&mut self.replica)?.load(load, event)?,
            (Op::Begin, _) => {
                let commit_lsn = event.commit_lsn()?;
                self.between_units(commit_lsn)?;
                self.unit = Unit::Held(commit_lsn);
            }
            (Op::Commit, _) => event.json.clone_into(&mut self.last_commit_event),
            (_, Unit::Held(_)) if self.held.len() + event.json.len() < MAX_HELD_BYTES => {
                self.held.extend(event.json);
                self.held.push(b'\n');
            }
            (_, unit) => {
                if let Unit::Held(commit_lsn) = *unit {
                    self.commit()?;
                    self.release(commit_lsn)?;
                }
                connected(&mut self.replica)?.apply(event)?;
            }
        }
        Ok(())
    }

    fn release(&mut self, commit_lsn: Lsn) -> Result<()> {
        self.unit = Unit::Direct;
        self.batch.get_or_insert((commit_lsn, commit_lsn)).1 = commit_lsn;
        let (replica, mut start) = (connected(&mut self.replica)?, 0);
        for end in memchr::memchr_iter(b'\n', &self.held) {
            replica.apply(Event::new(&self.held[start..end])?)?;
            start = end + 1;
        }
        self.held.clear();
        Ok(())
    }

    fn finish(&mut self, end: Lsn) -> Result<()> {
        if let Unit::Held(commit_lsn) = self.unit {
            self.release(commit_lsn)?;
        }
        connected(&mut self.replica)?.end_transaction()?;
        self.applied = end;
        let is_careful = self.batch.is_some_and(|(_, last)| last <= self.retry.careful_until);
        let is_load = matches!(self.unit, Unit::Snapshot(_));
        if is_careful || is_load {
            self.commit()?;
        }
        self.retry.has_failed_a_load &= !is_load;
        self.unit = Unit::None;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let Some(replica) = &mut self.replica else { return Ok(()) };
        if replica.follow_composites()? {
            self.snapshot = None;
        }
        let time = match self.batch {
            Some(_) => Event::new(&self.last_commit_event)?.parse::<Commit>()?.time,
            None => "now",
        };
        replica.commit(self.timeline, self.applied, time)?;
        if self.batch.is_some() || matches!(self.unit, Unit::Snapshot(_)) {
            self.set_silences(0);
        }
        (self.committed, self.batch) = (self.applied, None);
        Ok(())
    }

    /// Every transaction that commits before `position` has been applied.
    fn between_units(&mut self, position: Lsn) -> Result<()> {
        if self.labels_followed.elapsed() >= LABEL_INTERVAL {
            self.commit()?;
            if connected(&mut self.replica)?.follow_labels(None)? {
                self.snapshot = None;
            }
            self.commit()?;
            self.labels_followed = Instant::now();
        }
        if self.snapshot.is_none() && connected(&mut self.replica)?.target.ledger.has_stale() {
            // A snapshot waits for the transactions that are open, and the target may share the
            // source's cluster.
            self.commit()?;
            note(
                "taking a snapshot for a reload; all tables wait for the source's open transactions",
            );
            let taken = Snapshot::take(&self.arguments.reader.database);
            self.snapshot = Some(taken.map_err(|error| error.about("could not reload"))?);
        }
        if self.snapshot.as_ref().is_none_or(|snapshot| snapshot.position > position) {
            return Ok(());
        }
        self.commit()?;
        if let Some(snapshot) = self.snapshot.take() {
            self.unit = Unit::Snapshot(Load::default());
            connected(&mut self.replica)?.reload(snapshot)?;
            self.commit()?;
            (self.unit, self.retry.has_failed_a_load) = (Unit::None, false);
        }
        Ok(())
    }
}

impl Sink for Applier<'_> {
    fn open(&mut self, source: &Source) -> Result<Lsn> {
        self.resume(source)
    }

    fn begin_snapshot(&mut self, _: &mut Snapshot) -> Result<()> {
        self.unit = Unit::Snapshot(Load::default());
        Ok(())
    }

    fn write(&mut self, event: Event) -> Result<()> {
        self.guarded(|own| own.accept(event))
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.guarded(|own| own.finish(end))
    }

    fn recall_relation(&mut self, event: Event) -> Result<()> {
        self.guarded(|own| connected(&mut own.replica)?.describe(event))
    }

    fn abandon(&mut self) -> Result<()> {
        self.held.clear();
        match self.unit {
            Unit::None | Unit::Held(_) => self.unit = Unit::None,
            Unit::Direct | Unit::Snapshot(_) => self.disconnect(),
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        match self.unit {
            Unit::None | Unit::Held(_) => self.guarded(Self::commit),
            Unit::Direct | Unit::Snapshot(_) => Ok(()),
        }
    }

    fn sync(&mut self) -> Result<Lsn> {
        self.flush().map(|()| self.committed)
    }

    fn salvage(&mut self) -> Result<Lsn> {
        self.abandon().and_then(|()| self.sync())
    }

    fn enter_timeline(&mut self, timeline: u32) -> Result<()> {
        self.timeline = timeline;
        Ok(())
    }

    fn reach(&mut self, position: Lsn) -> Result<()> {
        match self.unit {
            Unit::None => self.guarded(|own| own.between_units(position)),
            _ => Ok(()),
        }
    }

    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        let can_commit = self.replica.is_some() && matches!(self.unit, Unit::None | Unit::Held(_));
        if can_commit && position > self.committed {
            self.guarded(|own| own.pass(position))?;
        }
        Ok(position.min(self.committed))
    }

    fn is_complete(&self) -> bool {
        let target = self.replica.as_ref().map(|replica| &replica.target);
        target.is_some_and(|target| !target.ledger.has_stale() && target.has_compared_composites())
    }
}

fn connected<'r, 'a>(replica: &'r mut Option<Replica<'a>>) -> Result<&'r mut Replica<'a>> {
    replica.as_mut().ok_or_else(|| Error::new("the target is not connected").transient())
}
