//! Decides what the target commits together, and when tables need a reload.
//!
//! Several source transactions share one target transaction, which must never hold part of one when
//! it commits. So a source transaction is buffered until it is whole. One that is too large for
//! that gets a target transaction to itself.

mod failure;
mod held;
mod resume;
mod selection;
mod state;

use std::time::{Duration, Instant};

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Body, Event, Payload, Relation};
use walfeed_client::sink::{Load, Scope, Sink};
use walfeed_client::source::Source;

use crate::load::Loading;
pub use state::Applier;
use state::{Unit, connected};

const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// How often to look for enum labels that were renamed.
const LABEL_INTERVAL: Duration = Duration::from_secs(60);

impl Applier<'_> {
    fn accept(&mut self, event: Event) -> Result<()> {
        self.admit(event)?;
        let fits = self.buffer.bytes() + event.json().len() < MAX_BUFFERED_BYTES;
        match (event.body(), &mut self.unit) {
            (Body::Message(_) | Body::Progress, _) => {}
            (_, Unit::Load(loading)) => loading.apply(connected(&mut self.replica)?, event)?,
            (Body::Begin(begin), unit) => *unit = Unit::Buffered(begin.commit_lsn()?),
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
        connected(&mut self.replica)?.end_transaction()?;
        self.applied = end;
        if self.batch.is_some_and(|(_, last)| last <= self.retry.one_by_one_until) {
            self.commit()?;
        }
        self.unit = Unit::None;
        Ok(())
    }

    fn finish_load(&mut self, load: Load) -> Result<()> {
        if !load.is_reload {
            (self.applied, self.awaits_first_load) = (load.position, false);
        } else if let Unit::Load(loading) = &self.unit {
            for name in loading.tables() {
                let note = format_args!("reloading table {name} at {}", load.position);
                self.client.control.info(note);
            }
        }
        self.commit()?;
        (self.unit, self.retry.has_failed_a_load) = (Unit::None, false);
        Ok(())
    }

    /// Also polls the source for renamed enum labels. A rename changes the text of existing rows,
    /// and sends no event.
    fn has_stale_tables(&mut self) -> Result<bool> {
        if self.labels_checked.elapsed() >= LABEL_INTERVAL {
            self.commit()?;
            if connected(&mut self.replica)?.follow_labels(None)? {
                self.types_changed = Instant::now();
            }
            self.commit()?;
            self.labels_checked = Instant::now();
        }
        self.can_reload()
    }
}

impl Sink for Applier<'_> {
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
        match self.can_commit() {
            true => self.unit = Unit::None,
            false => self.disconnect(),
        }
        Ok(())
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

    fn is_complete(&self) -> bool {
        let Some(replica) = &self.replica else { return false };
        self.has_only_held_tables_stale() && replica.target.has_compared_composites()
    }

    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        if self.replica.is_some() && self.can_commit() && position > self.committed {
            self.guarded(|own| own.commit_up_to(position))?;
        }
        Ok(position.min(self.committed))
    }

    fn begin_load(&mut self, load: Load) -> Result<Scope> {
        let held = self.held.causes.keys().cloned().collect();
        let (loading, scope) = Loading::begin(load, held, connected(&mut self.replica)?);
        self.unit = Unit::Load(loading);
        Ok(scope)
    }

    fn end_load(&mut self, load: Load) -> Result<()> {
        self.guarded(|own| own.finish_load(load))
    }

    fn how_to_load(&self) -> String {
        self.reload_advice()
    }

    fn wants_reload(&mut self) -> Result<Option<Instant>> {
        Ok(self.guarded(Self::has_stale_tables)?.then_some(self.types_changed))
    }

    fn reload_failed(&mut self, error: Error) -> Error {
        // The sink's own errors have been through `fail` already, which ends the load.
        if !matches!(self.unit, Unit::Load(_)) {
            return error;
        }
        // The source may have changed since it was asked which tables it can load.
        let may_be_held = self.client.settings.options.is("on-table-error", "resync")
            && error.sqlstate.is_some()
            && !std::mem::replace(&mut self.retry.has_failed_a_load, true);
        self.fail(if may_be_held { error.transient() } else { error })
    }
}
