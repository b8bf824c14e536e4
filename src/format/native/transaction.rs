//! The events that frame transactions.

use super::{Event, Tag};
use crate::json::Buffer;
use crate::pg::charset::Charset;
use crate::pg::decoding::Lsn;

/// A transaction's commit, prepare or rollback.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub xid: u64,
    /// The start and the end of its record.
    pub lsn: Lsn,
    pub end_lsn: Lsn,
    pub time: i64,
}

pub fn begin(out: &mut Buffer, commit: &Outcome, origin: Option<&[u8]>, charset: &Charset) {
    let mut event = Event::new(out, "begin");
    event.number("xid", commit.xid).lsn("commit_lsn", commit.lsn).time("time", commit.time);
    end_with_origin(event, origin, charset);
}

pub fn commit(out: &mut Buffer, commit: &Outcome, streamed: bool) {
    // Two calls, so that each name is a constant.
    let mut event =
        if streamed { Event::new(out, "stream_commit") } else { Event::new(out, "commit") };
    event
        .number("xid", commit.xid)
        .lsn("commit_lsn", commit.lsn)
        .lsn("end_lsn", commit.end_lsn)
        .time("time", commit.time)
        .end();
}

pub fn progress(out: &mut Buffer, end_lsn: Lsn) {
    Event::new(out, "progress").lsn("end_lsn", end_lsn).end();
}

pub fn stream_start(
    out: &mut Buffer,
    xid: u64,
    first: bool,
    origin: Option<&[u8]>,
    charset: &Charset,
) {
    let mut event = Event::new(out, "stream_start");
    event.number("xid", xid).boolean("first", first);
    end_with_origin(event, origin, charset);
}

pub fn stream_stop(out: &mut Buffer, xid: u64) {
    Event::new(out, "stream_stop").number("xid", xid).end();
}

pub fn stream_abort(out: &mut Buffer, xid: u64, subxid: Option<u64>) {
    Event::new(out, "stream_abort").tag(&Tag { xid: Some(xid), subxid, ..Tag::default() }).end();
}

/// The events of one prepared transaction.
pub struct Prepared<'a> {
    pub outcome: Outcome,
    pub gid: &'a [u8],
    pub charset: &'a Charset,
}

impl Prepared<'_> {
    fn event<'a>(&self, out: &'a mut Buffer, op: &'static str) -> Event<'a> {
        let mut event = Event::new(out, op);
        event.number("xid", self.outcome.xid).lossy_text("gid", self.gid, self.charset);
        event
    }

    fn end(&self, event: &mut Event) {
        event.lsn("end_lsn", self.outcome.end_lsn).time("time", self.outcome.time).end();
    }

    pub fn begin(&self, out: &mut Buffer, origin: Option<&[u8]>) {
        let mut event = self.event(out, "begin_prepare");
        event.lsn("prepare_lsn", self.outcome.lsn).time("time", self.outcome.time);
        end_with_origin(event, origin, self.charset);
    }

    pub fn prepare(&self, out: &mut Buffer, streamed: bool) {
        let op = if streamed { "stream_prepare" } else { "prepare" };
        self.end(self.event(out, op).lsn("prepare_lsn", self.outcome.lsn));
    }

    pub fn commit(&self, out: &mut Buffer) {
        self.end(self.event(out, "commit_prepared").lsn("commit_lsn", self.outcome.lsn));
    }

    pub fn rollback(&self, out: &mut Buffer, prepare_end: Lsn, prepare_time: i64) {
        let mut event = self.event(out, "rollback_prepared");
        self.end(event.lsn("prepare_end_lsn", prepare_end).time("prepare_time", prepare_time));
    }
}

fn end_with_origin(mut event: Event, origin: Option<&[u8]>, charset: &Charset) {
    if let Some(origin) = origin {
        event.lossy_text("origin", origin, charset);
    }
    event.end();
}
