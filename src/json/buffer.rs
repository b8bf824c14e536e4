//! The byte buffer that events are written to.

use crate::error::{Error, SqlState};

/// The server refuses a message of 1 GB; the rest is room for its headers and unsent bytes.
const MAX_LEN: usize = (1 << 30) - (1 << 20);

/// A `Vec<u8>` whose growth fails with a server error, where a `Vec` would abort the process.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Empties the buffer, and gives back memory beyond `keep` that a large value left behind.
    #[inline]
    pub fn reset(&mut self, keep: usize) {
        if self.0.capacity() > keep {
            self.0 = Vec::new();
        }
        self.0.clear();
    }

    #[inline]
    pub fn set(&mut self, index: usize, byte: u8) {
        self.0[index] = byte;
    }

    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.extend(&[byte]);
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        let len = self.0.len();
        // SAFETY: the room is reserved, and is initialised before the length covers it.
        unsafe {
            self.0.as_mut_ptr().add(len).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            self.0.set_len(len + bytes.len());
        }
    }

    /// Lends `N` bytes at the end to `fill`, and keeps as many as it returns. A size known at
    /// compile time turns the writes into plain stores.
    #[inline(always)]
    pub fn window<const N: usize>(&mut self, fill: impl FnOnce(&mut [u8; N]) -> usize) {
        self.reserve(N);
        let len = self.0.len();
        // SAFETY: N bytes are reserved and zeroed before they are lent, and no more are kept.
        unsafe {
            let window = self.0.as_mut_ptr().add(len).cast::<[u8; N]>();
            window.write([0; N]);
            let used = fill(&mut *window).min(N);
            self.0.set_len(len + used);
        }
    }

    #[inline]
    pub fn snippet(&mut self, snippet: &Snippet) {
        self.window(|window| {
            *window = snippet.head;
            snippet.head_len
        });
        if !snippet.tail.is_empty() {
            self.extend(&snippet.tail);
        }
    }

    /// Lends the vector to an encoder that appends at most `room` bytes.
    #[inline]
    pub fn lend(&mut self, room: usize) -> &mut Vec<u8> {
        self.reserve(room);
        &mut self.0
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if self.0.capacity() - self.0.len() < more {
            self.grow(more);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, more: usize) {
        let needed = self.0.len().saturating_add(more);
        if needed > MAX_LEN {
            Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "event exceeds the limit of 1 GB")
                .hint("Set the option \"max-value-bytes\" to leave large values out.")
                .throw();
        }
        let capacity = needed.max(self.0.capacity() * 2).min(MAX_LEN);
        if self.0.try_reserve_exact(capacity - self.0.len()).is_err() {
            Error::out_of_memory().throw();
        }
    }
}

/// Bytes that are written again and again, such as `,"name":`, laid out to be copied without a call.
#[derive(Clone)]
pub struct Snippet {
    head: [u8; 32],
    head_len: usize,
    tail: Box<[u8]>,
}

impl Snippet {
    pub fn new(bytes: &[u8]) -> Self {
        let mut head = [0; 32];
        let head_len = bytes.len().min(head.len());
        head[..head_len].copy_from_slice(&bytes[..head_len]);
        Self { head, head_len, tail: bytes[head_len..].into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snippet_of_any_length_is_written_whole() {
        for len in 0..100 {
            let bytes: Vec<u8> = (0..len).collect();
            let mut out = Buffer::default();
            out.snippet(&Snippet::new(&bytes));
            assert_eq!(out.bytes(), bytes);
        }
    }

    #[test]
    fn growth_past_the_limit_is_an_error() {
        let thrown = std::panic::catch_unwind(|| Buffer::default().reserve(1 << 30)).unwrap_err();
        let error = thrown.downcast::<Error>().unwrap();
        assert_eq!(error.report().state, SqlState::PROGRAM_LIMIT_EXCEEDED);
    }
}
