//! The file for the events that Kafka will never take: one JSON object a line.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use walfeed_client::error::{Context, Error, Result};
use walfeed_client::state::sync_folder;

use super::record::Origin;

pub struct DeadLetters {
    file: File,
    pub path: PathBuf,
    /// One event can be several records, which are refused one after the other.
    last: Vec<u8>,
}

impl DeadLetters {
    pub fn open(path: &Path) -> Result<Self> {
        if path.exists() && !path.is_file() {
            return Err(Error::new(format!("{} is not a regular file", path.display()))
                .hint("Give [[dead_letter]] a file's name. An event there is nowhere else, so it must be durable."));
        }
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.context(|| format!("could not open {}", path.display()))?;
        sync_folder(path).map(|()| Self { file, path: path.into(), last: Vec::new() })
    }

    /// Returns false if the event is there already.
    pub fn append(&mut self, origin: Origin, topic: Option<&str>, cause: &str) -> Result<bool> {
        let (commit_lsn, seq) = (origin.position.commit_lsn, origin.position.seq);
        let head = json!({"cause": cause, "topic": topic, "commit_lsn": commit_lsn, "seq": seq})
            .to_string();
        let line =
            [&head.as_bytes()[..head.len() - 1], b",\"event\":", origin.event, b"}\n"].concat();
        if line == self.last {
            return Ok(false);
        }
        self.write(&line).map_err(|cause| {
            Error::new(format!("could not write {}: {cause}", self.path.display()))
                .hint("Nothing is lost: put that right, and run the same command again.")
        })?;
        self.last = line;
        Ok(true)
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        // A crash or a full disk may have left half a line.
        let mut last = *b"\n";
        if let Some(offset) = self.file.metadata()?.len().checked_sub(1) {
            self.file.read_exact_at(&mut last, offset)?;
        }
        if last != *b"\n" {
            self.file.write_all(b"\n")?;
        }
        self.file.write_all(line).and_then(|()| self.file.sync_data())
    }
}
