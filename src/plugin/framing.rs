//! The events around changes. A transaction or a streamed block is opened by its first event, so
//! one that has nothing to send sends nothing.
//!
//! A concurrent abort can end any catalog access, and decoding then goes on. So state changes only
//! after the event that it records is whole.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::options::{Include, Options};
use walfeed_core::{Lsn, Oid, Result};

use super::output::Output;
use super::relations::SentRelations;
use super::table_errors::TableErrors;
use crate::format::{Description, Event, Format, Outcome, Tag, TwoPhase};
use crate::pg::decoding::{Context, LOCAL_ORIGIN, Position, Source, Step, Transaction, full_xid};

pub(super) struct Framer<F> {
    pub output: Output<F>,
    pub table_errors: TableErrors,
    current: Current,
    /// The streamed transactions that have sent something, and have not ended.
    streams: FxHashMap<u32, Stream>,
    /// What was described in committed transactions.
    relations: SentRelations,
    include: Include,
    transactions: bool,
    progress_interval: Option<Duration>,
    last_progress: Option<Instant>,
    last_prepare: Option<Lsn>,
}

/// The transaction, or the block of one, whose changes are coming.
#[derive(Default)]
struct Current {
    xid: u32,
    is_block: bool,
    is_open: bool,
    first_lsn: Lsn,
    /// Its xid is set once it is open. A block knows no more than that.
    outcome: Outcome,
    seq: u64,
}

#[derive(Default)]
struct Stream {
    /// The subtransactions that have sent something, and have not aborted.
    subtransactions: FxHashSet<u32>,
    relations: SentRelations,
}

