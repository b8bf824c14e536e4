//! The events around changes. A transaction or a streamed block is opened by its first event, so
//! one that has nothing to send sends nothing.
//!
//! A concurrent abort can end any catalog access, and decoding then goes on. So state changes only
//! after the event that it records is whole.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::output::Output;
use super::shapes::Shapes;
use crate::format::native::transaction::{self as events, Outcome, Prepared};
use crate::format::native::{Tag, table};
use crate::options::{Include, Options};
use crate::pg::catalog::origin_name;
use crate::pg::charset::Charset;
use crate::pg::decoding::{Context, Lsn, Position, Source, Step, Transaction, full_xid};
use crate::plan::Plan;

pub(super) struct Framer {
    pub output: Output,
    current: Current,
    /// The streamed transactions that have sent something, and have not ended.
    streams: FxHashMap<u32, Stream>,
    /// What was described in committed transactions.
    shapes: Shapes,
    include: Include,
    transactions: bool,
    progress_interval: Option<Duration>,
    last_progress: Option<Instant>,
    /// The server may report a prepare twice in a row.
    last_prepare: Option<Lsn>,
}

/// The transaction, or the block of one, whose changes are coming.
#[derive(Default)]
struct Current {
    xid: u32,
    is_block: bool,
    is_open: bool,
    first_lsn: Lsn,
    origin: u16,
    /// Its xid is set once it is open. A block knows no more than that.
    outcome: Outcome,
    seq: u64,
}

#[derive(Default)]
struct Stream {
    /// Those that sent something, and have not aborted.
    subtransactions: FxHashSet<u32>,
    shapes: Shapes,
}

impl Framer {
    pub fn new(options: &Options, batch_bytes: usize) -> Self {
        Self {
            output: Output::new(batch_bytes),
            current: Current::default(),
            streams: FxHashMap::default(),
            shapes: Shapes::default(),
            include: options.include,
            transactions: options.transactions,
            progress_interval: options.progress_interval,
            last_progress: None,
            last_prepare: None,
        }
    }

    pub fn was_streamed(&self, xid: u32) -> bool {
        self.streams.contains_key(&xid)
    }

    pub fn xid(&self) -> u32 {
        self.current.xid
    }

    pub fn is_in_block(&self) -> bool {
        self.current.is_block
    }

    /// The origin of the commit or prepare, which a streamed block does not know.
    #[inline]
    pub fn final_origin(&self) -> Option<u16> {
        (!self.current.is_block).then_some(self.current.origin)
    }

    pub fn step(
        &mut self,
        context: &Context,
        transaction: &Transaction,
        step: Step,
        charset: &Charset,
    ) {
        let prepared = || {
            let outcome =
                Outcome { xid: full_xid(transaction.xid()), ..outcome(context, transaction) };
            Prepared { outcome, gid: transaction.gid(), charset }
        };
        match step {
            Step::Begin => self.begin(transaction, outcome(context, transaction), false),
            Step::Commit => self.commit(context),
            Step::StreamStart => self.begin(transaction, Outcome::default(), true),
            Step::StreamStop => self.stop_block(context, transaction),
            Step::StreamAbort { subtransaction } => {
                self.abort_stream(context, transaction.xid(), subtransaction)
            }
            Step::StreamCommit => self.commit_stream(context, transaction),
            // Even an empty prepared transaction is sent: its outcome may come after a restart,
            // when nothing remembers that it was empty.
            Step::BeginPrepare => {
                let prepared = prepared();
                self.begin(transaction, prepared.outcome, false);
                self.current.is_open = true;
                self.shapes.forget();
                let origin = origin_name(transaction.origin());
                self.output.event(context, context.position(), |out| {
                    prepared.begin(out, origin.as_deref())
                });
            }
            Step::Prepare
                if self.last_prepare.replace(transaction.end_lsn())
                    == Some(transaction.end_lsn()) => {}
            // No `begin_prepare` has come for a streamed transaction that sent no block. Nor has
            // one from `ReorderBufferPrepare` of 18.4, for a transaction with nothing to decode.
            Step::Prepare | Step::StreamPrepare => {
                let (prepared, xid) = (prepared(), transaction.xid());
                let streamed = self.streams.remove(&xid).is_some();
                let has_begun = self.current.xid == xid && self.current.is_open;
                if !(streamed || has_begun) {
                    let position = Position { lsn: transaction.first_lsn(), last: true };
                    self.output.event(context, position, |out| prepared.begin(out, None));
                }
                self.current.is_open = false;
                self.two_phase_step(context, |out| prepared.prepare(out, streamed));
            }
            Step::CommitPrepared => self.two_phase_step(context, |out| prepared().commit(out)),
            Step::RollbackPrepared { prepare_end, prepare_time } => {
                self.two_phase_step(context, |out| {
                    prepared().rollback(out, prepare_end, prepare_time)
                });
            }
        }
    }

    /// Makes ready for an event from `source`, and gives the fields that tie it to its block.
    #[inline(always)]
    pub fn open(&mut self, context: &Context, source: Source, charset: &Charset) -> Tag {
        if self.current.is_block {
            return self.open_block(context, source, charset);
        }
        if !self.current.is_open {
            self.open_transaction(context, charset);
        }
        Tag::default()
    }

    /// Adds the fields of the option `include`, for the next row, truncate or message.
    #[inline(always)]
    pub fn count(&mut self, tag: &mut Tag) {
        let Current { outcome, seq, .. } = &mut self.current;
        *seq += 1;
        if self.include.xid {
            tag.xid = Some(outcome.xid);
        }
        tag.commit_lsn = self.include.commit_lsn.then_some(outcome.lsn);
        tag.time = self.include.time.then_some(outcome.time);
        tag.seq = self.include.seq.then_some(*seq);
    }

