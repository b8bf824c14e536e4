//! The file sink: JSON lines that hold each transaction exactly once.

mod lines;
mod selection;
mod state;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use walfeed_core::Lsn;

use crate::client::Client;
use crate::control::Control;
use crate::error::{Context, Error, Result};
use crate::event::{Event, Op, Payload, Relation};
use crate::options::PluginOptions;
use crate::selection::{SelectionGuard, may_hash};
use crate::sink::{Load, Scope, Sink};
use crate::source::Source;
use lines::Lines;
use state::{Phase, State, StateFile};

pub struct FileSettings {
    /// The state is kept beside it, in `PATH.state`.
    pub path: PathBuf,
    /// Start a new file after the unit that reaches this size.
    pub rotate_size: Option<u64>,
    /// Whether `relation` events come only for the sink's own use.
    pub hides_relations: bool,
}

impl FileSettings {
    /// Asks for `relation` events where the sink needs them, to notice another key of the mask `hash`.
    pub fn adjust_options(&mut self, options: &mut PluginOptions) {
        let is_off = options.get("relations").is_none() || options.is_off("relations");
        self.hides_relations = is_off && may_hash(options);
        if self.hides_relations {
            options.set("relations", "on");
        }
    }
}

pub struct FileSink<'a> {
    path: PathBuf,
    rotate_size: Option<u64>,
    hides_relations: bool,
    wants_snapshot: bool,
    control: Control,
    selection: SelectionGuard<'a>,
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
        FileSettings { path, rotate_size, hides_relations }: FileSettings,
        client: &'a Client,
    ) -> Self {
        Self {
            path,
            rotate_size,
            hides_relations,
            wants_snapshot: client.settings.snapshot,
            control: client.control.clone(),
            selection: SelectionGuard::new(client),
            open: None,
            source: None,
        }
    }

    /// A new file owes nothing to a selection that an earlier one of its name left behind.
    fn review_selection(&mut self, state: &mut State) -> Result<()> {
        let path = selection::path_beside(&self.path);
        if state.phase == Phase::New {
            selection::write(&path, None)?;
            state.has_selection = false;
        }
        let lost = |problem| format!("{} {problem}", path.display());
        match selection::read(&path)? {
            None if state.has_selection => self.selection.start_over(lost("is missing"))?,
            Some(text) if !SelectionGuard::can_read(&text) => {
                self.selection.start_over(lost("is damaged"))?
            }
            saved => _ = self.selection.review(saved.as_deref(), &[])?,
        }
        state.has_selection = self.selection.has_selection();
        self.save_selection()
    }

    fn save_selection(&mut self) -> Result<()> {
        let path = selection::path_beside(&self.path);
        self.selection.save(|json| selection::write(&path, json).and_then(|()| sync_folder(&path)))
    }

    #[inline]
    fn admit(&mut self, event: Event) -> Result<()> {
        if self.selection.admit(event, || false)? { self.save_selection() } else { Ok(()) }
    }

    fn opened(&mut self) -> &mut Open {
        self.open.as_mut().expect("the reader opens a sink before it writes")
    }

    /// Reads the files as a crash may have left them.
    fn recover(&self, source: &Source) -> Result<Open> {
        self.check_is_file()?;
        let state_path = self.path.with_added_extension("state");
        // Locking creates the state file, which a refusal must not leave behind.
        if !state_path.exists() {
            self.first_state(source)?;
        }
        let state_file = StateFile::lock(state_path, &self.control)?;
        let mut state = match state_file.read()? {
            Some(state) => state,
            None => self.first_state(source)?,
        };
        let is_replaced = self.check_source(&state, source)?;
        if state.phase == Phase::Rotating {
            rotate(&self.path, &state_file, &mut state)?;
        }
        let mut lines = Lines::open(&self.path, &self.control)?;
        sync_folder(&self.path)?;
        if lines.ending(state.length).ok().as_ref() != Some(&state.ending) {
            return Err(self.refuse("was removed, cut or replaced since it was last written"));
        }
        let (last_end, cut_bytes) = lines.recover(state.length)?;
        if cut_bytes > 0 {
            let path = self.path.display();
            self.control.info(format_args!("cut {cut_bytes} unfinished bytes from {path}"));
        }
        state.position = state.position.max(last_end);
        if is_replaced {
            state.position = source.position_after_upgrade(state.position)?;
            (state.system, state.timeline) = (source.system, source.timeline);
            self.control.info(format_args!("{} goes on from the new server", self.path.display()));
        }
        Ok(Open { state_file, state, lines })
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

    /// Returns whether the source replaces the cluster that the file came from, after `pg_upgrade`.
    fn check_source(&self, state: &State, source: &Source) -> Result<bool> {
        let State { system, slot, .. } = state;
        let is_other_server = *system != source.system;
        let server = if is_other_server { "another" } else { "this" };
        let refusal = || self.refuse(format!("came from slot \"{slot}\" of {server} server"));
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
            .hint("Name a new slot, or leave out [[snapshot]] to get its changes only."));
        }
        Ok(State::new(source))
    }

    /// Fails unless the slot's stream continues exactly where the file ends.
    fn check_continuity(&self, state: &State, source: &Source) -> Result<()> {
        let (end, slot) = (state.position, &source.slot);
        let problem = match (state.phase, source.slot_position) {
            (Phase::New, _) => return Ok(()),
            (Phase::Snapshot, None) if self.wants_snapshot => return Ok(()),
            (Phase::Snapshot, position) if position != Some(end) || state.length == 0 => {
                "holds an interrupted snapshot, which needs [[snapshot]] and no slot".into()
            }
            (_, None) => format!("came from slot \"{slot}\", which no longer exists"),
            (_, Some(position)) if position > end => {
                format!("ends at {end}, but slot \"{slot}\" has moved past that, to {position}")
            }
            _ if !source.has_in_history(state.timeline, end)? => format!(
                "ends at {end} on timeline {}, which is not in this server's history",
                state.timeline
            ),
            _ => return Ok(()),
        };
        Err(self.refuse(problem))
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
            rotate(&self.path, &open.state_file, &mut open.state)?;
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
        self.state_file.write(&self.state)
    }
}

