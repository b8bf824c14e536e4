//! A streamed or prepared transaction that waits for its outcome. Its file has no name and is never
//! synced: after any interruption the server sends the transaction again.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::SpooledTempFile;

use super::event::{Event, Op, take_number};
use crate::error::{Context, Result};

/// A transaction up to this size needs no file.
const BUFFER_BYTES: usize = 32 << 10;

pub struct Held {
    /// As JSON.
    pub origin: Option<String>,
    lines: BufWriter<SpooledTempFile>,
    aborted: HashSet<u64>,
    folder: PathBuf,
}

impl Held {
    pub fn new(folder: &Path, origin: Option<String>) -> Self {
        let file = SpooledTempFile::new_in(BUFFER_BYTES, folder);
        let lines = BufWriter::with_capacity(BUFFER_BYTES, file);
        Self { origin, lines, aborted: HashSet::new(), folder: folder.into() }
    }

    pub fn push(&mut self, event: Event) -> Result<()> {
        let written = self.lines.write_all(event.json).and_then(|()| self.lines.write_all(b"\n"));
        written.context(|| trouble(&self.folder))
    }

    pub fn abort_subtransaction(&mut self, subxid: u64) {
        self.aborted.insert(subxid);
    }

    /// Gives the events that survived, as they would be had they not been streamed.
    pub fn replay(self, keep_xid: bool, mut each: impl FnMut(Event) -> Result<()>) -> Result<()> {
        let trouble = || trouble(&self.folder);
        let mut file = self.lines.into_inner().context(trouble)?;
        file.rewind().context(trouble)?;
        let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
        let (mut line, mut plain) = (Vec::new(), Vec::new());
        while file.read_until(b'\n', &mut line).context(trouble)? > 0 {
            let event = Event::new(line.trim_ascii_end())?;
            let (head, fields) = event.split();
            let (_, after_xid) = take_number(fields, b",\"xid\":");
            let (subxid, rest) = take_number(after_xid, b",\"subxid\":");
            if subxid.is_none_or(|subxid| !self.aborted.contains(&subxid)) {
                plain.clear();
                plain.extend(head);
                if keep_xid && !matches!(event.op, Op::Relation | Op::Resync | Op::Ddl) {
                    plain.extend(&fields[..fields.len() - after_xid.len()]);
                }
                plain.extend(rest);
                each(Event::new(&plain)?)?;
            }
            line.clear();
        }
        Ok(())
    }
}

fn trouble(folder: &Path) -> String {
    format!("could not hold a pending transaction in {} (see --spool-dir)", folder.display())
}
