//! The events of a streamed or prepared transaction, kept until its outcome is known. The file has
//! no name and is never synced: after any interruption the server sends the transaction again.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::SpooledTempFile;

use crate::error::{Context, Result};
use crate::event::{Event, Op, take_number};

/// A transaction up to this size needs no file.
const BUFFER_BYTES: usize = 32 << 10;

pub struct Spool {
    /// The name of its replication origin, as JSON.
    pub origin: Option<String>,
    lines: BufWriter<SpooledTempFile>,
    /// The xids of the subtransactions that rolled back.
    aborted: HashSet<u64>,
    folder: PathBuf,
}

impl Spool {
    pub fn new(folder: &Path, origin: Option<String>) -> Self {
        let file = SpooledTempFile::new_in(BUFFER_BYTES, folder);
        let lines = BufWriter::with_capacity(BUFFER_BYTES, file);
        Self { origin, lines, aborted: HashSet::new(), folder: folder.into() }
    }

    pub fn push(&mut self, event: Event) -> Result<()> {
        let written = self.lines.write_all(event.json()).and_then(|()| self.lines.write_all(b"\n"));
        written.context(|| failure(&self.folder))
    }

    pub fn abort_subtransaction(&mut self, subxid: u64) {
        self.aborted.insert(subxid);
    }

    /// Gives the events that were not rolled back, without the fields `xid` and `subxid` that
    /// streaming added. With `keep_xid`, `xid` stays where the option `include` would have put it.
    pub fn replay(self, keep_xid: bool, mut each: impl FnMut(Event) -> Result<()>) -> Result<()> {
        let failure = || failure(&self.folder);
        let mut file = self.lines.into_inner().context(failure)?;
        file.rewind().context(failure)?;
        let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
        let (mut line, mut plain) = (Vec::new(), Vec::new());
        while file.read_until(b'\n', &mut line).context(failure)? > 0 {
            let event = Event::new(line.trim_ascii_end())?;
            let (head, fields) = event.split();
            let (_, after_xid) = take_number(fields, b",\"xid\":");
            let (subxid, rest) = take_number(after_xid, b",\"subxid\":");
            if subxid.is_none_or(|subxid| !self.aborted.contains(&subxid)) {
                plain.clear();
                plain.extend(head);
                if keep_xid && !matches!(event.op(), Op::Relation | Op::Resync | Op::Ddl) {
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

fn failure(folder: &Path) -> String {
    format!("could not hold a pending transaction in {} (see [[spool_dir]])", folder.display())
}
