//! An event's JSON and its kind. The plugin writes `op` first and no spaces, so both the kind and
//! the WAL positions are found without a JSON parser, and a row's values are never looked at.

use serde::Deserialize;
use walfeed_core::Lsn;

use super::members::Members;
use crate::error::{Context, Error, Result};
use crate::op::Op;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) head: Head,
    pub(super) json: &'a [u8],
}

/// What the start of an event, such as `{"op":"insert"`, says, and its length.
#[derive(Clone, Copy)]
pub(super) struct Head {
    op: Op,
    len: usize,
}

const START: &[u8] = b"{\"op\":\"";

impl<'a> Event<'a> {
    #[inline]
    pub fn new(json: &'a [u8]) -> Result<Self> {
        let name = json
            .strip_prefix(START)
            .filter(|rest| rest.ends_with(b"}"))
            .and_then(|rest| Some(&rest[..rest.iter().position(|&byte| byte == b'"')?]))
            .ok_or_else(|| malformed(json))?;
        Ok(Self { head: Head { op: Op::named(name), len: START.len() + name.len() + 1 }, json })
    }

    #[inline]
    pub fn op(self) -> Op {
        self.head.op
    }

    /// The value of the field `op`.
    pub fn op_name(self) -> &'a [u8] {
        &self.json[START.len()..self.head.len - 1]
    }

    /// The whole object, without a line break.
    #[inline]
    pub fn json(self) -> &'a [u8] {
        self.json
    }

    /// `{"op":"insert"`, and all that follows it. Fields can be added between the two.
    pub fn split(self) -> (&'a [u8], &'a [u8]) {
        self.json.split_at(self.head.len)
    }

    #[inline]
    pub fn members(self) -> Members<'a> {
        Members::of(self.json)
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Result<T> {
        serde_json::from_slice(self.json).context(|| malformed(self.json).message)
    }

    /// The string after a pattern such as `,"end_lsn":"`, for a field that has no escapes. The
    /// search is from the end, because a message's content comes earlier and could hold the same.
    pub(super) fn last_string(self, pattern: &[u8]) -> Result<&'a str> {
        let find = || {
            let start = memchr::memrchr_iter(b',', self.json)
                .find(|&at| self.json[at..].starts_with(pattern))?;
            let text = self.json[start + pattern.len()..].split(|&byte| byte == b'"').next()?;
            str::from_utf8(text).ok()
        };
        find().ok_or_else(|| malformed(self.json))
    }

    fn lsn(self, pattern: &[u8]) -> Result<Lsn> {
        self.last_string(pattern)?.parse().map_err(|_| malformed(self.json))
    }

    /// Of a `commit`, or of an event that is outside any transaction.
    pub fn end_lsn(self) -> Result<Lsn> {
        self.lsn(b",\"end_lsn\":\"")
    }

    /// Of a `begin` or a `commit`.
    pub fn commit_lsn(self) -> Result<Lsn> {
        self.lsn(b",\"commit_lsn\":\"")
    }

    /// Of a `begin`.
    pub fn xid(self) -> Result<u64> {
        take_number(self.split().1, b",\"xid\":").0.ok_or_else(|| malformed(self.json))
    }

    /// Of a `begin`: when it committed at the source. A transaction that was replayed from elsewhere
    /// has its origin's time instead.
    pub fn local_commit_time(self) -> Option<jiff::Timestamp> {
        let is_local = self.members().get(b"\"origin\"").is_none();
        self.last_string(b",\"time\":\"").ok().filter(|_| is_local)?.parse().ok()
    }

    /// Whether it is a `progress` event or a non-transactional message.
    #[inline]
    pub fn is_outside_transaction(self) -> bool {
        self.op() == Op::Progress
            || self.op() == Op::Message && self.split().1.starts_with(b",\"transactional\":false")
    }
}

/// Splits a number off the start of an event's fields, by a pattern such as `,"xid":`.
pub fn take_number<'a>(fields: &'a [u8], pattern: &[u8]) -> (Option<u64>, &'a [u8]) {
    let Some(rest) = fields.strip_prefix(pattern) else { return (None, fields) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|b| b.is_ascii_digit()).count());
    (str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()), rest)
}

#[cold]
fn malformed(json: &[u8]) -> Error {
    let start = String::from_utf8_lossy(&json[..json.len().min(80)]);
    Error::new(format!("unexpected event {start}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_cannot_pose_as_a_position() {
        let json = br#"{"op":"message","transactional":false,"prefix":"p","json":{"a":1,"end_lsn":"F/F"},"end_lsn":"1/A"}"#;
        let event = Event::new(json).unwrap();
        assert!(event.is_outside_transaction());
        assert_eq!(event.end_lsn().unwrap(), Lsn(0x1_0000_000A));
    }

    #[test]
    fn other_text_is_an_error() {
        for text in ["", "BEGIN 5", r#"{"op":"}"#, r#"{"op":"commit","xid":1"#] {
            assert!(Event::new(text.as_bytes()).is_err(), "{text}");
        }
    }
}
