//! The sink for standard output. A transaction counts as delivered once it is synced, if that is a
//! file; once it has been read, if it is a pipe; and otherwise once it is written.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use walfeed_client::backlog::Backlog;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Event, Op, Payload, Relation};
use walfeed_client::sink::{Change, LineFormat, LoadSink, Loads, Sink, StoredLoads};
use walfeed_client::source::Source;
use walfeed_client::state::{HasStore, StateFiles, Store};
use walfeed_client::{Control, Lsn};

use super::colour;
use crate::os;

const DESTINATION: &str = "standard output to take the events";

/// `P` is where it keeps the progress of loads.
pub struct StandardOutput<P> {
    out: BufWriter<WatchedFile>,
    is_pipe: bool,
    is_file: bool,
    /// Whether to write `begin` and `commit`.
    wants_framing: bool,
    /// A buffer for the coloured event, on a terminal.
    painted: Option<Vec<u8>>,
    written_bytes: u64,
    backlog: Backlog,
    /// `None` for the native one.
    format: Option<Box<dyn LineFormat>>,
    progress: P,
    /// After a failed fsync, Linux marks the pages clean, and a second would seem to succeed.
    has_failed_to_sync: bool,
    control: Control,
}

pub trait Progress {
    fn stored(&self) -> StoredLoads;
    fn change(&mut self, changes: &[Change]);
    fn release(&mut self) {}
}

/// Without a state file, a load outlasts a lost connection but not the command.
impl Progress for Loads {
    fn stored(&self) -> StoredLoads {
        self.stored()
    }

    fn change(&mut self, changes: &[Change]) {
        self.change(changes);
    }
}

impl Progress for StateFiles {
    fn stored(&self) -> StoredLoads {
        self.stored_loads()
    }

    fn change(&mut self, changes: &[Change]) {
        self.change_loads(changes);
    }

    fn release(&mut self) {
        self.release();
    }
}

/// Reports each write as a wait, since it blocks while a pipe is full or a terminal is paused.
struct WatchedFile(File, Control);

