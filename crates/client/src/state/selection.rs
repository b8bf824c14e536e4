//! `PATH.selection`: the options that chose the events. A run that hides nothing has none.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::file::{Phase, State, read_text, replace, sync_folder};
use crate::client::Client;
use crate::error::{Context, Result};
use crate::event::Event;
use crate::selection::SelectionGuard;

pub struct SelectionFile<'a> {
    path: PathBuf,
    client: &'a Client,
    pub guard: SelectionGuard<'a>,
}

impl<'a> SelectionFile<'a> {
    pub fn beside(file: &Path, client: &'a Client) -> Self {
        let path = file.with_added_extension("selection");
        Self { path, client, guard: SelectionGuard::new(client) }
    }

    /// Go on with [`Self::save`]. A new destination owes nothing to a selection that an earlier one
    /// of its name left behind.
    pub fn review(&mut self, state: &mut State) -> Result<()> {
        if state.phase == Phase::New {
            write(&self.path, None)?;
            state.has_selection = false;
        }
        let lost = |problem| format!("{} {problem}", self.path.display());
        let saved = match fs::File::open(&self.path).and_then(|file| read_text(&file)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            text => Some(text.context(|| format!("could not read {}", self.path.display()))?),
        };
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

    pub fn save(&mut self) -> Result<()> {
        self.guard.save(|json| write(&self.path, json).and_then(|()| sync_folder(&self.path)))
    }

    #[inline]
    pub fn admit(&mut self, event: Event) -> Result<()> {
        if self.guard.admit(event, || false)? { self.save() } else { Ok(()) }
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

/// Replaces it whole, or removes it. The caller syncs the folder.
fn write(path: &Path, json: Option<&str>) -> Result<()> {
    let written = match json {
        Some(json) => replace(path, format!("{json}\n").as_bytes()).map(drop),
        None if path.exists() => fs::remove_file(path),
        None => Ok(()),
    };
    written.context(|| format!("could not write {}", path.display()))
}