impl<F: Format> Framer<F> {
    pub fn new(options: &Options, output: Output<F>) -> Self {
        Self {
            output,
            table_errors: TableErrors::new(options.selection.resyncs_on_error),
            current: Current::default(),
            streams: FxHashMap::default(),
            relations: SentRelations::default(),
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
        (!self.current.is_block).then_some(self.current.outcome.origin)
    }

    pub fn step(&mut self, context: &Context, transaction: &Transaction, step: Step) -> Result<()> {
        match step {
            Step::Begin => {
                self.begin(transaction, outcome(context, transaction), false);
                if F::SENDS_EMPTY_TRANSACTIONS {
                    self.open_transaction(context)?;
                }
                Ok(())
            }
            Step::Commit => self.commit(context),
            Step::StreamStart => {
                self.begin(transaction, Outcome::default(), true);
                Ok(())
            }
            Step::StreamStop => self.stop_block(context, transaction),
            Step::StreamAbort(subxid) => self.abort_stream(context, transaction.xid(), subxid),
            Step::StreamCommit => self.commit_stream(context, transaction),
            Step::BeginPrepare => self.begin_prepare(context, transaction),
            Step::Prepare if self.is_repeated_prepare(transaction) => Ok(()),
            Step::Prepare | Step::StreamPrepare => self.prepare(context, transaction),
            Step::CommitPrepared => self.two_phase(context, transaction, TwoPhase::Commit),
            Step::RollbackPrepared(prepare_end, prepare_time) => self.two_phase(
                context,
                transaction,
                TwoPhase::Rollback { prepare_end, prepare_time },
            ),
        }
    }

    /// Opens the transaction or the block for an event from `source`, and gives the fields that tie
    /// the event to its block.
    #[inline(always)]
    pub fn open(&mut self, context: &Context, source: Source) -> Result<Tag> {
        if self.current.is_block {
            return self.open_block(context, source);
        }
        if !self.current.is_open {
            self.open_transaction(context)?;
        }
        Ok(Tag::default())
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
    pub fn describe(
        &mut self,
        context: &Context,
        tag: &Tag,
        table: Oid,
        description: &Description,
    ) -> Result<()> {
        let stream = self.streams.get_mut(&self.current.xid).filter(|_| self.current.is_block);
        let relations = stream.map_or(&mut self.relations, |stream| &mut stream.relations);
        if !relations.is_known(table, description) {
            self.output.event(
                context,
                context.position().last(false),
                Event::Relation(tag, description),
            )?;
            relations.remember(table, description);
        }
        Ok(())
    }

    fn begin(&mut self, transaction: &Transaction, outcome: Outcome, is_block: bool) {
        let (xid, first_lsn) = (transaction.xid(), transaction.first_lsn());
        self.current = Current { xid, is_block, is_open: false, first_lsn, outcome, seq: 0 };
    }

    fn open_transaction(&mut self, context: &Context) -> Result<()> {
        let current = &mut self.current;
        current.outcome.xid = full_xid(current.xid);
        if self.transactions {
            self.output.event(
                context,
                Position::at(current.first_lsn),
                Event::Begin(&current.outcome),
            )?;
        }
        current.is_open = true;
        Ok(())
    }

    fn commit(&mut self, context: &Context) -> Result<()> {
        if !self.current.is_open {
            return self.skip(context);
        }
        if self.transactions {
            self.output.event(context, context.position(), Event::Commit(&self.current.outcome))?;
        }
        self.output.end_transaction(context, self.current.first_lsn);
        context.report_progress(false);
        Ok(())
    }

    /// Ends a transaction that sent nothing.
    fn skip(&mut self, context: &Context) -> Result<()> {
        let is_due = |interval| self.last_progress.is_none_or(|last| last.elapsed() >= interval);
        if self.progress_interval.is_some_and(is_due) {
            self.last_progress = Some(Instant::now());
            self.output.closing_event(context, Event::Progress(context.position().lsn))?;
        }
        context.report_progress(true);
        Ok(())
    }

    /// Even an empty prepared transaction is sent: its outcome may come after a restart, when
    /// nothing remembers that it was empty.
    fn begin_prepare(&mut self, context: &Context, transaction: &Transaction) -> Result<()> {
        let prepare = full_outcome(context, transaction);
        self.begin(transaction, prepare, false);
        self.current.is_open = true;
        self.relations.forget();
        let event = Event::TwoPhase(TwoPhase::Begin, &prepare, transaction.gid());
        self.output.event(context, context.position(), event)
    }

    /// After a concurrent abort, `ReorderBufferPrepare` (14 to 18) may call `prepare_cb` twice.
    fn is_repeated_prepare(&mut self, transaction: &Transaction) -> bool {
        self.last_prepare.replace(transaction.end_lsn()) == Some(transaction.end_lsn())
    }

    fn prepare(&mut self, context: &Context, transaction: &Transaction) -> Result<()> {
        let streamed = self.streams.remove(&transaction.xid()).is_some();
        // `begin_prepare_cb` has not been called for a streamed transaction that sent no block. Nor
        // does `ReorderBufferPrepare` of 18.4 call it for a transaction with nothing to decode.
        if !(streamed || (self.current.xid == transaction.xid() && self.current.is_open)) {
            let prepare = Outcome { origin: LOCAL_ORIGIN, ..full_outcome(context, transaction) };
            let event = Event::TwoPhase(TwoPhase::Begin, &prepare, transaction.gid());
            self.output.event(context, Position::at(transaction.first_lsn()), event)?;
        }
        self.current.is_open = false;
        self.two_phase(context, transaction, TwoPhase::Prepare { streamed })
    }

    /// A reader may apply a prepared transaction's `relation` events at either end, or never.
    fn two_phase(&mut self, context: &Context, txn: &Transaction, step: TwoPhase) -> Result<()> {
        self.relations.forget();
        // After a reconnect the server may stream it again, and then send only its outcome.
        self.streams.remove(&txn.xid());
        let outcome = full_outcome(context, txn);
        self.output.closing_event(context, Event::TwoPhase(step, &outcome, txn.gid()))?;
        context.report_progress(false);
        Ok(())
    }

    fn open_block(&mut self, context: &Context, source: Source) -> Result<Tag> {
        let current = &mut self.current;
        if !current.is_open {
            current.outcome.xid = full_xid(current.xid);
            let (xid, first) = (current.outcome.xid, !self.streams.contains_key(&current.xid));
            let start = Event::StreamStart(xid, first, source.origin);
            self.output.event(context, context.position().last(false), start)?;
            current.is_open = true;
        }
        let stream = self.streams.entry(current.xid).or_default();
        let subtransaction = source.xid.map(u32::from).filter(|&xid| xid != current.xid);
        stream.subtransactions.extend(subtransaction);
        Ok(block_tag(current.outcome.xid, subtransaction))
    }

    fn stop_block(&mut self, context: &Context, transaction: &Transaction) -> Result<()> {
        if !std::mem::take(&mut self.current.is_open) {
            return Ok(());
        }
        if let Some(stream) = self.streams.get(&self.current.xid) {
            transaction.expect_aborts(|subxid| stream.subtransactions.contains(&subxid));
        }
        self.output.closing_event(context, Event::StreamStop(self.current.outcome.xid))
    }

    fn abort_stream(&mut self, context: &Context, xid: u32, subxid: Option<u32>) -> Result<()> {
        let was_sent = match subxid {
            None => self.streams.remove(&xid).is_some(),
            Some(subxid) => self.streams.get_mut(&xid).is_some_and(|stream| {
                stream.relations.forget();
                stream.subtransactions.remove(&subxid)
            }),
        };
        if !was_sent {
            return Ok(());
        }
        self.relations.forget();
        self.output.closing_event(context, Event::StreamAbort(&block_tag(full_xid(xid), subxid)))
    }

    fn commit_stream(&mut self, context: &Context, transaction: &Transaction) -> Result<()> {
        if self.streams.remove(&transaction.xid()).is_none() {
            return self.skip(context);
        }
        self.relations.forget();
        self.output
            .closing_event(context, Event::StreamCommit(&full_outcome(context, transaction)))?;
        context.report_progress(false);
        Ok(())
    }
}

fn full_outcome(context: &Context, transaction: &Transaction) -> Outcome {
    Outcome { xid: full_xid(transaction.xid()), ..outcome(context, transaction) }
}

/// Without the xid, whose epoch costs `XidGenLock`.
fn outcome(context: &Context, transaction: &Transaction) -> Outcome {
    Outcome {
        xid: 0,
        lsn: transaction.final_lsn(),
        end_lsn: transaction.end_lsn(),
        time: context.end_time(transaction),
        recorded_time: transaction.recorded_time(),
        origin: transaction.origin(),
    }
}

/// A subtransaction's xid always follows its parent's, and so takes the epoch from that.
fn block_tag(xid: u64, subxid: Option<u32>) -> Tag {
    let subxid = subxid.map(|subxid| xid + u64::from(subxid.wrapping_sub(xid as u32)));
    Tag { xid: Some(xid), subxid, ..Tag::default() }
}
