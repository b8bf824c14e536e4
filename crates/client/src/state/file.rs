//! The state file: where the events came from, how far they go, and the progress of loads.
//!
//! Version 1 is one disk sector, overwritten in place as `pg_control` is: atomic, and possible on a
//! full disk. With the first incremental load it becomes version 2, a journal. Each line of that is
//! a whole state, with the tables whose loads have changed since the line before.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walfeed_core::Lsn;

use crate::control::Control;
use crate::error::{Context, Error, Result};
use crate::sink::{Change, Loads};
use crate::source::Source;

/// What a reported wait for a write or a sync is for.
pub const DISK: &str = "the disk to take the file";
const SECTOR: u32 = 1;
const JOURNAL: u32 = 2;
const SECTOR_BYTES: usize = 512;
/// A journal is written anew when it has grown by this much, and to twice its size.
const MIN_GROWTH: u64 = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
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
    /// The file's format, unless that is the native one. Kafka notes its format and its topics here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// Whether `PATH.selection` must be there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_selection: bool,
    /// How many files were rotated since the first incremental load. A load does not move the
    /// position, so their names need this too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotations: Option<u64>,
    /// For [`Phase::Output`]: whether events past the position may have been written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_repeat: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub are_all_outdated: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    loads: Vec<Change>,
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
    /// There is no file: the events go to standard output, or to Kafka.
    Output,
}

impl State {
    pub fn new(source: &Source) -> Self {
        Self {
            version: SECTOR,
            system: source.system,
            timeline: source.timeline,
            slot: source.slot.clone(),
            phase: Phase::New,
            position: Lsn::default(),
            length: 0,
            ending: String::new(),
            format: None,
            has_selection: false,
            rotations: None,
            may_repeat: false,
            are_all_outdated: false,
            loads: Vec::new(),
        }
    }

    /// Returns whether the source replaces the cluster that the events came from, after `pg_upgrade`.
    pub fn check_source(&self, source: &Source, refuse: impl Fn(String) -> Error) -> Result<bool> {
        let Self { system, slot, .. } = self;
        let is_other_server = *system != source.system;
        let server = if is_other_server { "another" } else { "this" };
        let refusal = || refuse(format!("came from slot \"{slot}\" of {server} server"));
        if *slot != source.slot {
            return Err(refusal());
        }
        let is_replaced = source.replaces.is_some_and(|replaced| replaced.allows(*system));
        if is_other_server && !is_replaced {
            return Err(refusal().further_hint(format_args!(
                "If pg_upgrade made this server from that one ({system}), run once with \
                 [[source_replaced]]."
            )));
        }
        Ok(is_other_server)
    }

    /// For a source that replaces the old one.
    pub fn move_to(&mut self, source: &Source) -> Result<()> {
        self.position = source.position_after_upgrade(self.position)?;
        (self.system, self.timeline) = (source.system, source.timeline);
        Ok(())
    }

    /// What keeps the slot's stream from continuing exactly where the events end.
    pub fn gap(&self, source: &Source) -> Result<Option<String>> {
        let (end, slot, timeline) = (self.position, &source.slot, self.timeline);
        Ok(Some(match source.slot_position {
            _ if self.phase == Phase::New => return Ok(None),
            None => format!("came from slot \"{slot}\", which no longer exists"),
            Some(position) if position > end => {
                format!("ends at {end}, but slot \"{slot}\" has moved past that, to {position}")
            }
            _ if !source.has_in_history(timeline, end)? => {
                format!(
                    "ends at {end} on timeline {timeline}, which is not in this server's history"
                )
            }
            _ => return Ok(None),
        }))
    }
}

/// Its lock keeps a second writer away.
pub struct StateFile {
    file: File,
    path: PathBuf,
    loads: Loads,
    unsaved: Vec<Change>,
    /// The journal's length, and that of its first line. `None` if it is to be written anew.
    journal: Option<(u64, u64)>,
    control: Control,
}

