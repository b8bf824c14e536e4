//! The events that frame transactions.

use walfeed_core::Buffer;

use super::Native;
use super::object::Object;
use crate::format::{Outcome, TwoPhase};
use crate::pg::catalog::origin_name;

#[inline(always)]
pub(super) fn commit(mut event: Object, commit: &Outcome) {
    event.number("xid", commit.xid).lsn("commit_lsn", commit.lsn);
    event.lsn("end_lsn", commit.end_lsn).time("time", commit.time).end();
}

impl Native {
    pub(super) fn begin(&self, out: &mut Buffer, commit: &Outcome) {
        let mut event = Object::event(out, "begin");
        event.number("xid", commit.xid).lsn("commit_lsn", commit.lsn).time("time", commit.time);
        self.end_with_origin(event, commit.origin);
    }

    pub(super) fn stream_start(&self, out: &mut Buffer, xid: u64, first: bool, origin: u16) {
        let mut event = Object::event(out, "stream_start");
        event.number("xid", xid).boolean("first", first);
        self.end_with_origin(event, origin);
    }

    pub(super) fn two_phase(
        &self,
        out: &mut Buffer,
        step: TwoPhase,
        outcome: &Outcome,
        gid: &[u8],
    ) {
        let op = match step {
            TwoPhase::Begin => "begin_prepare",
            TwoPhase::Prepare { streamed: false } => "prepare",
            TwoPhase::Prepare { streamed: true } => "stream_prepare",
            TwoPhase::Commit => "commit_prepared",
            TwoPhase::Rollback { .. } => "rollback_prepared",
        };
        let mut event = Object::event(out, op);
        event.number("xid", outcome.xid).lossy_text("gid", gid, &self.charset);
        match step {
            TwoPhase::Begin => {
                event.lsn("prepare_lsn", outcome.lsn).time("time", outcome.time);
                return self.end_with_origin(event, outcome.origin);
            }
            TwoPhase::Prepare { .. } => event.lsn("prepare_lsn", outcome.lsn),
            TwoPhase::Commit => event.lsn("commit_lsn", outcome.lsn),
            TwoPhase::Rollback { prepare_end, prepare_time } => {
                event.lsn("prepare_end_lsn", prepare_end).time("prepare_time", prepare_time)
            }
        };
        event.lsn("end_lsn", outcome.end_lsn).time("time", outcome.time).end();
    }

    fn end_with_origin(&self, mut event: Object, origin: u16) {
        if let Some(origin) = origin_name(origin) {
            event.lossy_text("origin", &origin, &self.charset);
        }
        event.end();
    }
}
