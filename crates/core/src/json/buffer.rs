//! The byte buffer that events are written to.

use crate::error::{Error, SqlState};

/// The server refuses a message of 1 GB; the rest is room for its headers and unsent bytes.
const MAX_LEN: usize = (1 << 30) - (1 << 20);

/// Bytes whose growth fails with a server error, where a `Vec` would abort the process.
#[derive(Default)]
pub struct Buffer {
    /// The content and then initialised spare room, which writers get without it being zeroed.
    room: Vec<u8>,
    /// Narrow, so that the compiler knows that adding to it cannot overflow.
    len: u32,
}

impl Buffer {
    /// What `write` writes to a new buffer.
    pub fn collect(write: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut out = Self::default();
        write(&mut out);
        out.bytes().to_vec()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len()]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.room[..self.len as usize]
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len().min(len) as u32;
    }

    /// Empties the buffer, and gives back memory beyond `keep` that a large value left behind.
    #[inline]
    pub fn reset(&mut self, keep: usize) {
        if self.room.capacity() > keep {
            self.room = Vec::new();
        }
        self.len = 0;
    }

    #[inline]
    pub fn set(&mut self, index: usize, byte: u8) {
        self.bytes_mut()[index] = byte;
    }

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.extend(&[byte]);
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.lend(bytes.len(), |room| {
            room.copy_from_slice(bytes);
            bytes.len()
        });
    }

    /// Lends `len` bytes at the end to `fill`, and keeps as many as it returns. It must
    /// overwrite all that it keeps, since the room still holds bytes of earlier events.
    #[inline(always)]
    pub fn lend(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> usize) {
        let start = self.len();
        let room = match self.room.get_mut(start..start + len) {
            Some(room) => room,
            None => &mut self.grow(len)[..len],
        };
        self.len = (start + fill(room)) as u32;
    }

    /// Lends a size known at compile time, which turns the writes into plain stores.
    #[inline(always)]
    pub fn window<const N: usize>(&mut self, fill: impl FnOnce(&mut [u8; N]) -> usize) {
        self.lend(
            N,
            #[inline(always)]
            |room| fill(room.try_into().expect("it is N long")),
        );
    }

    /// A [`Buffer::window`] between quotes, for text that needs no escape.
    #[inline(always)]
    pub fn quoted_window<const N: usize>(&mut self, fill: impl FnOnce(&mut [u8; N]) -> usize) {
        self.lend(
            N + 2,
            #[inline(always)]
            |room| {
                room[0] = b'"';
                let len = fill((&mut room[1..=N]).try_into().expect("it is N long"));
                room[len + 1] = b'"';
                len + 2
            },
        );
    }

    #[inline(always)]
    pub fn snippet<const N: usize>(&mut self, snippet: &Snippet<N>) {
        match snippet {
            Snippet::Short { bytes, len } => self.window(|window| {
                *window = *bytes;
                usize::from(*len)
            }),
            Snippet::Long(bytes) => self.extend(bytes),
        }
    }

    /// Returns the room after the content, now at least `more` bytes.
    #[cold]
    #[inline(never)]
    fn grow(&mut self, more: usize) -> &mut [u8] {
        // Memory that is allocated but not yet touched costs nothing.
        const TOUCHED_AHEAD: usize = 64 * 1024;
        let (len, needed) = (self.len(), self.len().saturating_add(more));
        if needed > MAX_LEN {
            Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "event exceeds the limit of 1 GB")
                .hint("Set the option \"max-value-bytes\" to leave large values out, or leave the column out with EXCEPT in \"tables\".")
                .throw();
        }
        if needed > self.room.capacity() {
            let capacity = needed.max(self.room.capacity() * 2).min(MAX_LEN);
            if self.room.try_reserve_exact(capacity - self.room.len()).is_err() {
                Error::out_of_memory().throw();
            }
        }
        self.room.resize(self.room.capacity().min(needed + TOUCHED_AHEAD), 0);
        &mut self.room[len..]
    }
}

/// Writes into a window at `at`, and returns where the bytes end.
#[inline(always)]
pub fn put<const N: usize>(window: &mut [u8], at: usize, bytes: [u8; N]) -> usize {
    window[at..at + N].copy_from_slice(&bytes);
    at + N
}

/// Bytes that are written again and again, such as `,"name":`. Up to `N` are copied without a call.
#[derive(Clone)]
pub enum Snippet<const N: usize = 32> {
    Short { bytes: [u8; N], len: u8 },
    Long(Box<[u8]>),
}

impl<const N: usize> Snippet<N> {
    pub fn new(text: &[u8]) -> Self {
        let mut bytes = [0; N];
        match (bytes.get_mut(..text.len()), u8::try_from(text.len())) {
            (Some(start), Ok(len)) => {
                start.copy_from_slice(text);
                Self::Short { bytes, len }
            }
            _ => Self::Long(text.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snippet_of_any_length_is_written_whole() {
        for len in 0..100 {
            let bytes: Vec<u8> = (0..len).collect();
            assert_eq!(Buffer::collect(|out| out.snippet(&Snippet::<32>::new(&bytes))), bytes);
        }
    }

    #[test]
    fn growth_past_the_limit_is_an_error() {
        let thrown =
            std::panic::catch_unwind(|| Buffer::default().lend(1 << 30, |_| 0)).unwrap_err();
        let error = thrown.downcast::<Error>().unwrap();
        assert_eq!(error.report().state, SqlState::PROGRAM_LIMIT_EXCEEDED);
    }
}