impl StateFile {
    pub fn lock(path: PathBuf, control: &Control) -> Result<Self> {
        if path.exists() && !path.is_file() {
            return Err(Error::new(format!("{} is not a regular file", path.display()))
                .hint("The state needs a file of its own, which the command creates."));
        }
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.context(|| format!("could not open {}", path.display()))?;
        let in_use = || Error::new(format!("another walfeed is using {}", path.display())).taken();
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(in_use()),
            locked => locked.context(|| format!("could not lock {}", path.display())),
        }?;
        // The lock was free if its holder has just put another file in this one's place.
        if file.metadata().map(|own| own.ino()).ok()
            != path.metadata().map(|named| named.ino()).ok()
        {
            return Err(in_use());
        }
        Ok(Self::of(file, path, control))
    }

    /// Reads the state, if there is one, without the lock.
    pub fn peek(path: &Path, control: &Control) -> Result<Option<State>> {
        let file = match File::open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.context(|| format!("could not open {}", path.display()))?,
        };
        Self::of(file, path.into(), control).read()
    }

    fn of(file: File, path: PathBuf, control: &Control) -> Self {
        let (loads, unsaved, journal) = Default::default();
        Self { file, path, loads, unsaved, journal, control: control.clone() }
    }

    pub fn read(&mut self) -> Result<Option<State>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.path.clone();
        let failed = || format!("could not read {}", path.display());
        let text = read_text(&self.file).context(failed)?;
        let mut lines =
            text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).peekable();
        let mut last = None;
        while let Some((line, number)) = lines.next() {
            let damaged = |cause: serde_json::Error| {
                let cause = cause.to_string().replace("line 1 ", &format!("line {number} "));
                Error::new(format!("{}: {cause}", failed())).hint(
                    "Only the command should write it. Undo the change, or move it away, with any \
                     file of events beside it, and start over.",
                )
            };
            match serde_json::from_str(line) {
                Ok(Versioned { version: SECTOR | JOURNAL }) => {}
                Ok(Versioned { version }) => {
                    let problem = format!(
                        "has version {version}, and this walfeed knows only versions {SECTOR} and {JOURNAL}"
                    );
                    return Err(Error::new(format!("{} {problem}", path.display()))
                        .hint("Use the release that wrote it, or a later one."));
                }
                // A crash can tear the line that was being added.
                Err(_) if last.is_some() && lines.peek().is_none() => break,
                Err(cause) => return Err(damaged(cause)),
            }
            let mut state: State = serde_json::from_str(line).map_err(damaged)?;
            self.change_loads(&std::mem::take(&mut state.loads));
            last = Some(state);
        }
        self.unsaved.clear();
        Ok(last)
    }

    pub fn loads(&self) -> &Loads {
        &self.loads
    }

    /// They are saved with the next state.
    pub fn change_loads(&mut self, changes: &[Change]) {
        self.loads.change(changes);
        self.unsaved.extend_from_slice(changes);
    }

    pub fn write(&mut self, state: &mut State) -> Result<()> {
        if !self.unsaved.is_empty() || state.phase == Phase::Output {
            state.version = JOURNAL;
            state.rotations.get_or_insert(0);
        }
        let _wait = self.control.wait(DISK);
        let written =
            if state.version == SECTOR { self.overwrite(state) } else { self.append(state) };
        written.context(|| format!("could not write {}", self.path.display()))
    }

    fn overwrite(&self, state: &State) -> io::Result<()> {
        let mut sector = [b' '; SECTOR_BYTES];
        serde_json::to_writer(&mut sector[..SECTOR_BYTES - 1], state)?;
        sector[SECTOR_BYTES - 1] = b'\n';
        self.file.write_all_at(&sector, 0)?;
        // An editor may have added a byte-order mark or a carriage return.
        if self.file.metadata()?.len() > SECTOR_BYTES as u64 {
            self.file.set_len(SECTOR_BYTES as u64)?;
        }
        self.file.sync_data()
    }

    /// After a failure, the next call writes the journal anew.
    fn append(&mut self, state: &mut State) -> io::Result<()> {
        let journal = self.journal.take().filter(|&(len, first)| len < 2 * first + MIN_GROWTH);
        let changes = std::mem::take(&mut self.unsaved);
        state.loads = if journal.is_some() { changes } else { self.loads.as_changes() };
        let line = serde_json::to_vec(state);
        state.loads = Vec::new();
        let line = [&line?[..], b"\n"].concat();
        let added = line.len() as u64;
        self.journal = Some(match journal {
            Some((len, first)) => {
                self.file.write_all_at(&line, len).and_then(|()| self.file.sync_data())?;
                (len + added, first)
            }
            None => {
                self.file = replace(&self.path, &line)?;
                sync_folder(&self.path).map_err(|error| io::Error::other(error.message))?;
                (added, added)
            }
        });
        Ok(())
    }
}

pub(super) fn read_text(mut file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Puts a new file in the old one's place, already locked. The caller syncs the folder.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<File> {
    let new = path.with_added_extension("new");
    let mut file = File::create(&new)?;
    file.try_lock()?;
    file.write_all(content).and_then(|()| file.sync_all())?;
    fs::rename(&new, path).map(|()| file)
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|path| *path != Path::new("")).unwrap_or(Path::new("."))
}

/// Makes the file's directory entry durable.
pub fn sync_folder(file: &Path) -> Result<()> {
    let folder = folder_of(file);
    let synced = File::open(folder).and_then(|folder| folder.sync_all());
    synced.context(|| format!("could not sync {}", folder.display()))
}
