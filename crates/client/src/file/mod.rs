//! The file sink: JSON lines that hold each transaction exactly once.

mod lines;

use std::fs;
use std::path::{Path, PathBuf};

use walfeed_core::Lsn;

use crate::client::Client;
use crate::control::Control;
use crate::error::{Context, Error, Result};
use crate::event::{Event, Payload, Relation};
use crate::selection::may_hash;
use crate::sink::{Change, LineFormat, LoadSink, Sink, StoredLoads};
use crate::source::Source;
use crate::state::{
    Phase, SelectionFile, State, StateFile, StoredSelection, check_file, sync_folder,
};
use lines::Lines;

const NOT_OPEN: &str = "the reader opens a sink before it writes";
const WAS_CHANGED: &str = "was removed, cut or replaced since it was last written";

pub struct FileSettings {
    /// The state is kept beside it, in `PATH.state`.
    pub path: PathBuf,
    /// Start a new file after the unit that reaches this size.
    pub rotate_size: Option<u64>,
}

pub struct FileSink<'a> {
    path: PathBuf,
    rotate_size: Option<u64>,
    may_hash: bool,
    wants_snapshot: bool,
    control: Control,
    /// `None` for the native one.
    format: Option<Box<dyn LineFormat>>,
    selection: StoredSelection<'a>,
    selection_file: SelectionFile,
    /// `None` until the server has answered, so that a mistyped command leaves no files.
    open: Option<Open>,
    /// As of the last connection.
    source: Option<Source>,
}

struct Open {
    state_file: StateFile,
    /// It can be ahead of the state file. Its `length` and `ending` are set by [`Open::save`].
    state: State,
    lines: Lines,
}

impl<'a> FileSink<'a> {
    pub fn new(
        FileSettings { path, rotate_size }: FileSettings,
        format: Option<Box<dyn LineFormat>>,
        client: &'a Client,
    ) -> Self {
        Self {
            format,
            selection: StoredSelection::new(client),
            selection_file: SelectionFile::beside(&path),
            path,
            rotate_size,
            may_hash: may_hash(&client.settings.options),
            wants_snapshot: client.settings.loads_first(),
            control: client.control.clone(),
            open: None,
            source: None,
        }
    }

    fn opened(&mut self) -> &mut Open {
        self.open.as_mut().expect(NOT_OPEN)
    }

    /// Reads the files as a crash may have left them.
    fn recover(&self, source: &Source) -> Result<Open> {
        self.check_is_file()?;
        let state_path = self.path.with_added_extension("state");
        // Locking creates the state file, which a refusal must not leave behind.
        if !state_path.exists() {
            check_file(&state_path)?;
            self.first_state(source)?;
        }
        let mut state_file = StateFile::lock(state_path, &self.control)?;
        let mut state = match state_file.read()? {
            Some(state) => state,
            None => self.first_state(source)?,
        };
        let is_replaced = self.check_state(&state, source)?;
        if state.phase == Phase::Rotating {
            rotate(&self.path, &mut state_file, &mut state)?;
        }
        let mut lines = Lines::open(&self.path, &self.control)?;
        sync_folder(&self.path)?;
        if lines.ending(state.length).ok().as_ref() != Some(&state.ending) {
            return Err(self.refuse(WAS_CHANGED));
        }
        let (last_end, cut_bytes) = lines.recover(state.length)?;
        if cut_bytes > 0 {
            let path = self.path.display();
            self.control.info(format_args!("cut {cut_bytes} unfinished bytes from {path}"));
        }
        state.position = state.position.max(last_end);
        if is_replaced {
            state.move_to(source)?;
            self.control.info(format_args!("{} goes on from the new server", self.path.display()));
        }
        Ok(Open { state_file, state, lines })
    }

    /// Returns whether the source replaces the one that the file came from.
    fn check_state(&self, state: &State, source: &Source) -> Result<bool> {
        if state.phase == Phase::Output {
            return Err(self.refuse("has the state of a run that wrote to standard output"));
        }
        if state.format.as_deref() != self.format_name() {
            let stored = state.format.as_deref().unwrap_or("native");
            return Err(self
                .refuse(format!("is in the format {stored}"))
                .further_hint(format_args!("To go on with this one, give [[format]] {stored}.")));
        }
        state.check_source(source, |problem| self.refuse(problem))
    }

