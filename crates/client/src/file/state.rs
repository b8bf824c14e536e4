//! `PATH.state`: where the file's events came from, and how far they go.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use walfeed_core::Lsn;

use super::lines::DISK;
use crate::control::Control;
use crate::error::{Context, Error, Result};
use crate::source::Source;

const VERSION: u32 = 1;
/// One disk sector, overwritten in place as `pg_control` is: atomic, and possible on a full disk.
const BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
pub struct State {
    version: u32,
    pub system: u64,
    pub timeline: u32,
    pub slot: String,
    pub phase: Phase,
    /// Every unit up to here is in the file, or in one that was rotated.
    pub position: Lsn,
    /// This many bytes of the file are whole units, and synced. More may follow.
    pub length: u64,
    /// The last few of those bytes, to notice a file that was cut or replaced.
    pub ending: String,
    /// Whether `PATH.selection` must be there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_selection: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Never stored.
    #[serde(skip)]
    New,
    /// The first load is under way, or its slot has not been seen yet. It may have to start over.
    Snapshot,
    Streaming,
    /// The file is complete, and may or may not have been renamed.
    Rotating,
}

impl State {
    pub fn new(source: &Source) -> Self {
        Self {
            version: VERSION,
            system: source.system,
            timeline: source.timeline,
            slot: source.slot.clone(),
            phase: Phase::New,
            position: Lsn::default(),
            length: 0,
            ending: String::new(),
            has_selection: false,
        }
    }
}

/// Its lock keeps a second writer away.
pub struct StateFile {
    file: File,
    path: PathBuf,
    control: Control,
}

impl StateFile {
    pub fn lock(path: PathBuf, control: &Control) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.context(|| format!("could not open {}", path.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(Error::new(format!("another walfeed is using {}", path.display())))
            }
            locked => locked.context(|| format!("could not lock {}", path.display())),
        }?;
        Ok(Self { file, path, control: control.clone() })
    }

    pub fn read(&self) -> Result<Option<State>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let (path, mut text) = (self.path.display(), String::new());
        let failed = || format!("could not read {path}");
        (&self.file).read_to_string(&mut text).context(failed)?;
        if text.is_empty() {
            return Ok(None);
        }
        match serde_json::from_str(&text).context(failed)? {
            Versioned { version: VERSION } => serde_json::from_str(&text).context(failed),
            Versioned { version } => Err(Error::new(format!(
                "{path} has version {version}, and this walfeed knows only version {VERSION}"
            ))
            .hint("Use the release that wrote it, or a later one.")),
        }
    }

    pub fn write(&self, state: &State) -> Result<()> {
        let failed = || format!("could not write {}", self.path.display());
        let mut sector = [b' '; BYTES];
        serde_json::to_writer(&mut sector[..BYTES - 1], state).context(failed)?;
        sector[BYTES - 1] = b'\n';
        let _wait = self.control.wait(DISK);
        self.file.write_all_at(&sector, 0).and_then(|()| self.file.sync_data()).context(failed)
    }
}
