//! Decides what the target commits together.
//!
//! Several source transactions share one target transaction, which must never hold part of one when
//! it commits. So a source transaction is buffered until it is whole. One that is too large for
//! that gets a target transaction to itself.

mod failure;
mod loads;
mod polls;
mod redact;
mod resume;
mod selection;
mod state;
mod timers;

use walfeed_client::Lsn;
use walfeed_client::error::Result;
use walfeed_client::event::{Body, Event, Op, Payload, Relation};
use walfeed_client::sink::Sink;
use walfeed_client::source::Source;

use crate::first_load::FirstLoad;
pub use state::Applier;
use state::{Unit, connected};
pub use timers::POLL_INTERVAL;

const MAX_BUFFERED_BYTES: usize = 4 << 20;

impl Applier<'_> {
    fn accept(&mut self, event: Event) -> Result<()> {
        self.admit(event)?;
        if let Unit::FirstLoad(load) = &mut self.unit
            && load.is_commit_due(event)
        {
            self.awaits_first_load = false;
            self.commit()?;
        }
        if matches!(event.op(), Op::Relation | Op::Ddl) {
            self.add_labels_early(event)?;
        }
        let fits = self.buffer.bytes() + event.json().len() < MAX_BUFFERED_BYTES;
        match (event.body(), &mut self.unit) {
            (Body::Message(_) | Body::Progress, _) => {}
            (_, Unit::FirstLoad(load)) => load.apply(connected(&mut self.replica)?, event)?,
            (Body::Begin(begin), unit) => *unit = Unit::Buffered(begin.commit_lsn()?),
            (_, Unit::Step) => connected(&mut self.replica)?.apply_step(event)?,
            // A step that fails must not take the transactions before it along.
            (_, Unit::None) => {
                self.commit()?;
                self.unit = Unit::Step;
                connected(&mut self.replica)?.apply_step(event)?;
            }
            (Body::Commit(commit), _) => commit.time()?.clone_into(&mut self.last_commit_time),
            (_, Unit::Buffered(_)) if fits => self.buffer.push(event),
            (_, unit) => {
                if let Unit::Buffered(commit_lsn) = *unit {
                    self.commit()?;
                    self.apply_buffer(commit_lsn)?;
                }
                connected(&mut self.replica)?.apply(event)?;
            }
        }
        Ok(())
    }

    /// Where it is too late for a commit, the target refuses the label, and the next attempt adds it.
    fn add_labels_early(&mut self, event: Event) -> Result<()> {
        let relations = match event.body() {
            _ if matches!(self.unit, Unit::Direct | Unit::Step) => Vec::new(),
            Body::Relation(relation) => vec![relation.parse()?],
            Body::Ddl(ddl) => ddl.parse()?.tables.into_iter().map(|table| table.relation).collect(),
            _ => Vec::new(),
        };
        for relation in relations {
            if connected(&mut self.replica)?.add_labels_early(&relation)? {
                self.awaits_first_load = false;
                self.commit()?;
            }
        }
        Ok(())
    }

    fn apply_buffer(&mut self, commit_lsn: Lsn) -> Result<()> {
        self.unit = Unit::Direct;
        self.batch.get_or_insert((commit_lsn, commit_lsn)).1 = commit_lsn;
        let replica = connected(&mut self.replica)?;
        self.buffer.iter().try_for_each(|event| replica.apply(event))?;
        self.buffer.clear();
        Ok(())
    }

    fn finish_unit(&mut self, end: Lsn) -> Result<()> {
        if let Unit::Buffered(commit_lsn) = self.unit {
            self.apply_buffer(commit_lsn)?;
        }
        let replica = connected(&mut self.replica)?;
        replica.end_transaction()?;
        let changes = std::mem::take(&mut self.load_changes);
        replica.target.metadata.store_loads(&mut replica.target.session, &changes)?;
        self.applied = end;
        if matches!(self.unit, Unit::FirstLoad(_)) {
            self.awaits_first_load = false;
            self.commit()?;
            self.retry.has_failed_a_load = false;
        } else if self.batch.is_some_and(|(_, last)| last <= self.retry.one_by_one_until) {
            self.commit()?;
        }
        self.unit = Unit::None;
        Ok(())
    }
}

impl Sink for Applier<'_> {
    const FLUSHES_WHILE_BEHIND: bool = false;

    fn open(&mut self, source: &Source) -> Result<Lsn> {
        self.resume(source)
    }

    fn write(&mut self, event: Event) -> Result<()> {
        self.guarded(|own| own.accept(event))
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.guarded(|own| own.finish_unit(end))
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        self.guarded(|own| {
            own.admit(relation.event())?;
            connected(&mut own.replica)?.describe(relation.parse()?)
        })
    }

    fn refused(&mut self) -> Result<()> {
        self.selection.forget_if_unused();
        self.flush()
    }

    fn abandon(&mut self) -> Result<()> {
        self.buffer.clear();
        self.load_changes.clear();
        match self.can_commit() {
            true => self.unit = Unit::None,
            false => self.disconnect(),
        }
        Ok(())
    }

    /// A standby takes the target's origin from whoever has it.
    fn needs_slot_first(&self) -> bool {
        self.client.settings.standby
    }

    fn check_access(&mut self) -> Result<()> {
        self.connect_to_target().map(drop)
    }

    fn release(&mut self) {
        self.disconnect();
    }

    fn flush(&mut self) -> Result<()> {
        if self.can_commit() { self.guarded(Self::commit) } else { Ok(()) }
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

    fn reach_end(&mut self) -> Result<()> {
        self.is_accepted = true;
        if std::mem::replace(&mut self.has_reached_end, true) {
            Ok(())
        } else {
            self.guarded(Self::poll_now)
        }
    }

    /// The last loads may have left a type unused.
    fn close(&mut self) -> Result<()> {
        if self.has_reached_end && self.replica.is_some() {
            self.guarded(Self::poll_now)
        } else {
            Ok(())
        }
    }

    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        self.is_accepted = true;
        if self.replica.is_some() && self.can_commit() && position > self.committed {
            self.guarded(|own| own.commit_up_to(position))?;
        }
        Ok(position.min(self.committed))
    }

    fn begin_snapshot(&mut self, _: Lsn) -> Result<()> {
        self.unit = Unit::FirstLoad(FirstLoad::default());
        self.guarded(|own| {
            let target = &mut connected(&mut own.replica)?.target;
            target.metadata.forget_loads(&mut target.session)
        })
    }

    fn how_to_load(&self) -> String {
        self.reload_advice()
    }
}
