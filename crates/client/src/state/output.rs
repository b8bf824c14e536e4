//! Keeps the position and the selection for a sink that only passes events on.

use walfeed_core::Lsn;

use super::file::{Phase, State};
use super::selection::StoredSelection;
use super::store::Store;
use crate::client::Client;
use crate::error::Result;
use crate::event::{Event, Payload, Relation};
use crate::selection::may_hash;
use crate::sink::{Change, LoadSink, Sink, StoredLoads};
use crate::source::Source;

/// A sink that gives the changes of loads to its store itself.
pub trait HasStore: Sink {
    fn store(&mut self) -> &mut dyn Store;
}

/// The state is saved after the events that it counts. So a crash repeats some, unless the sink
/// commits both together.
pub struct WithState<'a, S> {
    sink: S,
    client: &'a Client,
    selection: StoredSelection<'a>,
    /// `None` until it has been read, and in a run that keeps none.
    state: Option<State>,
    /// The end of the last unit, delivered or not.
    written: Lsn,
    /// Whether events have been written since that, which will come again.
    has_loose_events: bool,
    has_opened: bool,
}

impl<'a, S: HasStore> WithState<'a, S> {
    pub fn new(sink: S, client: &'a Client) -> Self {
        let (state, written, has_loose_events, has_opened) = Default::default();
        let selection = StoredSelection::new(client);
        Self { sink, client, selection, state, written, has_loose_events, has_opened }
    }

    fn open_state(&mut self, mut state: State, source: &Source) -> Result<()> {
        let (store, had_selection) = (self.sink.store(), state.has_selection);
        accept(&mut state, source, store, &mut self.selection)?;
        // Other options number a transaction's events differently, so a consumer that drops repeats
        // by `seq` could drop the wrong ones.
        state.are_all_outdated |=
            !self.has_opened && state.may_repeat && self.selection.guard.has_changed();
        if let Some(position) = source.slot_position {
            (state.phase, state.timeline, state.may_repeat) =
                (Phase::Output, source.timeline, true);
            state.position = state.position.max(position);
        }
        let has_selection = state.has_selection;
        (self.state, self.has_opened) = (Some(state), true);
        // A crash must leave neither a new selection without the loads that it causes, nor a state
        // that speaks of a selection that was never stored.
        self.save(|state| state.has_selection &= had_selection)?;
        self.selection.save(self.sink.store().selection())?;
        if has_selection && !had_selection {
            self.save(|state| state.has_selection = true)?;
        }
        Ok(())
    }

    fn save(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        let Some(state) = self.state.as_mut().filter(|state| state.phase != Phase::New) else {
            return Ok(());
        };
        change(state);
        self.sink.store().write(state)
    }

    #[inline]
    fn admit(&mut self, event: Event) -> Result<()> {
        match self.state {
            Some(_) => self.selection.admit(self.sink.store().selection(), event),
            None => Ok(()),
        }
    }

    fn stored(&self) -> Lsn {
        self.state.as_ref().map_or(Lsn::default(), |state| state.position)
    }
}

/// Fails as a run would on this state, and writes nothing.
pub fn check_state(
    state: Option<State>,
    source: &Source,
    store: &mut dyn Store,
    client: &Client,
) -> Result<()> {
    state.map_or(Ok(()), |mut state| {
        accept(&mut state, source, store, &mut StoredSelection::new(client))
    })
}

fn accept(
    state: &mut State,
    source: &Source,
    store: &mut dyn Store,
    selection: &mut StoredSelection,
) -> Result<()> {
    if state.check_source(source, |problem| store.refuse(problem))? {
        state.move_to(source)?;
    }
    if let Some(problem) = state.gap(source)? {
        return Err(store.refuse(problem));
    }
    selection.review(store.selection(), state)
}

impl<S: HasStore> Sink for WithState<'_, S> {
    fn needs_slot_first(&self) -> bool {
        self.sink.needs_slot_first()
    }

    fn open(&mut self, source: &Source) -> Result<Lsn> {
        if let Some(state) = self.sink.store().read(source)? {
            self.open_state(state, source)?;
        }
        self.written = self.sink.open(source)?.max(self.stored());
        Ok(self.written)
    }

    fn watches_relations(&self) -> bool {
        self.sink.watches_relations() || may_hash(&self.client.settings.options)
    }

    fn begin_snapshot(&mut self, position: Lsn) -> Result<()> {
        self.sink.begin_snapshot(position)
    }

    #[inline]
    fn write(&mut self, event: Event) -> Result<()> {
        self.admit(event)?;
        self.has_loose_events = true;
        self.sink.write(event)
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        (self.written, self.has_loose_events) = (end, false);
        self.sink.end_unit(end)
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        self.admit(relation.event())?;
        self.sink.recall_relation(relation)
    }

    fn abandon(&mut self) -> Result<()> {
        self.sink.abandon()
    }

    /// The other instance may leave another state.
    fn release(&mut self) {
        self.sink.release();
        self.state = None;
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn sync(&mut self) -> Result<Lsn> {
        Ok(self.sink.sync()?.max(self.stored()))
    }

    fn salvage(&mut self) -> Result<Lsn> {
        self.sink.salvage()
    }

    fn refused(&mut self) -> Result<()> {
        let Some(state) = &mut self.state else { return Ok(()) };
        self.selection.forget_if_unused(state);
        self.save(|_| {}).and_then(|()| self.selection.save(self.sink.store().selection()))
    }

    fn close(&mut self) -> Result<()> {
        let may_repeat = self.has_loose_events || self.written > self.stored();
        self.save(|state| state.may_repeat = may_repeat)
    }

    fn enter_timeline(&mut self, timeline: u32) -> Result<()> {
        self.save(|state| state.timeline = timeline)
    }

    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        let position = self.sink.before_confirming(position)?;
        self.save(|state| state.position = state.position.max(position)).map(|()| position)
    }

    fn how_to_load(&self) -> String {
        self.selection.how_to_load()
    }
}

impl<S: HasStore> LoadSink for WithState<'_, S> {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        let are_all_outdated = self.state.as_ref().is_some_and(|state| state.are_all_outdated);
        Ok(StoredLoads { are_all_outdated, ..self.sink.stored_loads()? })
    }

    /// They are saved before the slot moves past their transaction.
    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        self.sink.note_loads(changes)
    }

    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()> {
        let position = self.written.max(self.stored());
        self.sink.end_load_step(changes)?;
        (self.written, self.has_loose_events) = (position, false);
        self.save(|state| (state.position, state.are_all_outdated) = (position, false))
    }
}
