//! The sink for standard output. A transaction counts as delivered once it is synced, if that is a
//! file; once it has been read, if it is a pipe; and otherwise once it is written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use walfeed_client::backlog::Backlog;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Event, Op, TableName};
use walfeed_client::sink::{Change, Entry, LoadSink, Sink, StoredLoads};
use walfeed_client::source::Source;
use walfeed_client::state::AtLeastOnce;
use walfeed_client::{Control, Lsn};

use super::colour;
use crate::os;

const DESTINATION: &str = "standard output to take the events";

pub struct StandardOutput {
    out: BufWriter<WatchedFile>,
    is_pipe: bool,
    is_file: bool,
    /// Whether to write `begin` and `commit`.
    wants_framing: bool,
    /// A buffer for the coloured event, on a terminal.
    painted: Option<Vec<u8>>,
    written_bytes: u64,
    backlog: Backlog,
    /// Without a state file, a load outlasts a lost connection but not the command.
    loads: BTreeMap<TableName, Option<Entry>>,
    /// After a failed fsync, Linux marks the pages clean, and a second would seem to succeed.
    has_failed_to_sync: bool,
    control: Control,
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

impl StandardOutput {
    pub fn new(wants_framing: bool, control: &Control) -> Result<Self> {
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
            loads: BTreeMap::new(),
            has_failed_to_sync: false,
            control: control.clone(),
        })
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

impl Sink for StandardOutput {
    fn open(&mut self, _: &Source) -> Result<Lsn> {
        Ok(self.backlog.end())
    }

    fn write(&mut self, event: Event) -> Result<()> {
        if !self.wants_framing && matches!(event.op(), Op::Begin | Op::Commit) {
            return Ok(());
        }
        let line = match &mut self.painted {
            Some(painted) => {
                painted.clear();
                colour::paint(event, painted);
                painted
            }
            None => event.json(),
        };
        self.out.write_all(line).and_then(|()| self.out.write_all(b"\n")).map_err(failed)?;
        self.written_bytes += line.len() as u64 + 1;
        Ok(())
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.backlog.push(self.written_bytes, end);
        Ok(())
    }

    fn abandon(&mut self) -> Result<()> {
        self.flush()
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

impl AtLeastOnce for StandardOutput {
    fn drain(&mut self) -> Result<()> {
        self.sync()?;
        while !self.backlog.is_empty() {
            std::thread::sleep(Duration::from_micros(200));
            self.control.stop.check()?;
            self.delivered()?;
        }
        Ok(())
    }
}

impl LoadSink for StandardOutput {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        let entries =
            self.loads.iter().filter_map(|(name, entry)| Some((name.clone(), entry.clone()?)));
        Ok(StoredLoads { entries: entries.collect(), ..StoredLoads::default() })
    }

    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        self.loads.extend(changes);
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
