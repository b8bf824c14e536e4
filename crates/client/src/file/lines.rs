//! The file of events: buffered appends, and truncation to the last whole
//! [unit](crate::sink::Sink).

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use walfeed_core::Lsn;

use crate::control::Control;
use crate::error::{Error, Result};
use crate::event::{Event, Op};
use crate::state::DISK;

const BUFFER_BYTES: usize = 256 << 10;
const WRITEBACK_BYTES: u64 = 1 << 20;
/// Enough for the position and the time of a commit.
const ENDING_BYTES: u64 = 80;

pub struct Lines {
    file: File,
    path: PathBuf,
    /// What follows the first `written` bytes.
    buffer: Vec<u8>,
    written: u64,
    /// Where the last whole unit ends, perhaps within the buffer.
    whole: u64,
    synced: u64,
    /// Whole units were cut off after a failed sync.
    pub has_lost_units: bool,
    control: Control,
}

impl Lines {
    /// Unless the file is new, go on with [`Lines::recover`].
    pub fn open(path: &Path, control: &Control) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|cause| failed("open", path, &cause))?;
        Ok(Self {
            file,
            path: path.into(),
            buffer: Vec::new(),
            written: 0,
            whole: 0,
            synced: 0,
            has_lost_units: false,
            control: control.clone(),
        })
    }

    /// Keeps the whole units that follow the synced part, and cuts the rest. Returns the end of the
    /// last of them, or 0/0, and the number of bytes cut. Only the native format shows where units end.
    pub fn recover(&mut self, synced: u64) -> Result<(Lsn, u64)> {
        (self.synced, self.whole) = (synced, synced);
        let end = self.scan().map_err(|cause| failed("read", &self.path, &cause))?;
        let cut_bytes = self.written - self.whole;
        self.cut(self.whole)?;
        Ok((end, cut_bytes))
    }

    fn scan(&mut self) -> io::Result<Lsn> {
        self.written = self.file.metadata()?.len();
        let mut reader = BufReader::new(&self.file);
        let mut offset = reader.seek(SeekFrom::Start(self.whole))?;
        let (mut line, mut end) = (Vec::new(), Lsn::default());
        loop {
            line.clear();
            offset += reader.read_until(b'\n', &mut line)? as u64;
            // A power cut can leave a hole of zeros before lines that did reach the disk.
            let json = line.strip_suffix(b"\n").filter(|json| !json.contains(&0));
            let Some(Ok(event)) = json.map(Event::new) else { return Ok(end) };
            if event.op() == Op::Commit || event.is_outside_transaction() {
                let Ok(position) = event.end_lsn() else { return Ok(end) };
                (self.whole, end) = (offset, position);
            }
        }
    }

    #[inline]
    pub fn append(&mut self, json: &[u8]) -> Result<()> {
        if self.buffer.len() + json.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        if json.len() >= BUFFER_BYTES {
            self.written += self.write(json)?;
        } else {
            self.buffer.extend_from_slice(json);
        }
        self.buffer.push(b'\n');
        Ok(())
    }

    pub fn mark_whole(&mut self) {
        self.whole = self.written + self.buffer.len() as u64;
    }

    pub fn whole_len(&self) -> u64 {
        self.whole
    }

    /// Drops all after this length, which is the end of a unit.
    pub fn cut(&mut self, length: u64) -> Result<()> {
        self.buffer.truncate(length.saturating_sub(self.written) as usize);
        (self.written, self.synced) = (self.written.min(length), self.synced.min(length));
        self.whole = length;
        self.file.set_len(self.written).map_err(|cause| failed("cut", &self.path, &cause))?;
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.written += self.write(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    /// Makes the whole units durable.
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if self.synced < self.whole {
            let _wait = self.control.wait(DISK);
            if let Err(cause) = self.file.sync_data() {
                // After a failed fsync, Linux marks the pages clean although they are not on disk,
                // and the next run would trust them. So cut them off.
                self.has_lost_units = true;
                self.cut(self.synced)?;
                return Err(failed("sync", &self.path, &cause));
            }
            self.synced = self.whole;
        }
        Ok(())
    }

    /// The last few of the first `length` bytes.
    pub fn ending(&self, length: u64) -> Result<String> {
        let mut bytes = vec![0; length.min(ENDING_BYTES) as usize];
        let start = length - bytes.len() as u64;
        let read = self.file.read_exact_at(&mut bytes, start);
        read.map_err(|cause| failed("read", &self.path, &cause))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn write(&self, bytes: &[u8]) -> Result<u64> {
        let _wait = self.control.wait(DISK);
        let written = self.file.write_all_at(bytes, self.written);
        written.map_err(|cause| failed("write", &self.path, &cause))?;
        let [start, end] = [self.written, self.written + bytes.len() as u64]
            .map(|offset| offset - offset % WRITEBACK_BYTES);
        if let Some(len) = NonZeroU64::new(end - start) {
            start_writeback(&self.file, start, len);
        }
        Ok(bytes.len() as u64)
    }
}

/// Starts writeback while the stream is read, so that a sync has little left to wait for. On dirty
/// pages, that is all `POSIX_FADV_DONTNEED` does.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File, start: u64, len: NonZeroU64) {
    _ = rustix::fs::fadvise(file, start, Some(len), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: u64, _: NonZeroU64) {}

fn failed(verb: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(format!("could not {verb} {}: {cause}", path.display()))
        .hint("Nothing is lost: put that right, and run the same command again.")
}
