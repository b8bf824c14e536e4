//! Functions that return their rows one by one.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};

use super::Call;
use crate::error::Result;
use crate::pg::memory::{self, MemoryContext};
use crate::pg::{c_string, guard};

/// A row of a function's result, in the server's encoding.
pub enum Output<'a> {
    Text(&'a [u8]),
    /// The text form of each column.
    Record(Vec<Option<Vec<u8>>>),
}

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
