//! Functions and triggers that SQL calls.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, NodeTag};

use crate::error::{Error, Result, SqlState};
use crate::pg::catalog::View;
use crate::pg::memory::{self, MemoryContext};
use crate::pg::relation::Relation;
use crate::pg::tuple::Tuple;
use crate::pg::{allocator, c_bytes, c_string, guard};

/// Lives within one call.
pub struct Call(FunctionCallInfo);

pub enum TriggerEvent<'a> {
    /// The new row of an insert or an update.
    Written(Relation, Tuple<'a>),
    Truncate,
}

impl Call {
    /// The only argument, of type `text[]`, which is not null.
    pub fn texts(&self) -> Result<Vec<Option<Vec<u8>>>> {
        let (mut items, mut nulls, mut count) = (null_mut(), null_mut(), 0);
        // SAFETY: the extension's script declares the argument so, and the function strict.
        unsafe {
            let array = pg_sys::pg_detoast_datum((*(*self.0).args.as_ptr()).value.cast_mut_ptr());
            allocator::set_aside(pgrx::varlena::varsize_any(array))?;
            let align = b'i' as std::ffi::c_char;
            pg_sys::deconstruct_array(
                array.cast(),
                pg_sys::TEXTOID,
                -1,
                false,
                align,
                &mut items,
                &mut nulls,
                &mut count,
            );
            let text = |index| {
                c_bytes(pg_sys::text_to_cstring((*items.add(index)).cast_mut_ptr())).to_vec()
            };
            Ok((0..count as usize).map(|index| (!*nulls.add(index)).then(|| text(index))).collect())
        }
    }

    /// What the calling query sees. Only for a [`RowSource`], which cannot outlive that query.
    pub fn view(&self) -> View<'_> {
        // SAFETY: `return_rows` has checked that an executor calls, which holds its snapshot.
        unsafe {
            let info = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            match (*(*info).econtext).ecxt_estate.as_ref() {
                Some(executor) if !executor.es_snapshot.is_null() => View::of(executor.es_snapshot),
                _ => View::of(pg_sys::GetActiveSnapshot()),
            }
        }
    }

    /// The node that tells a trigger why it was called.
    pub(super) fn context<T>(&self, tag: NodeTag) -> Result<*mut T> {
        // SAFETY: the context is null or a node.
        match unsafe { (*self.0).context.as_mut() } {
            Some(node) if node.type_ == tag => Ok(std::ptr::from_mut(node).cast()),
            _ => Err(misused()),
        }
    }

    pub fn trigger_event(&self) -> Result<TriggerEvent<'_>> {
        // SAFETY: the node's tag is checked, and its tuples last for the call.
        unsafe {
            let trigger = &*self.context::<pg_sys::TriggerData>(NodeTag::T_TriggerData)?;
            let tuple = match trigger.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
                pg_sys::TRIGGER_EVENT_TRUNCATE => return Ok(TriggerEvent::Truncate),
                pg_sys::TRIGGER_EVENT_UPDATE => trigger.tg_newtuple,
                _ => trigger.tg_trigtuple,
            };
            let tuple = Tuple::from_heap(tuple).ok_or_else(misused)?;
            Ok(TriggerEvent::Written(Relation::open((*trigger.tg_relation).rd_id)?, tuple))
        }
    }
}

fn misused() -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, "this function is only for walfeed's own triggers")
}

/// Runs a trigger.
///
/// # Safety
/// The server called the caller, with `call`.
pub unsafe fn return_nothing(call: FunctionCallInfo, body: fn(&Call) -> Result<()>) -> Datum {
    // SAFETY: the caller's promise.
    unsafe { guard::entry(|| body(&Call(call))) };
    Datum::from(0)
}

/// A row of a function's result, in the server's encoding.
pub enum Output<'a> {
    Text(&'a [u8]),
    /// The text form of each column.
    Record(Vec<Option<Vec<u8>>>),
}

/// A function that returns its rows one by one.
pub trait RowSource: Sized {
    fn start(call: &Call) -> Result<Self>;