impl Write for WatchedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _wait = self.1.wait(DESTINATION);
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<P: Progress> StandardOutput<P> {
    pub fn new(
        wants_framing: bool,
        format: Option<Box<dyn LineFormat>>,
        progress: P,
        control: &Control,
    ) -> Result<Self> {
        if os::stdout_was_closed() {
            return Err(Error::new("standard output is closed, so the events would be lost")
                .hint("Redirect it, or use --file. To discard them on purpose, use > /dev/null."));
        }
        // `io::Stdout` is line-buffered, and would scan everything for line breaks.
        let mut file = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
        let kind = file.metadata().map_err(failed)?.file_type();
        if kind.is_file() && ends_within_a_line().unwrap_or(false) {
            file.write_all(b"\n").map_err(failed)?;
        }
        let refuses_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Ok(Self {
            painted: (file.is_terminal() && !refuses_colour).then(Vec::new),
            out: BufWriter::with_capacity(64 << 10, WatchedFile(file, control.clone())),
            is_pipe: kind.is_fifo(),
            is_file: kind.is_file(),
            wants_framing,
            written_bytes: 0,
            backlog: Backlog::new(DESTINATION, control),
            format,
            progress,
            has_failed_to_sync: false,
            control: control.clone(),
        })
    }

    /// Waits until every unit has been delivered.
    fn drain(&mut self) -> Result<()> {
        self.sync()?;
        while !self.backlog.is_empty() {
            std::thread::sleep(Duration::from_micros(200));
            self.control.stop.check()?;
            self.delivered()?;
        }
        Ok(())
    }

    /// The end of the last unit that has left the buffer and is durable.
    fn delivered(&mut self) -> Result<Lsn> {
        if self.is_file && !self.backlog.is_empty() {
            let _wait = self.control.wait(DESTINATION);
            let synced = self.out.get_ref().0.sync_data();
            self.has_failed_to_sync |= synced.is_err();
            synced.map_err(failed)?;
        }
        let unread = if self.is_pipe { self.unread_bytes().map_err(failed)? } else { 0 };
        let on_the_way = unread + self.out.buffer().len() as u64;
        Ok(self.backlog.delivered(self.written_bytes.saturating_sub(on_the_way)))
    }

    fn unread_bytes(&self) -> io::Result<u64> {
        let pipe = &self.out.get_ref().0;
        let mut state = [PollFd::new(pipe, PollFlags::OUT)];
        rustix::io::retry_on_intr(|| poll(&mut state, Some(&Timespec::default())))?;
        if state[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(rustix::io::ioctl_fionread(pipe)?)
    }
}

impl<P: Progress> Sink for StandardOutput<P> {
    fn open(&mut self, source: &Source) -> Result<Lsn> {
        self.format.iter_mut().for_each(|format| format.open(source));
        Ok(self.backlog.end())
    }

    fn begin_snapshot(&mut self, position: Lsn) -> Result<()> {
        self.format.iter_mut().for_each(|format| format.begin_snapshot(position));
        Ok(())
    }

    fn watches_relations(&self) -> bool {
        self.format.is_some()
    }

    fn recall_relation(&mut self, relation: Payload<Relation>) -> Result<()> {
        if self.format.is_some() { self.write(relation.event()) } else { Ok(()) }
    }

    fn write(&mut self, event: Event) -> Result<()> {
        let mut write_line = |line: &[u8]| {
            self.out.write_all(line).and_then(|()| self.out.write_all(b"\n")).map_err(failed)?;
            self.written_bytes += line.len() as u64 + 1;
            Ok(())
        };
        match (&mut self.format, &mut self.painted) {
            (Some(format), _) => format.write(event, &mut write_line),
            _ if !self.wants_framing && matches!(event.op(), Op::Begin | Op::Commit) => Ok(()),
            (None, Some(painted)) => {
                painted.clear();
                colour::paint(event, painted);
                write_line(painted)
            }
            (None, None) => write_line(event.json()),
        }
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.backlog.push(self.written_bytes, end);
        Ok(())
    }

    fn abandon(&mut self) -> Result<()> {
        self.flush()
    }

    fn release(&mut self) {
        self.progress.release();
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(failed)
    }

    fn sync(&mut self) -> Result<Lsn> {
        self.flush().and_then(|()| self.delivered())
    }

    fn salvage(&mut self) -> Result<Lsn> {
        if self.has_failed_to_sync {
            return Ok(Lsn::default());
        }
        if self.flush().is_err() {
            return self.delivered();
        }
        self.drain().map(|()| self.backlog.end())
    }

    fn how_to_load(&self) -> String {
        "To load a table, run once with [[reload]] TABLE. To load every table now, and later each \
         that needs it, use [[snapshot]]=incremental and [[state]]."
            .into()
    }
}

impl HasStore for StandardOutput<StateFiles> {
    fn store(&mut self) -> &mut dyn Store {
        &mut self.progress
    }
}

impl<P: Progress> LoadSink for StandardOutput<P> {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(self.progress.stored())
    }

    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        self.progress.change(&changes);
        Ok(())
    }

    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()> {
        self.end_unit(self.backlog.end())?;
        self.drain().and_then(|()| self.note_loads(changes))
    }
}

/// A failed write can leave half a line at the end, to which the next event must not be joined.
fn ends_within_a_line() -> io::Result<bool> {
    // The descriptor itself is open only for writing.
    let (file, mut last) = (File::open("/dev/stdout")?, [0]);
    let Some(offset) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    file.read_exact_at(&mut last, offset).map(|()| last != *b"\n")
}

fn failed(cause: io::Error) -> Error {
    Error::new(match cause.kind() {
        io::ErrorKind::BrokenPipe => "standard output was closed".into(),
        _ => format!("could not write to standard output: {cause}"),
    })
}
