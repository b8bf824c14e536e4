//! Turns the server's events into the sink's units. It spools streamed and prepared transactions
//! until they commit.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use walfeed_core::Lsn;

use super::deliver::Delivery;
use super::spool::Spool;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::event::{Event, Op};
use crate::sink::Sink;

pub struct Assembler<'a> {
    pub delivery: Delivery<'a>,
    client: &'a Client,
    /// Streamed and prepared transactions, by xid.
    pending: HashMap<u64, Spool>,
    /// The pending transaction whose events are coming.
    spooling: Option<(u64, Spool)>,
    keep_xid: bool,
}

/// The fields of the events that frame streamed and prepared transactions.
#[derive(Deserialize)]
struct Frame<'a> {
    xid: u64,
    subxid: Option<u64>,
    /// Only `stream_start` has this.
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

impl<'a> Assembler<'a> {
    pub fn new(client: &'a Client, delivery: Delivery<'a>) -> Self {
        Self {
            delivery,
            client,
            pending: HashMap::new(),
            spooling: None,
            keep_xid: client.settings.options.includes("xid"),
        }
    }

    #[inline]
    pub fn accept(&mut self, event: Event, sink: &mut impl Sink) -> Result<()> {
        if event.op() == Op::Unknown && self.accept_frame(event, sink)? {
            return Ok(());
        }
        match &mut self.spooling {
            Some((_, spool)) => spool.push(event),
            None => self.delivery.accept(event, sink),
        }
    }

    /// Returns false unless the event frames a streamed or prepared transaction.
    fn accept_frame(&mut self, event: Event, sink: &mut impl Sink) -> Result<bool> {
        // Each of these tells the confirmer of all that came before it.
        self.delivery.release(sink)?;
        match event.op_name() {
            b"stream_start" | b"begin_prepare" => self.start_spooling(event.parse()?)?,
            b"stream_stop" => self.pending.extend(self.spooling.take()),
            b"prepare" | b"stream_prepare" => {
                let frame: Frame = event.parse()?;
                self.pending.extend(self.spooling.take());
                self.delivery.confirmer.prepare(frame.xid, frame.prepare_lsn);
            }
            b"stream_abort" | b"rollback_prepared" => self.abort(event.parse()?),
            b"stream_commit" | b"commit_prepared" => self.commit(event.parse()?, sink)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn start_spooling(&mut self, frame: Frame) -> Result<()> {
        let spool = match frame.first {
            Some(false) => self.pending.remove(&frame.xid).ok_or_else(|| {
                Error::new(format!("transaction {} was streamed without its start", frame.xid))
            })?,
            _ => Spool::new(&self.client.settings.spool_dir, frame.origin.map(RawValue::to_string)),
        };
        if frame.first.is_none() {
            self.delivery.confirmer.begin();
        }
        self.spooling = Some((frame.xid, spool));
        Ok(())
    }

    fn abort(&mut self, frame: Frame) {
        match (frame.subxid, self.pending.get_mut(&frame.xid)) {
            (Some(subxid), Some(spool)) => spool.abort_subtransaction(subxid),
            (Some(_), None) => {}
            (None, _) => {
                self.pending.remove(&frame.xid);
                self.delivery.confirmer.resolve(frame.xid);
            }
        }
    }

    /// Delivers a spooled transaction as an ordinary one. If there is no spool, it was empty, or
    /// the sink got it on an earlier connection and the slot has since passed its PREPARE.
    fn commit(&mut self, frame: Frame, sink: &mut impl Sink) -> Result<()> {
        let Frame { xid, commit_lsn, end_lsn, time, .. } = frame;
        let Some(spool) = self.pending.remove(&xid) else {
            self.delivery.confirmer.resolve(xid);
            return Ok(());
        };
        let ids = format!(r#""xid":{xid},"commit_lsn":"{commit_lsn}""#);
        let origin = spool.origin.as_ref().map(|name| format!(r#","origin":{name}"#));
        let origin = origin.unwrap_or_default();
        // As in the plugin, a transaction with nothing to send sends nothing.
        let mut begin = Some(format!(r#"{{"op":"begin",{ids},"time":"{time}"{origin}}}"#));
        spool.replay(self.keep_xid, |event| {
            self.client.control.stop.check()?;
            if let Some(begin) = begin.take() {
                self.delivery.accept(Event::new(begin.as_bytes())?, sink)?;
            }
            self.delivery.accept(event, sink)
        })?;
        if begin.is_none() {
            let commit =
                format!(r#"{{"op":"commit",{ids},"end_lsn":"{end_lsn}","time":"{time}"}}"#);
            self.delivery.accept(Event::new(commit.as_bytes())?, sink)?;
            self.delivery.release(sink)?;
        }
        self.delivery.confirmer.resolve(xid);
        Ok(())
    }
}
