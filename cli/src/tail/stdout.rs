//! Standard output. A unit counts as delivered once it is synced, if that is a file; once it has
//! been read, if it is a pipe; and otherwise once it is written.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::backlog::Backlog;
use super::colour;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::reader::{Event, Op, Sink, Source};

pub struct StandardOutput {
    out: BufWriter<File>,
    is_pipe: bool,
    is_file: bool,
    wants_framing: bool,
    /// A buffer for the coloured event, on a terminal.
    painted: Option<Vec<u8>>,
    written_bytes: u64,
    backlog: Backlog,
}

impl StandardOutput {
    pub fn new(wants_framing: bool) -> Result<Self> {
        // Rust's own handle looks for line breaks in all that passes.
        let mut file = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
        let kind = file.metadata().map_err(failed)?.file_type();
        if kind.is_file() && ends_within_a_line().unwrap_or(false) {
            file.write_all(b"\n").map_err(failed)?;
        }
        let refuses_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Ok(Self {
            painted: (file.is_terminal() && !refuses_colour).then(Vec::new),
            out: BufWriter::with_capacity(64 << 10, file),
            is_pipe: kind.is_fifo(),
            is_file: kind.is_file(),
            wants_framing,
            written_bytes: 0,
            backlog: Backlog::default(),
        })
    }

    fn unread_bytes(&self) -> io::Result<u64> {
        let pipe = self.out.get_ref();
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
        if !self.wants_framing && matches!(event.op, Op::Begin | Op::Commit) {
            return Ok(());
        }
        let line = match &mut self.painted {
            Some(painted) => {
                painted.clear();
                colour::paint(event, painted);
                painted
            }
            None => event.json,
        };
        self.written_bytes += line.len() as u64 + 1;
        self.out.write_all(line).and_then(|()| self.out.write_all(b"\n")).map_err(failed)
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
        self.flush()?;
        if self.is_file && !self.backlog.is_empty() {
            self.out.get_ref().sync_data().map_err(failed)?;
        }
        let unread = if self.is_pipe { self.unread_bytes().map_err(failed)? } else { 0 };
        Ok(self.backlog.delivered(self.written_bytes.saturating_sub(unread)))
    }
}

/// As a failed write leaves a file. The next event must not be joined to that line.
fn ends_within_a_line() -> io::Result<bool> {
    // The descriptor itself is open only for writing.
    let (file, mut last) = (File::open("/dev/stdout")?, [0]);
    let Some(place) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    file.read_exact_at(&mut last, place).map(|()| last != *b"\n")
}

fn failed(cause: io::Error) -> Error {
    Error::new(match cause.kind() {
        io::ErrorKind::BrokenPipe => "standard output was closed".into(),
        _ => format!("could not write to standard output: {cause}"),
    })
}