    /// Fails as [`Sink::open`] would, but takes no lock and writes nothing.
    pub fn check(&mut self, source: &Source) -> Result<()> {
        self.check_access()?;
        let state_path = self.path.with_added_extension("state");
        let Some(mut state) = StateFile::peek(&state_path, &self.control)? else {
            return self.first_state(source).map(drop);
        };
        if self.check_state(&state, source)? {
            state.move_to(source)?;
        }
        // A reader may have rotated it since the state was read.
        let is_at_rest = source.holder.is_none() && state.phase != Phase::Rotating;
        if is_at_rest && fs::metadata(&self.path).map_or(0, |file| file.len()) < state.length {
            return Err(self.refuse(WAS_CHANGED));
        }
        self.check_continuity(&state, source)?;
        self.selection.review(&mut self.selection_file, &mut state)
    }

    fn format_name(&self) -> Option<&'static str> {
        self.format.as_ref().map(|format| format.name())
    }

    fn check_is_file(&self) -> Result<()> {
        let path = self.path.display();
        if self.path.is_dir() || self.path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            let example = self.path.join("events.jsonl");
            return Err(Error::new(format!("{path} names a directory"))
                .hint(format!("Give [[file]] a file's name, such as {}.", example.display())));
        }
        if self.path.exists() && !self.path.is_file() {
            return Err(Error::new(format!("{path} is not a regular file"))
                .hint("For a pipe or a device, leave out [[file]] and redirect standard output."));
        }
        Ok(())
    }

    fn first_state(&self, source: &Source) -> Result<State> {
        if fs::metadata(&self.path).is_ok_and(|file| file.len() > 0) {
            return Err(
                self.refuse("is not an empty file, and has no state that says where it ends")
            );
        }
        if self.wants_snapshot && source.slot_position.is_some() {
            return Err(Error::new(format!(
                "slot \"{}\" exists, so it has no snapshot",
                source.slot
            ))
            .hint("Name a new slot, use [[snapshot]]=incremental, or leave the flag out to get its changes only."));
        }
        let mut state = State::new(source);
        state.format = self.format_name().map(Into::into);
        Ok(state)
    }

    /// Fails unless the slot's stream continues exactly where the file ends.
    fn check_continuity(&self, state: &State, source: &Source) -> Result<()> {
        let problem = match (state.phase, source.slot_position) {
            (Phase::Snapshot, None) if self.wants_snapshot => None,
            (Phase::Snapshot, position)
                if position != Some(state.position) || state.length == 0 =>
            {
                Some("holds an interrupted snapshot, which needs [[snapshot]] and no slot".into())
            }
            _ => state.gap(source)?,
        };
        problem.map_or(Ok(()), |problem| Err(self.refuse(problem)))
    }

    fn refuse(&self, problem: impl std::fmt::Display) -> Error {
        let path = self.path.display();
        Error::new(format!("{path} {problem}")).hint(format!(
            "To begin a new file, name another, or move away {path} and {path}.state."
        ))
    }

    fn rotate_if_full(&mut self) -> Result<()> {
        let (Some(limit), Some(open)) = (self.rotate_size, &mut self.open) else { return Ok(()) };
        if open.state.phase == Phase::Streaming && open.lines.whole_len() >= limit {
            open.state.phase = Phase::Rotating;
            open.save()?;
            rotate(&self.path, &mut open.state_file, &mut open.state)?;
            open.lines = Lines::open(&self.path, &self.control)?;
            sync_folder(&self.path)?;
        }
        Ok(())
    }
}

impl Open {
    fn save(&mut self) -> Result<()> {
        self.lines.sync()?;
        self.state.length = self.lines.whole_len();
        self.state.ending = self.lines.ending(self.state.length)?;
        self.state_file.write(&mut self.state)
    }
}