    /// Sends the table's `relation` event, unless the reader has it.
    pub fn describe(&mut self, context: &Context, tag: &Tag, plan: &Plan, charset: &Charset) {
        let description = table::description(plan, charset);
        let stream = self.streams.get_mut(&self.current.xid).filter(|_| self.current.is_block);
        let shapes = stream.map_or(&mut self.shapes, |stream| &mut stream.shapes);
        if !shapes.is_known(plan.reported.oid, description) {
            let position = Position { last: false, ..context.position() };
            self.output
                .event(context, position, |out| table::relation(out, tag, &description.bytes));
            shapes.remember(plan.reported.oid, description);
        }
    }

    fn begin(&mut self, transaction: &Transaction, outcome: Outcome, is_block: bool) {
        let (xid, first_lsn, origin) =
            (transaction.xid(), transaction.first_lsn(), transaction.origin());
        self.current =
            Current { xid, is_block, is_open: false, first_lsn, origin, outcome, seq: 0 };
    }

    fn open_transaction(&mut self, context: &Context, charset: &Charset) {
        let current = &mut self.current;
        current.outcome.xid = full_xid(current.xid);
        if self.transactions {
            let (position, origin) =
                (Position { lsn: current.first_lsn, last: true }, origin_name(current.origin));
            self.output.event(context, position, |out| {
                events::begin(out, &current.outcome, origin.as_deref(), charset)
            });
        }
        current.is_open = true;
    }

    fn commit(&mut self, context: &Context) {
        let Current { is_open, outcome, .. } = self.current;
        if !is_open {
            return self.skip(context);
        }
        if self.transactions {
            self.output
                .event(context, context.position(), |out| events::commit(out, &outcome, false));
        }
        self.output.flush(context);
        context.report_progress(false);
    }

    /// Ends a transaction that sent nothing.
    fn skip(&mut self, context: &Context) {
        let is_due = |interval| self.last_progress.is_none_or(|last| last.elapsed() >= interval);
        if self.progress_interval.is_some_and(is_due) {
            self.last_progress = Some(Instant::now());
            self.output.closing_event(context, |out| events::progress(out, context.position().lsn));
        }
        context.report_progress(true);
    }

    /// A reader may apply a prepared transaction's `relation` events at either end, or never.
    fn two_phase_step(&mut self, context: &Context, write: impl FnOnce(&mut crate::json::Buffer)) {
        self.shapes.forget();
        self.output.closing_event(context, write);
        context.report_progress(false);
    }

    fn open_block(&mut self, context: &Context, source: Source, charset: &Charset) -> Tag {
        let current = &mut self.current;
        if !current.is_open {
            current.outcome.xid = full_xid(current.xid);
            let (first, origin) =
                (!self.streams.contains_key(&current.xid), origin_name(source.origin));
            let position = Position { last: false, ..context.position() };
            let start = |out: &mut _| {
                events::stream_start(out, current.outcome.xid, first, origin.as_deref(), charset)
            };
            self.output.event(context, position, start);
            current.is_open = true;
        }
        let stream = self.streams.entry(current.xid).or_default();
        let subtransaction = source.xid.map(u32::from).filter(|&xid| xid != current.xid);
        stream.subtransactions.extend(subtransaction);
        let xid = current.outcome.xid;
        Tag {
            xid: Some(xid),
            subxid: subtransaction.map(|subxid| widen(subxid, xid)),
            ..Tag::default()
        }
    }

    fn stop_block(&mut self, context: &Context, transaction: &Transaction) {
        if !std::mem::take(&mut self.current.is_open) {
            return;
        }
        if let Some(stream) = self.streams.get(&self.current.xid) {
            transaction.expect_aborts(|subxid| stream.subtransactions.contains(&subxid));
        }
        let xid = self.current.outcome.xid;
        self.output.closing_event(context, |out| events::stream_stop(out, xid));
    }

    fn abort_stream(&mut self, context: &Context, xid: u32, subtransaction: Option<u32>) {
        let was_sent = match subtransaction {
            None => self.streams.remove(&xid).is_some(),
            Some(subxid) => self.streams.get_mut(&xid).is_some_and(|stream| {
                stream.shapes.forget();
                stream.subtransactions.remove(&subxid)
            }),
        };
        if was_sent {
            self.shapes.forget();
            let xid = full_xid(xid);
            let subxid = subtransaction.map(|subxid| widen(subxid, xid));
            self.output.closing_event(context, |out| events::stream_abort(out, xid, subxid));
        }
    }

    fn commit_stream(&mut self, context: &Context, transaction: &Transaction) {
        if self.streams.remove(&transaction.xid()).is_none() {
            return self.skip(context);
        }
        self.shapes.forget();
        let commit = Outcome { xid: full_xid(transaction.xid()), ..outcome(context, transaction) };
        self.output.closing_event(context, |out| events::commit(out, &commit, true));
        context.report_progress(false);
    }
}

/// Without the xid, which costs a lock.
fn outcome(context: &Context, transaction: &Transaction) -> Outcome {
    Outcome {
        xid: 0,
        lsn: transaction.final_lsn(),
        end_lsn: transaction.end_lsn(),
        time: context.end_time(transaction),
    }
}

/// A subtransaction's xid with its epoch. It always follows its parent's.
fn widen(subxid: u32, parent: u64) -> u64 {
    parent + u64::from(subxid.wrapping_sub(parent as u32))
}
