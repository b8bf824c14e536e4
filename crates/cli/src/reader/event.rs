//! Just enough of an event to route it. The plugin writes `op` first and no spaces, so a row's
//! values are never looked at.

use serde::Deserialize;

use crate::error::{Context, Error, Result};
use crate::lsn::Lsn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Begin,
    Commit,
    Insert,
    Update,
    Delete,
    Truncate,
    Message,
    Relation,
    Resync,
    Ddl,
    Progress,
    SnapshotBegin,
    Read,
    SnapshotEnd,
    StreamStart,
    StreamStop,
    StreamAbort,
    StreamCommit,
    BeginPrepare,
    Prepare,
    StreamPrepare,
    CommitPrepared,
    RollbackPrepared,
    /// From a later plugin. It is passed on as part of its transaction.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub op: Op,
    /// The whole object, without a line break.
    pub json: &'a [u8],
    /// Where the value of `op` ends.
    head_len: usize,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn new(json: &'a [u8]) -> Result<Self> {
        const START: &[u8] = b"{\"op\":\"";
        let name = json
            .strip_prefix(START)
            .filter(|rest| rest.ends_with(b"}"))
            .and_then(|rest| Some(&rest[..rest.iter().position(|&byte| byte == b'"')?]))
            .ok_or_else(|| malformed(json))?;
        Ok(Self { op: op(name), json, head_len: START.len() + name.len() + 1 })
    }

    /// `{"op":"insert"` and all that follows it.
    pub fn split(self) -> (&'a [u8], &'a [u8]) {
        self.json.split_at(self.head_len)
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Result<T> {
        serde_json::from_slice(self.json).context(|| malformed(self.json).message)
    }

    /// A position, by a pattern such as `,"end_lsn":"`. It is sought from the end, because a
    /// message's content could hold the same, and comes first.
    fn lsn(self, pattern: &[u8]) -> Result<Lsn> {
        let find = || {
            let start = self.json.windows(pattern.len()).rposition(|bytes| bytes == pattern)?;
            let text = self.json[start + pattern.len()..].split(|&byte| byte == b'"').next()?;
            str::from_utf8(text).ok()?.parse().ok()
        };
        find().ok_or_else(|| malformed(self.json))
    }

    /// Of an event that ends a unit.
    pub fn end_lsn(self) -> Result<Lsn> {
        self.lsn(b",\"end_lsn\":\"")
    }

    /// Of a `begin` or a `commit`.
    pub fn commit_lsn(self) -> Result<Lsn> {
        self.lsn(b",\"commit_lsn\":\"")
    }

    /// Whether it is a unit by itself, outside any transaction.
    pub fn stands_alone(self) -> bool {
        self.op == Op::Progress
            || self.op == Op::Message && self.split().1.starts_with(b",\"transactional\":false")
    }
}

/// Splits a number off the start of an event's fields, by a pattern such as `,"xid":`.
pub fn take_number<'a>(fields: &'a [u8], pattern: &[u8]) -> (Option<u64>, &'a [u8]) {
    let Some(rest) = fields.strip_prefix(pattern) else { return (None, fields) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|b| b.is_ascii_digit()).count());
    (str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()), rest)
}

#[inline]
fn op(name: &[u8]) -> Op {
    match name {
        b"begin" => Op::Begin,
        b"commit" => Op::Commit,
        b"insert" => Op::Insert,
        b"update" => Op::Update,
        b"delete" => Op::Delete,
        b"truncate" => Op::Truncate,
        b"message" => Op::Message,
        b"relation" => Op::Relation,
        b"resync" => Op::Resync,
        b"ddl" => Op::Ddl,
        b"progress" => Op::Progress,
        b"snapshot_begin" => Op::SnapshotBegin,
        b"read" => Op::Read,
        b"snapshot_end" => Op::SnapshotEnd,
        b"stream_start" => Op::StreamStart,
        b"stream_stop" => Op::StreamStop,
        b"stream_abort" => Op::StreamAbort,
        b"stream_commit" => Op::StreamCommit,
        b"begin_prepare" => Op::BeginPrepare,
        b"prepare" => Op::Prepare,
        b"stream_prepare" => Op::StreamPrepare,
        b"commit_prepared" => Op::CommitPrepared,
        b"rollback_prepared" => Op::RollbackPrepared,
        _ => Op::Unknown,
    }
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
        assert!(event.stands_alone());
        assert_eq!(event.end_lsn().unwrap(), Lsn(0x1_0000_000A));
    }

    #[test]
    fn other_text_is_an_error() {
        for text in ["", "BEGIN 5", r#"{"op":"}"#, r#"{"op":"commit","xid":1"#] {
            assert!(Event::new(text.as_bytes()).is_err(), "{text}");
        }
    }
}
