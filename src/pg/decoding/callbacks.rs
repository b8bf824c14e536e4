//! The functions that the server calls. Each wraps its arguments and calls the [`Decoder`].
//!
//! All are unsafe for one reason: the arguments must be those that the server passes.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{
    self, LogicalDecodingContext, ReorderBufferChange, ReorderBufferChangeType, ReorderBufferTXN,
};

use super::failure::{Subject, locating};
use super::stale_caches::StaleCaches;
use super::{
    Action, Context, Decoder, Lsn, Message, RowChange, Source, Step, Transaction, Truncation,
};
use crate::error::Result;
use crate::pg::memory::{self, MemoryContext};
use crate::pg::{allocator, c_bytes, guard};

type RawContext = *mut LogicalDecodingContext;
type RawTransaction = *mut ReorderBufferTXN;

/// Any role can emit a message, and no option could get past a prefix that is too long to send.
const MAX_PREFIX_LEN: usize = 1 << 20;

struct State<D> {
    decoder: D,
    scratch: MemoryContext,
    stale_caches: Option<StaleCaches>,
}

/// Defines a callback that reports one step, whatever other arguments the server passes.
macro_rules! step {
    ($step:expr $(, $argument:ident: $type:ty)*) => {{
        unsafe extern "C-unwind" fn callback<D: Decoder>(
            context: RawContext,
            transaction: RawTransaction,
            $($argument: $type),*
        ) {
            // SAFETY: the server's arguments.
            unsafe { step::<D>(context, transaction, $step) }
        }
        Some(callback::<D>)
    }};
}

pub fn register<D: Decoder>(callbacks: &mut pg_sys::OutputPluginCallbacks) {
    callbacks.startup_cb = Some(startup::<D>);
    callbacks.filter_by_origin_cb = Some(filter_by_origin::<D>);

    callbacks.begin_cb = step!(Step::Begin);
    callbacks.change_cb = Some(change::<D>);
    callbacks.truncate_cb = Some(truncate::<D>);
    callbacks.message_cb = Some(message::<D>);
    callbacks.commit_cb = step!(Step::Commit, _lsn: u64);

    callbacks.begin_prepare_cb = step!(Step::BeginPrepare);
    callbacks.prepare_cb = step!(Step::Prepare, _lsn: u64);
    callbacks.commit_prepared_cb = step!(Step::CommitPrepared, _lsn: u64);
    callbacks.rollback_prepared_cb = step!(
        Step::RollbackPrepared { prepare_end: Lsn(end), prepare_time: time },
        end: u64,
        time: i64
    );

    callbacks.stream_start_cb = step!(Step::StreamStart);
    callbacks.stream_change_cb = Some(change::<D>);
    callbacks.stream_truncate_cb = Some(truncate::<D>);
    callbacks.stream_message_cb = Some(message::<D>);
    callbacks.stream_stop_cb = step!(Step::StreamStop);
    callbacks.stream_abort_cb = Some(stream_abort::<D>);
    callbacks.stream_prepare_cb = step!(Step::StreamPrepare, _lsn: u64);
    callbacks.stream_commit_cb = step!(Step::StreamCommit, _lsn: u64);
}

#[inline(always)]
unsafe fn state<D>(context: RawContext) -> *mut State<D> {
    // SAFETY: the server's argument.
    unsafe { (*context).output_plugin_private.cast() }
}

/// Runs `body` on the decoder, in scratch memory that is emptied afterwards.
#[inline(always)]
unsafe fn with_decoder<D: Decoder, T: Copy>(
    context: RawContext,
    body: impl FnOnce(&mut D, &Context) -> Result<T>,
) -> T {
    // SAFETY: startup left the state here, and callbacks do not nest. No caller owns anything that
    // needs a drop, and the decoder can keep no value that lies in the scratch memory.
    unsafe {
        let State { decoder, scratch, stale_caches } = &mut *state::<D>(context);
        let result = guard::entry(|| {
            stale_caches.iter_mut().for_each(StaleCaches::check);
            scratch.run(|| body(decoder, &Context(context)))
        });
        scratch.reset();
        result
    }
}

unsafe extern "C-unwind" fn startup<D: Decoder>(
    context: RawContext,
    options: *mut pg_sys::OutputPluginOptions,
    _creating_slot: bool,
) {
    // SAFETY: the server's arguments. No callback comes after the context has gone.
    unsafe {
        (*options).output_type = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_TEXTUAL_OUTPUT;
        (*context).streaming = false;
        guard::entry(|| {
            // A query or a failed start on this connection has left later definitions in the caches,
            // and old rows would be read by those. Only the SQL functions clear them.
            if Context(context).is_replication_stream() {
                pg_sys::InvalidateSystemCaches();
            }
            allocator::set_aside(Context(context).option_bytes())?;
            let scratch = MemoryContext::scratch(c"walfeed scratch");
            let decoder = scratch.run(|| D::start(&Context(context)))?;
            // The shutdown callback is skipped after an error, while this memory always goes.
            let state = State { decoder, scratch, stale_caches: StaleCaches::where_needed() };
            let state = memory::tie((*context).context, state);
            (*context).output_plugin_private = state.cast();
            Ok(())
        });
    }
}

