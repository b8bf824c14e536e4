//! From the server's events to the sink's units: holds back streamed and prepared transactions
//! until they commit, and drops what the sink already has.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::confirm::Confirmer;
use super::held::Held;
use super::{Arguments, Event, Op, Sink};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::stop;

pub struct Assembler {
    pub confirmer: Confirmer,
    /// The sink had every unit up to here when the connection began.
    already_held: Lsn,
    is_repeat: bool,
    pending: HashMap<u64, Held>,
    /// The pending transaction whose events are coming.
    filling: Option<(u64, Held)>,
    spool_dir: PathBuf,
    keep_xid: bool,
}

/// The fields of the events that frame streamed and prepared transactions.
#[derive(Deserialize)]
struct Frame<'a> {
    xid: u64,
    subxid: Option<u64>,
    first: Option<bool>,
    #[serde(borrow)]
    origin: Option<&'a RawValue>,
    #[serde(default)]
    prepare_lsn: Lsn,
    #[serde(default)]
    commit_lsn: Lsn,
    #[serde(default)]
    end_lsn: Lsn,
    #[serde(default)]
    time: &'a str,
}

impl Assembler {
    pub fn new(arguments: &Arguments, confirmer: Confirmer, already_held: Lsn) -> Self {
        // Not /tmp, which is often in memory.
        let default = || std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()).into();
        Self {
            confirmer,
            already_held,
            is_repeat: false,
            pending: HashMap::new(),
            filling: None,
            spool_dir: arguments.spool_dir.clone().unwrap_or_else(default),
            keep_xid: arguments.includes("xid"),
        }
    }

    #[inline]
    pub fn accept(&mut self, event: Event, sink: &mut impl Sink) -> Result<()> {
        match event.op {
            Op::StreamStart | Op::BeginPrepare => self.start_filling(event.parse()?),
            Op::StreamStop => {
                self.pending.extend(self.filling.take());
                Ok(())
            }
            Op::Prepare | Op::StreamPrepare => {
                let frame: Frame = event.parse()?;
                self.pending.extend(self.filling.take());
                self.confirmer.prepare(frame.xid, frame.prepare_lsn);
                Ok(())
            }
            Op::StreamAbort | Op::RollbackPrepared => {
                self.abort(event.parse()?);
                Ok(())
            }
            Op::StreamCommit | Op::CommitPrepared => self.release(event.parse()?, sink),
            _ => match &mut self.filling {
                Some((_, held)) => held.push(event),
                None => self.deliver(event, sink),
            },
        }
    }

    #[inline]
    fn deliver(&mut self, event: Event, sink: &mut impl Sink) -> Result<()> {
        let mut end = None;
        if event.op == Op::Begin {
            self.confirmer.begin();
            self.is_repeat = self.confirmer.reached() < self.already_held
                && event.commit_lsn()? < self.already_held;
        } else if event.op == Op::Commit {
            end = Some(event.end_lsn()?);
        } else if event.stands_alone() {
            end = Some(event.end_lsn()?);
            self.is_repeat = end <= Some(self.already_held);
        }
        if !self.is_repeat {
            sink.write(event)?;
        } else if event.op == Op::Relation {
            sink.recall_relation(event)?;
        }
        if let Some(end) = end {
            if !self.is_repeat {
                sink.end_unit(end)?;
            }
            self.confirmer.deliver(end);
        }
        Ok(())
    }

    fn start_filling(&mut self, frame: Frame) -> Result<()> {
        let held = match frame.first {
            Some(false) => self.pending.remove(&frame.xid).ok_or_else(|| {
                Error::new(format!("transaction {} was streamed without its start", frame.xid))
            })?,
            _ => Held::new(&self.spool_dir, frame.origin.map(RawValue::to_string)),
        };
        if frame.first.is_none() {
            self.confirmer.begin();
        }
        self.filling = Some((frame.xid, held));
        Ok(())
    }

    fn abort(&mut self, frame: Frame) {
        match (frame.subxid, self.pending.get_mut(&frame.xid)) {
            (Some(subxid), Some(held)) => held.abort_subtransaction(subxid),
            (Some(_), None) => {}
            (None, _) => {
                self.pending.remove(&frame.xid);
                self.confirmer.resolve(frame.xid);
            }
        }
    }

    /// An unknown transaction was empty, or was delivered before the slot passed its PREPARE.
    fn release(&mut self, frame: Frame, sink: &mut impl Sink) -> Result<()> {
        let Frame { xid, commit_lsn, end_lsn, time, .. } = frame;
        let Some(held) = self.pending.remove(&xid) else {
            self.confirmer.resolve(xid);
            return Ok(());
        };
        let ids = format!(r#""xid":{xid},"commit_lsn":"{commit_lsn}""#);
        let origin = held.origin.as_ref().map(|name| format!(r#","origin":{name}"#));
        let origin = origin.unwrap_or_default();
        // As in the plugin, a transaction with nothing to send sends nothing.
        let mut begin = Some(format!(r#"{{"op":"begin",{ids},"time":"{time}"{origin}}}"#));
        held.replay(self.keep_xid, |event| {
            stop::check()?;
            if let Some(begin) = begin.take() {
                self.deliver(Event::new(begin.as_bytes())?, sink)?;
            }
            self.deliver(event, sink)
        })?;
        if begin.is_none() {
            let commit =
                format!(r#"{{"op":"commit",{ids},"end_lsn":"{end_lsn}","time":"{time}"}}"#);
            self.deliver(Event::new(commit.as_bytes())?, sink)?;
        }
        self.confirmer.resolve(xid);
        Ok(())
    }
}
