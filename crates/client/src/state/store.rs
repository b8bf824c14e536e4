//! Where a sink that only passes events on keeps its state.

use std::path::PathBuf;

use super::access::check_file;
use super::file::{Phase, State, StateFile, sync_folder};
use super::selection::{SelectionFile, SelectionStore};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::sink::{Change, StoredLoads};
use crate::source::Source;

pub trait Store {
    /// Called for each connection, before [`crate::sink::Sink::open`]. `None` if there is no state,
    /// and this run needs none.
    fn read(&mut self, source: &Source) -> Result<Option<State>>;

    /// Makes it durable, with the changes of loads before it. Within a unit, a sink that has
    /// transactions may leave that to its next commit.
    fn write(&mut self, state: &mut State) -> Result<()>;

    fn selection(&mut self) -> &mut dyn SelectionStore;

    /// The error for a state that does not fit the source. `problem` follows the state's name.
    fn refuse(&self, problem: String) -> Error;
}

/// A state file, and the selection beside it.
pub struct StateFiles {
    path: PathBuf,
    selection: SelectionFile,
    /// `None` until the server has answered, so that a mistyped command leaves no files.
    open: Option<(StateFile, State)>,
    control: Control,
}

impl StateFiles {
    pub fn new(path: PathBuf, control: &Control) -> Self {
        Self { selection: SelectionFile::beside(&path), path, open: None, control: control.clone() }
    }

    /// Without the lock, and creating nothing.
    pub fn peek(&self) -> Result<Option<State>> {
        check_file(&self.path)?;
        StateFile::peek(&self.path, &self.control)?.map(|state| self.of_output(state)).transpose()
    }

    pub fn release(&mut self) {
        self.open = None;
    }

    fn of_output(&self, state: State) -> Result<State> {
        match state.phase {
            Phase::New | Phase::Output => Ok(state),
            _ => Err(self.refuse("is the state of a file".into())),
        }
    }

    pub fn stored_loads(&self) -> StoredLoads {
        self.open.as_ref().map_or_else(StoredLoads::default, |(file, _)| file.loads().stored())
    }

    /// They are saved with the next state.
    pub fn change_loads(&mut self, changes: &[Change]) {
        self.open.iter_mut().for_each(|(file, _)| file.change_loads(changes));
    }
}

impl Store for StateFiles {
    fn read(&mut self, source: &Source) -> Result<Option<State>> {
        if self.open.is_none() {
            let mut file = StateFile::lock(self.path.clone(), &self.control)?;
            sync_folder(&self.path)?;
            let state = self.of_output(file.read()?.unwrap_or_else(|| State::new(source)))?;
            self.open = Some((file, state));
        }
        Ok(self.open.as_ref().map(|(_, state)| state.clone()))
    }

    fn write(&mut self, state: &mut State) -> Result<()> {
        let Some((file, last)) = &mut self.open else { return Ok(()) };
        file.write(state).map(|()| last.clone_from(state))
    }

    fn selection(&mut self) -> &mut dyn SelectionStore {
        &mut self.selection
    }

    fn refuse(&self, problem: String) -> Error {
        let path = self.path.display();
        Error::new(format!("{path} {problem}")).hint(format!(
            "To start over, name another file with [[state]], or remove {path}. Under \
             [[snapshot]]=incremental every table is then loaded again."
        ))
    }
}