unsafe extern "C-unwind" fn filter_by_origin<D: Decoder>(context: RawContext, origin: u16) -> bool {
    // SAFETY: the server's arguments.
    unsafe {
        with_decoder(context, |decoder: &mut D, context| Ok(decoder.drops_origin(context, origin)))
    }
}

unsafe fn step<D: Decoder>(context: RawContext, transaction: RawTransaction, step: Step) {
    let transaction = Transaction(transaction);
    // SAFETY: the server's arguments.
    unsafe {
        if matches!(step, Step::Begin | Step::BeginPrepare | Step::StreamStart) {
            (*state::<D>(context)).stale_caches.iter_mut().for_each(StaleCaches::begin_transaction);
        }
        with_decoder(context, |decoder: &mut D, context| {
            locating(decoder, context, Some(&transaction), Subject::Boundary, |decoder| {
                decoder.step(context, &transaction, step)
            })
        })
    }
}

unsafe extern "C-unwind" fn stream_abort<D: Decoder>(
    context: RawContext,
    aborted: RawTransaction,
    _lsn: u64,
) {
    // SAFETY: the server's arguments.
    unsafe {
        let (top, subtransaction) = match (*aborted).toptxn {
            top if top.is_null() => (aborted, None),
            top => (top, Some((*aborted).xid.into())),
        };
        step::<D>(context, top, Step::StreamAbort { subtransaction });
    }
}

unsafe extern "C-unwind" fn change<D: Decoder>(
    context: RawContext,
    transaction: RawTransaction,
    relation: pg_sys::Relation,
    change: *mut ReorderBufferChange,
) {
    // SAFETY: the server's arguments.
    unsafe {
        let action = match (*change).action {
            ReorderBufferChangeType::REORDER_BUFFER_CHANGE_INSERT => Action::Insert,
            ReorderBufferChangeType::REORDER_BUFFER_CHANGE_UPDATE => Action::Update,
            ReorderBufferChangeType::REORDER_BUFFER_CHANGE_DELETE => Action::Delete,
            _ => return,
        };
        let (table, source) = ((*relation).rd_id, Source::of_change(change));
        let change = RowChange { table, action, source, raw: &*change, relation };
        let (transaction, subject) = (Transaction(transaction), Subject::Row(&change));
        with_decoder(context, |decoder: &mut D, context| {
            locating(decoder, context, Some(&transaction), subject, |decoder| {
                decoder.row(context, &change)
            })
        });
    }
}

unsafe extern "C-unwind" fn truncate<D: Decoder>(
    context: RawContext,
    transaction: RawTransaction,
    count: c_int,
    relations: *mut pg_sys::Relation,
    change: *mut ReorderBufferChange,
) {
    // SAFETY: the server's arguments: `count` relations, and a change that is a truncate.
    unsafe {
        with_decoder(context, |decoder: &mut D, context| {
            let truncation = Truncation {
                tables: (0..count as usize).map(|index| (**relations.add(index)).rd_id).collect(),
                cascade: (*change).data.truncate.cascade,
                restart_identity: (*change).data.truncate.restart_seqs,
                source: Source::of_change(change),
            };
            locating(
                decoder,
                context,
                Some(&Transaction(transaction)),
                Subject::Truncate,
                |decoder| decoder.truncate(context, &truncation),
            )
        });
    }
}

unsafe extern "C-unwind" fn message<D: Decoder>(
    context: RawContext,
    transaction: RawTransaction,
    lsn: u64,
    transactional: bool,
    prefix: *const c_char,
    len: usize,
    content: *const c_char,
) {
    // SAFETY: the server's arguments.
    unsafe {
        let source = transactional.then(Source::of_message);
        let content = if len == 0 { &[] } else { std::slice::from_raw_parts(content.cast(), len) };
        let prefix = c_bytes(prefix);
        let message =
            Message { lsn: Lsn(lsn), prefix: &prefix[..prefix.len().min(MAX_PREFIX_LEN)], content };
        let transaction = transactional.then_some(Transaction(transaction));
        with_decoder(context, |decoder: &mut D, context| {
            locating(decoder, context, transaction.as_ref(), Subject::Message, |decoder| {
                decoder.message(context, source, &message)
            })
        });
    }
}
