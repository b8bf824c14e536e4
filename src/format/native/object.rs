//! Writing the fields of an event.

use walfeed_core::json::{self, Buffer};
use walfeed_core::value::number::unsigned;
use walfeed_core::value::time::event_time;
use walfeed_core::{Lsn, write_lsn};

use crate::format::Tag;
use crate::pg::charset::Charset;

/// An object that is being written. Field names are constants that need no escape.
pub(super) struct Object<'a>(pub &'a mut Buffer);

impl<'a> Object<'a> {
    #[inline(always)]
    pub fn event(out: &'a mut Buffer, op: &'static str) -> Self {
        enclose(out, b"{\"op\":\"", op, b"\"");
        Self(out)
    }

    #[inline(always)]
    pub fn tag(&mut self, tag: &Tag) -> &mut Self {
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
    pub fn field(&mut self, name: &'static str) -> &mut Buffer {
        enclose(self.0, b",\"", name, b"\":");
        self.0
    }

    #[inline(always)]
    pub fn number(&mut self, name: &'static str, number: u64) -> &mut Self {
        unsigned(self.field(name), number);
        self
    }

    pub fn boolean(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.field(name).extend(if value { b"true" } else { b"false" });
        self
    }

    #[inline(always)]
    pub fn lsn(&mut self, name: &'static str, lsn: Lsn) -> &mut Self {
        write_lsn(self.field(name), lsn);
        self
    }

    #[inline(always)]
    pub fn time(&mut self, name: &'static str, micros: i64) -> &mut Self {
        event_time(self.field(name), micros);
        self
    }

    /// For text that any role can choose, and that must therefore never stop the stream.
    pub fn lossy_text(&mut self, name: &'static str, bytes: &[u8], charset: &Charset) -> &mut Self {
        json::string(self.field(name), &charset.decode_lossy(bytes), charset.escapes());
        self
    }

    #[inline(always)]
    pub fn end(&mut self) {
        self.0.push(b'}');
    }
}

/// One append, which for constants compiles to a store or two.
#[inline(always)]
fn enclose(out: &mut Buffer, before: &[u8], name: &str, after: &[u8]) {
    out.lend(
        before.len() + name.len() + after.len(),
        #[inline(always)]
        |room| {
            let (start, rest) = room.split_at_mut(before.len());
            let (middle, end) = rest.split_at_mut(name.len());
            start.copy_from_slice(before);
            middle.copy_from_slice(name.as_bytes());
            end.copy_from_slice(after);
            room.len()
        },
    );
}