impl Sink for FileSink<'_> {
    fn open(&mut self, source: &Source) -> Result<Lsn> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.recover(source)?,
        };
        self.check_continuity(&open.state, source)?;
        self.selection.review(&mut self.selection_file, &mut open.state)?;
        self.selection.save(&mut self.selection_file)?;
        self.format.iter_mut().for_each(|format| format.open(source));
        self.source = Some(source.clone());
        open.state.timeline = source.timeline;
        if let Some(position) = source.slot_position {
            open.state.position = open.state.position.max(position);
            open.state.phase = Phase::Streaming;
            open.save()?;
        }
        self.open = Some(open);
        self.rotate_if_full()?;
        Ok(self.opened().state.position)
    }

    fn begin_snapshot(&mut self, position: Lsn) -> Result<()> {
        self.format.iter_mut().for_each(|format| format.begin_snapshot(position));
        let Open { state_file, state, lines } = self.opened();
        (state.phase, state.position) = (Phase::Snapshot, position);
        (state.length, state.ending) = (0, String::new());
        state_file.write(state)?;
        lines.cut(0)
    }

    fn how_to_load(&self) -> String {
        self.selection.how_to_load()
    }

    /// To notice another key of the mask `hash`, or for the format.
    fn watches_relations(&self) -> bool {
        self.may_hash || self.format.is_some()
    }

    #[inline]
    fn write(&mut self, event: Event) -> Result<()> {
        self.selection.admit(&mut self.selection_file, event)?;
        let lines = &mut self.open.as_mut().expect(NOT_OPEN).lines;
        match &mut self.format {
            None => lines.append(event.json()),
            Some(format) => format.write(event, &mut |line| lines.append(line)),
        }
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        match self.format {
            None => self.selection.admit(&mut self.selection_file, relation.event()),
            Some(_) => self.write(relation.event()),
        }
    }

    fn refused(&mut self) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        self.selection.forget_if_unused(&mut open.state);
        if open.state.phase != Phase::New {
            open.save()?;
        }
        self.selection.save(&mut self.selection_file)
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        let open = self.opened();
        open.lines.mark_whole();
        open.state.position = end;
        if open.state.phase == Phase::Snapshot { open.save() } else { self.rotate_if_full() }
    }

    fn abandon(&mut self) -> Result<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.lines.cut(open.lines.whole_len()))
    }

    fn check_access(&mut self) -> Result<()> {
        self.check_is_file()?;
        check_file(&self.path)?;
        check_file(&self.path.with_added_extension("state"))
    }

    fn release(&mut self) {
        self.open = None;
    }

    fn flush(&mut self) -> Result<()> {
        self.opened().lines.flush()
    }

    fn sync(&mut self) -> Result<Lsn> {
        let open = self.opened();
        open.lines.sync()?;
        Ok(open.state.position)
    }

    /// After a failed write or sync only the disk knows what it has, so this recovers as if from a
    /// crash.
    fn salvage(&mut self) -> Result<Lsn> {
        let is_cut = self.abandon().is_ok();
        // In another format, recovery keeps only the units that the state counts.
        if let Some(mut open) = self.open.take()
            && (is_cut && self.format.is_some() && !open.lines.has_lost_units)
        {
            _ = open.save();
        }
        let Some(source) = &self.source else { return Ok(Lsn::default()) };
        self.open = Some(self.recover(source)?);
        self.sync()
    }

    fn enter_timeline(&mut self, timeline: u32) -> Result<()> {
        let open = self.opened();
        open.state.timeline = timeline;
        open.save()
    }

    /// The position is stored before the slot moves. Otherwise a slot that advanced while the
    /// tables were idle would later look as if another reader had taken changes from it.
    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        let open = self.opened();
        open.state.position = open.state.position.max(position);
        open.save().map(|()| position)
    }
}

/// Recovery keeps only whole transactions past the state's length, and none follows a step before
/// that is saved. So the file has each chunk once.
impl LoadSink for FileSink<'_> {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(self.opened().state_file.loads().stored())
    }

    /// They are saved at once, since recovery may keep their transaction once it has its `commit`.
    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        let open = self.opened();
        open.state_file.change_loads(&changes);
        open.save()
    }

    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()> {
        self.opened().lines.mark_whole();
        self.note_loads(changes).and_then(|()| self.rotate_if_full())
    }
}

/// Safe to repeat after a crash, since the next file is created only once this has returned.
fn rotate(path: &Path, state_file: &mut StateFile, state: &mut State) -> Result<()> {
    let failed = || format!("could not rotate {}", path.display());
    if fs::exists(path).context(failed)? {
        let count = state.rotations.map(|count| format!(".{count:08}")).unwrap_or_default();
        let name = path.with_added_extension(format!("{:016X}{count}", state.position.0));
        fs::rename(path, name).context(failed)?;
    }
    sync_folder(path)?;
    state.rotations = state.rotations.map(|count| count + 1);
    (state.phase, state.length, state.ending) = (Phase::Streaming, 0, String::new());
    state_file.write(state)
}
