//! Keeps the position, the selection and the progress of loads for a sink that only passes events on.

use std::path::PathBuf;

use walfeed_core::Lsn;

use super::file::{Phase, State, StateFile, sync_folder};
use super::selection::SelectionFile;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::event::{Event, Payload, Relation};
use crate::selection::may_hash;
use crate::sink::{Change, LoadSink, Sink, StoredLoads};
use crate::source::Source;

/// A sink whose events cannot be called back.
pub trait AtLeastOnce: Sink {
    /// Waits until every unit has been delivered.
    fn drain(&mut self) -> Result<()>;
}

/// The state is saved after the events that it counts, so a crash repeats some.
pub struct WithState<'a, S> {
    sink: S,
    path: PathBuf,
    client: &'a Client,
    selection: SelectionFile<'a>,
    /// `None` until the server has answered, so that a mistyped command leaves no files.
    open: Option<(StateFile, State)>,
    /// The end of the last unit, delivered or not.
    written: Lsn,
    /// Whether events have been written since that, which will come again.
    has_loose_events: bool,
}

impl<'a, S: AtLeastOnce> WithState<'a, S> {
    pub fn new(sink: S, path: PathBuf, client: &'a Client) -> Self {
        let selection = SelectionFile::beside(&path, client);
        Self {
            sink,
            path,
            client,
            selection,
            open: None,
            written: Lsn::default(),
            has_loose_events: false,
        }
    }

    fn recover(&self, source: &Source) -> Result<(StateFile, State)> {
        let mut file = StateFile::lock(self.path.clone(), &self.client.control)?;
        sync_folder(&self.path)?;
        let mut state = file.read()?.unwrap_or_else(|| State::new(source));
        if !matches!(state.phase, Phase::New | Phase::Output) {
            return Err(self.refuse("is the state of a file".into()));
        }
        if state.check_source(source, |problem| self.refuse(problem))? {
            state.move_to(source)?;
        }
        Ok((file, state))
    }

    fn refuse(&self, problem: String) -> Error {
        let path = self.path.display();
        Error::new(format!("{path} {problem}")).hint(format!(
            "To start over, name another file with [[state]], or remove {path}. Under \
             [[snapshot]]=incremental every table is then loaded again."
        ))
    }

    fn save(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        let Some((file, state)) = self.open.as_mut().filter(|(_, state)| state.phase != Phase::New)
        else {
            return Ok(());
        };
        change(state);
        file.write(state)
    }

    fn stored(&self) -> Lsn {
        self.open.as_ref().map_or(Lsn::default(), |(_, state)| state.position)
    }
}

impl<S: AtLeastOnce> Sink for WithState<'_, S> {
    fn open(&mut self, source: &Source) -> Result<Lsn> {
        let is_first = self.open.is_none();
        let open = match self.open.take() {
            Some(open) => open,
            None => self.recover(source)?,
        };
        if let Some(problem) = open.1.gap(source)? {
            return Err(self.refuse(problem));
        }
        let (_, state) = self.open.insert(open);
        self.selection.review(state)?;
        // Other options number a transaction's events differently, so a consumer that drops repeats
        // by `seq` could drop the wrong ones.
        state.are_all_outdated |=
            is_first && state.may_repeat && self.selection.guard.has_changed();
        if let Some(position) = source.slot_position {
            (state.phase, state.timeline, state.may_repeat) =
                (Phase::Output, source.timeline, true);
            state.position = state.position.max(position);
        }
        self.save(|_| {})?;
        self.selection.save()?;
        self.written = self.sink.open(source)?.max(self.stored());
        Ok(self.written)
    }

    fn watches_relations(&self) -> bool {
        may_hash(&self.client.settings.options)
    }

    fn write(&mut self, event: Event) -> Result<()> {
        self.selection.admit(event)?;
        self.has_loose_events = true;
        self.sink.write(event)
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        (self.written, self.has_loose_events) = (end, false);
        self.sink.end_unit(end)
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        self.selection.admit(relation.event())
    }

    fn abandon(&mut self) -> Result<()> {
        self.sink.abandon()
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
        let Some((_, state)) = &mut self.open else { return Ok(()) };
        self.selection.forget_if_unused(state);
        self.save(|_| {}).and_then(|()| self.selection.save())
    }

    fn close(&mut self) -> Result<()> {
        let may_repeat = self.has_loose_events || self.written > self.stored();
        self.save(|state| state.may_repeat = may_repeat)
    }

    fn enter_timeline(&mut self, timeline: u32) -> Result<()> {
        self.save(|state| state.timeline = timeline)
    }

    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        self.save(|state| state.position = state.position.max(position)).map(|()| position)
    }

    fn how_to_load(&self) -> String {
        self.selection.how_to_load()
    }
}

impl<S: AtLeastOnce> LoadSink for WithState<'_, S> {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(self.open.as_ref().map_or_else(StoredLoads::default, |(file, state)| StoredLoads {
            entries: file.loads(),
            are_all_outdated: state.are_all_outdated,
            ..StoredLoads::default()
        }))
    }

    /// They are saved before the slot moves past their transaction.
    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        self.open.iter_mut().for_each(|(file, _)| file.change_loads(&changes));
        Ok(())
    }

    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()> {
        let position = self.written.max(self.stored());
        self.end_unit(position)?;
        self.sink.drain()?;
        self.note_loads(changes)?;
        self.save(|state| (state.position, state.are_all_outdated) = (position, false))
    }
}
