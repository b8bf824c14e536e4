//! The records that may have to be sent again: those that are not acknowledged, or with
//! transactions, not committed. They are numbered from 0 in the order of sending.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use walfeed_client::error::{Context, Result};

/// What the allocator and librdkafka add to each record.
const OVERHEAD_BYTES: usize = 256;
/// To allocate for each record is slow, so released buffers are used again, up to these limits.
const MAX_SPARES: usize = 8192;
const MAX_SPARE_BYTES: usize = 2048;
const WRITE_BYTES: usize = 256 << 10;

pub struct Log {
    first: u64,
    /// The oldest records, if a transaction has outgrown the memory.
    spill: Option<Spill>,
    memory: VecDeque<Vec<u8>>,
    spares: Vec<Vec<u8>>,
    bytes: usize,
    folder: PathBuf,
}

/// Each record follows its length.
struct Spill {
    file: File,
    count: u64,
    len: u64,
    /// The index and the offset of the record after the last that was read.
    cursor: (u64, u64),
}

impl Log {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            first: 0,
            spill: None,
            memory: VecDeque::new(),
            spares: Vec::new(),
            bytes: 0,
            folder,
        }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    /// The number of the next record.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first_in_memory() + self.memory.len() as u64
    }

    #[inline]
    pub fn bytes_in_memory(&self) -> usize {
        self.bytes + self.memory.len() * OVERHEAD_BYTES
    }

    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut record = self.spares.pop().unwrap_or_default();
        record.clear();
        write(&mut record);
        self.bytes += record.capacity();
        self.memory.push_back(record);
    }

    /// Quick for the record after the last one that was asked for.
    pub fn get(&mut self, number: u64) -> Result<Vec<u8>> {
        match (number.checked_sub(self.first_in_memory()), &mut self.spill) {
            (None, Some(spill)) => {
                spill.read(number - self.first).context(|| failure(&self.folder))
            }
            (index, _) => Ok(self.memory[index.unwrap_or_default() as usize].clone()),
        }
    }

    /// Forgets the records before this one. They must include all that were spilled.
    #[inline]
    pub fn release(&mut self, number: u64) {
        self.first += self.spill.take().map_or(0, |spill| spill.count);
        while self.first < number
            && let Some(record) = self.memory.pop_front()
        {
            (self.first, self.bytes) = (self.first + 1, self.bytes - record.capacity());
            if record.capacity() <= MAX_SPARE_BYTES && self.spares.len() < MAX_SPARES {
                self.spares.push(record);
            }
        }
    }

    /// Forgets the records from this one on.
    pub fn truncate(&mut self, number: u64) -> Result<()> {
        let kept = number.saturating_sub(self.first_in_memory()) as usize;
        self.memory
            .drain(kept.min(self.memory.len())..)
            .for_each(|record| self.bytes -= record.capacity());
        match &mut self.spill {
            Some(spill) if number < self.first + spill.count => {
                spill.seek(number - self.first).context(|| failure(&self.folder))?;
                (spill.count, spill.len) = spill.cursor;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn spill(&mut self) -> Result<()> {
        let failed = || failure(&self.folder);
        let spill = match &mut self.spill {
            Some(spill) => spill,
            empty => empty.insert(Spill {
                file: tempfile::tempfile_in(&self.folder).context(failed)?,
                count: 0,
                len: 0,
                cursor: (0, 0),
            }),
        };
        let (mut buffer, mut len) = (Vec::new(), spill.len);
        for (index, record) in self.memory.iter().enumerate() {
            buffer.extend((record.len() as u64).to_ne_bytes());
            buffer.extend_from_slice(record);
            if buffer.len() >= WRITE_BYTES || index + 1 == self.memory.len() {
                spill.file.write_all_at(&buffer, len).context(failed)?;
                len += buffer.len() as u64;
                buffer.clear();
            }
        }
        (spill.count, spill.len, self.bytes) = (spill.count + self.memory.len() as u64, len, 0);
        self.memory.clear();
        Ok(())
    }

    #[inline]
    fn first_in_memory(&self) -> u64 {
        self.first + self.spill.as_ref().map_or(0, |spill| spill.count)
    }
}

impl Spill {
    fn read(&mut self, index: u64) -> io::Result<Vec<u8>> {
        self.seek(index)?;
        let start = self.cursor.1 + size_of::<u64>() as u64;
        self.seek(index + 1)?;
        let mut record = vec![0; (self.cursor.1 - start) as usize];
        self.file.read_exact_at(&mut record, start).map(|()| record)
    }

    fn seek(&mut self, index: u64) -> io::Result<()> {
        if index < self.cursor.0 {
            self.cursor = (0, 0);
        }
        while let (passed, offset) = self.cursor
            && passed < index
        {
            let mut len = [0; size_of::<u64>()];
            self.file.read_exact_at(&mut len, offset)?;
            self.cursor = (passed + 1, offset + len.len() as u64 + u64::from_ne_bytes(len));
        }
        Ok(())
    }
}

fn failure(folder: &std::path::Path) -> String {
    format!(
        "could not keep a large Kafka transaction in {}, which [[spool_dir]] chooses",
        folder.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_keep_their_numbers_through_spills_and_cuts() {
        let mut log = Log::new(std::env::temp_dir());
        let record = |number: u64| vec![number as u8; number as usize];
        (0..3).for_each(|number| log.push(|out| out.extend(record(number))));
        log.release(2);
        for number in 3..9 {
            log.push(|out| out.extend(record(number)));
            if number % 3 == 0 {
                log.spill().unwrap();
            }
        }
        assert_eq!(
            [8, 2, 6, 3, 7].map(|number| log.get(number).unwrap()),
            [8, 2, 6, 3, 7].map(record)
        );
        log.truncate(4).unwrap();
        log.push(|out| out.extend(record(40)));
        log.spill().unwrap();
        assert_eq!((log.first(), log.end(), log.get(4).unwrap()), (2, 5, record(40)));
        log.release(5);
        assert_eq!((log.first(), log.end(), log.bytes_in_memory()), (5, 5, 0));
    }
}
