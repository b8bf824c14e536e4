//! walfeed's own format: one JSON object for each event, `op` first.

pub mod message;
pub mod row;
pub mod snapshot;
pub mod table;
pub mod transaction;

use crate::json::{self, Buffer};
use crate::pg::charset::Charset;
use crate::pg::decoding::Lsn;
use crate::value::{self, time};

/// The fields that tie an event to its transaction.
#[derive(Clone, Copy, Default)]
pub struct Tag {
    pub xid: Option<u64>,
    pub subxid: Option<u64>,
    pub commit_lsn: Option<Lsn>,
    pub time: Option<i64>,
    pub seq: Option<u64>,
}

/// An event that is being written. Field names are constants that need no escape.
struct Event<'a>(&'a mut Buffer);

impl<'a> Event<'a> {
    #[inline(always)]
    fn new(out: &'a mut Buffer, op: &'static str) -> Self {
        out.extend(b"{\"op\":\"");
        out.extend(op.as_bytes());
        out.push(b'"');
        Self(out)
    }

    #[inline(always)]
    fn tag(&mut self, tag: &Tag) -> &mut Self {
        if let Some(xid) = tag.xid {
            self.number("xid", xid);
        }
        if let Some(subxid) = tag.subxid {
            self.number("subxid", subxid);
        }
        if let Some(lsn) = tag.commit_lsn {
            self.lsn("commit_lsn", lsn);
        }
        if let Some(time) = tag.time {
            self.time("time", time);
        }
        if let Some(seq) = tag.seq {
            self.number("seq", seq);
        }
        self
    }

    /// Starts a field, whose value the caller writes.
    #[inline(always)]
    fn field(&mut self, name: &'static str) -> &mut Buffer {
        self.0.extend(b",\"");
        self.0.extend(name.as_bytes());
        self.0.extend(b"\":");
        self.0
    }

    #[inline(always)]
    fn number(&mut self, name: &'static str, number: u64) -> &mut Self {
        value::unsigned(self.field(name), number);
        self
    }

    fn boolean(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.field(name).extend(if value { b"true" } else { b"false" });
        self
    }

    #[inline(always)]
    fn lsn(&mut self, name: &'static str, lsn: Lsn) -> &mut Self {
        write_lsn(self.field(name), lsn);
        self
    }

    #[inline(always)]
    fn time(&mut self, name: &'static str, micros: i64) -> &mut Self {
        self.field(name).push(b'"');
        time::event_time(self.0, micros);
        self.0.push(b'"');
        self
    }

    /// For text that any role can choose, and that must therefore never stop the stream.
    fn lossy_text(&mut self, name: &'static str, bytes: &[u8], charset: &Charset) -> &mut Self {
        json::string(self.field(name), &charset.decode_lossy(bytes), charset.escapes());
        self
    }

    #[inline(always)]
    fn end(&mut self) {
        self.0.push(b'}');
    }
}

/// As `pg_lsn` writes it, in quotes.
fn write_lsn(out: &mut Buffer, Lsn(lsn): Lsn) {
    out.window(|window: &mut [u8; 32]| {
        let mut len = 0;
        for (before, half) in [(b'"', (lsn >> 32) as u32), (b'/', lsn as u32)] {
            let zeros = (half | 1).leading_zeros() / 4;
            window[len] = before;
            window[len + 1..][..8].copy_from_slice(&hex_digits(half << (zeros * 4)));
            len += 9 - zeros as usize;
        }
        window[len] = b'"';
        len + 1
    });
}

/// All eight at once: each nibble is spread to a byte of its own, and letters get 7 more.
fn hex_digits(n: u32) -> [u8; 8] {
    const EACH: u64 = u64::MAX / 255;
    let n = u64::from(n);
    let n = (n | n << 16) & 0x0000_FFFF_0000_FFFF;
    let n = (n | n << 8) & 0x00FF_00FF_00FF_00FF;
    let nibbles = (n | n << 4) & (EACH * 15);
    let letters = (nibbles + EACH * 6) >> 4 & EACH;
    (nibbles + EACH * u64::from(b'0') + letters * 7).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_has_no_leading_zeros() {
        for lsn in [0, 0xF, 0x10, 0x1A2B3C8, 1 << 32, 0xAB_0000_00CD, u64::MAX] {
            let mut out = Buffer::default();
            write_lsn(&mut out, Lsn(lsn));
            assert_eq!(out.bytes(), format!("\"{:X}/{:X}\"", lsn >> 32, lsn as u32).as_bytes());
        }
    }
}
