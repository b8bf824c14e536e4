//! The options that chose a destination's events, kept beside its state. A run that hides nothing
//! stores none.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::file::{Phase, State, read_text, replace, sync_folder};
use crate::client::Client;
use crate::error::{Context, Result};
use crate::event::Event;
use crate::selection::SelectionGuard;

pub trait SelectionStore {
    /// What messages call it.
    fn name(&self) -> String;

    fn read_selection(&mut self) -> Result<Option<String>>;

    /// Replaces it whole, or removes it.
    fn write_selection(&mut self, json: Option<&str>) -> Result<()>;
}

pub struct StoredSelection<'a> {
    client: &'a Client,
    pub guard: SelectionGuard<'a>,
}

impl<'a> StoredSelection<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, guard: SelectionGuard::new(client) }
    }

    /// Go on with [`Self::save`]. A new destination owes nothing to a selection that an earlier one
    /// of its name left behind.
    pub fn review(&mut self, store: &mut dyn SelectionStore, state: &mut State) -> Result<()> {
        if state.phase == Phase::New {
            store.write_selection(None)?;
            state.has_selection = false;
        }
        let saved = store.read_selection()?;
        let lost = |problem| format!("{} {problem}", store.name());
        match saved {
            None if state.has_selection => self.guard.start_over(lost("is missing"))?,
            Some(text) if !SelectionGuard::can_read(&text) => {
                self.guard.start_over(lost("is damaged"))?
            }
            saved => {
                _ = self.guard.review(saved.as_deref(), &self.client.settings.reloaded_tables()?)?
            }
        }
        state.has_selection = self.guard.has_selection();
        Ok(())
    }

    pub fn save(&mut self, store: &mut dyn SelectionStore) -> Result<()> {
        self.guard.save(|json| store.write_selection(json))
    }

    #[inline]
    pub fn admit(&mut self, store: &mut dyn SelectionStore, event: Event) -> Result<()> {
        if self.guard.admit(event, || false)? { self.save(store) } else { Ok(()) }
    }

    /// As [`crate::sink::Sink::how_to_load`].
    pub fn how_to_load(&self) -> String {
        format!(
            "To load a table, run once with [[reload]] TABLE. To load every table now, and later \
             each that needs it, use [[snapshot]]=incremental.{}",
            self.guard.describe_added()
        )
    }

    /// As [`SelectionGuard::forget_if_unused`]. Save the state, and then this.
    pub fn forget_if_unused(&mut self, state: &mut State) {
        self.guard.forget_if_unused();
        state.has_selection = self.guard.has_selection();
    }
}

/// `PATH.selection`.
pub struct SelectionFile(PathBuf);

impl SelectionFile {
    pub fn beside(file: &Path) -> Self {
        Self(file.with_added_extension("selection"))
    }
}

impl SelectionStore for SelectionFile {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn read_selection(&mut self) -> Result<Option<String>> {
        match fs::File::open(&self.0).and_then(|file| read_text(&file)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).context(|| format!("could not read {}", self.name())),
        }
    }

    fn write_selection(&mut self, json: Option<&str>) -> Result<()> {
        let written = match json {
            Some(json) => replace(&self.0, format!("{json}\n").as_bytes()).map(drop),
            None if self.0.exists() => fs::remove_file(&self.0),
            None => return Ok(()),
        };
        written.context(|| format!("could not write {}", self.name()))?;
        sync_folder(&self.0)
    }
}