impl Sink for FileSink<'_> {
    fn open(&mut self, source: &Source) -> Result<Lsn> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.recover(source)?,
        };
        self.check_continuity(&open.state, source)?;
        self.review_selection(&mut open.state)?;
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

    fn begin_load(&mut self, load: Load) -> Result<Scope> {
        let Open { state_file, state, lines } = self.opened();
        (state.phase, state.position) = (Phase::Snapshot, load.position);
        (state.length, state.ending) = (0, String::new());
        state_file.write(state)?;
        lines.cut(0).map(|()| Scope::All)
    }

    fn how_to_load(&self) -> String {
        let path = self.path.display();
        format!(
            "To start over with a load, drop the slot, move away {path} and {path}.state, and run \
             again."
        )
    }

    #[inline]
    fn write(&mut self, event: Event) -> Result<()> {
        self.admit(event)?;
        if self.hides_relations && event.op() == Op::Relation {
            return Ok(());
        }
        self.opened().lines.append(event.json())
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        self.admit(relation.event())
    }

    fn refused(&mut self) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        self.selection.forget_if_unused();
        open.state.has_selection = self.selection.has_selection();
        if open.state.phase != Phase::New {
            open.save()?;
        }
        self.save_selection()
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
        _ = self.abandon();
        self.open = None;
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

/// Safe to repeat after a crash, since the next file is created only once this has returned.
fn rotate(path: &Path, state_file: &StateFile, state: &mut State) -> Result<()> {
    let failed = || format!("could not rotate {}", path.display());
    if fs::exists(path).context(failed)? {
        fs::rename(path, path.with_added_extension(format!("{:016X}", state.position.0)))
            .context(failed)?;
    }
    sync_folder(path)?;
    (state.phase, state.length, state.ending) = (Phase::Streaming, 0, String::new());
    state_file.write(state)
}

/// Makes the file's directory entry durable.
fn sync_folder(file: &Path) -> Result<()> {
    let folder = file.parent().filter(|path| *path != Path::new("")).unwrap_or(Path::new("."));
    let synced = File::open(folder).and_then(|folder| folder.sync_all());
    synced.context(|| format!("could not sync {}", folder.display()))
}