    fn next(&mut self, call: &Call) -> Result<Option<Output<'_>>>;

    /// Gives back what the server lent. After an error the server takes it back itself, and this is
    /// not called.
    fn close(&mut self) {}
}

struct State<S> {
    source: S,
    scratch: MemoryContext,
}

/// Serves one call of a set-returning function.
///
/// # Safety
/// The server called the caller, with `call`.
pub unsafe fn return_rows<S: RowSource>(call: FunctionCallInfo) -> Datum {
    // SAFETY: the server's protocol for such functions. The state lasts as long as the memory that
    // spans the calls, and the source keeps nothing that lies in the scratch memory.
    unsafe {
        guard::entry(|| {
            if (*(*call).flinfo).fn_extra.is_null() {
                start::<S>(call)?;
            }
            let calls = (*(*call).flinfo).fn_extra.cast::<pg_sys::FuncCallContext>();
            let info = (*call).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let state = (*calls).user_fctx;
            let State { source, scratch } = &mut *state.cast::<State<S>>();
            scratch.reset();
            if let Some(output) = scratch.run(|| source.next(&Call(call)))? {
                (*info).isDone = pg_sys::ExprDoneCond::ExprMultipleResult;
                return Ok(datum(call, output));
            }
            source.close();
            pg_sys::UnregisterExprContextCallback(
                (*info).econtext,
                Some(close::<S>),
                Datum::from(state),
            );
            pg_sys::end_MultiFuncCall(call, calls);
            ((*info).isDone, (*call).isnull) = (pg_sys::ExprDoneCond::ExprEndResult, true);
            Ok(Datum::from(0))
        })
    }
}

unsafe fn start<S: RowSource>(call: FunctionCallInfo) -> Result<()> {
    // SAFETY: as for `return_rows`. The server refuses a call from where no set can be returned.
    unsafe {
        let calls = pg_sys::init_MultiFuncCall(call);
        let scratch = MemoryContext::scratch(c"walfeed scratch");
        let source = scratch.run(|| S::start(&Call(call)))?;
        let state = memory::tie((*calls).multi_call_memory_ctx, State { source, scratch });
        (*calls).user_fctx = state.cast();
        let info = (*call).resultinfo.cast::<pg_sys::ReturnSetInfo>();
        pg_sys::RegisterExprContextCallback((*info).econtext, Some(close::<S>), Datum::from(state));
    }
    Ok(())
}

/// For a query that stops before the last row.
unsafe extern "C-unwind" fn close<S: RowSource>(state: Datum) {
    // SAFETY: the state that `start` registered. The latest callback runs first, so it is alive.
    unsafe {
        guard::entry(|| {
            (*state.cast_mut_ptr::<State<S>>()).source.close();
            Ok(())
        });
    }
}

unsafe fn datum(call: FunctionCallInfo, output: Output) -> Datum {
    // SAFETY: the script declares the result that the source gives, and a text is under 1 GB.
    unsafe {
        match output {
            Output::Text(text) => Datum::from(pg_sys::cstring_to_text_with_len(
                text.as_ptr().cast(),
                text.len() as i32,
            )),
            Output::Record(columns) => {
                let mut descriptor = null_mut();
                pg_sys::get_call_result_type(call, null_mut(), &mut descriptor);
                assert!(descriptor.as_ref().is_some_and(|row| row.natts as usize == columns.len()));
                let texts: Vec<_> =
                    columns.iter().map(|text| text.as_deref().map(c_string)).collect();
                let pointer = |text: &Option<std::ffi::CString>| {
                    text.as_ref().map_or(null_mut(), |text| text.as_ptr().cast_mut())
                };
                let mut pointers: Vec<_> = texts.iter().map(pointer).collect();
                let tuple = pg_sys::BuildTupleFromCStrings(
                    pg_sys::TupleDescGetAttInMetadata(descriptor),
                    pointers.as_mut_ptr(),
                );
                pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)
            }
        }
    }
}
