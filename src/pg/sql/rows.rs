//! Functions that return their rows one by one.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use walfeed_core::Result;

use super::latest::Latest;
use super::{Call, Scan};
use crate::pg::catalog::Catalogs;
use crate::pg::guard::callback;
use crate::pg::memory::{self, MemoryContext};
use crate::pg::{c_string, text_datum};

/// A row of a function's result, in the server's encoding.
pub enum Output<'a> {
    Text(&'a [u8]),
    /// The text form of each column.
    Record(Vec<Option<Vec<u8>>>),
}

pub trait RowSource: Sized {
    /// Whether it reads all that has committed, and not what the calling query sees.
    const READS_LATEST: bool = false;

    /// `catalogs` are as its scans will see them.
    fn start(call: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self>;

    fn next(&mut self, scan: &mut Scan) -> Result<Option<Output<'_>>>;
}

struct State<S> {
    source: S,
    scan: Scan,
    returns_text: bool,
}

/// Serves one call of a set-returning function.
///
/// # Safety
/// `call` is the server's argument.
pub(super) unsafe fn next<S: RowSource>(call: FunctionCallInfo) -> Result<Datum> {
    // SAFETY: the server's protocol for such functions. The state lasts as long as the memory that
    // spans the calls.
    unsafe {
        if (*(*call).flinfo).fn_extra.is_null() {
            start::<S>(call)?;
        }
        let calls = (*(*call).flinfo).fn_extra.cast::<pg_sys::FuncCallContext>();
        let info = (*call).resultinfo.cast::<pg_sys::ReturnSetInfo>();
        let state = (*calls).user_fctx;
        let State { source, scan, returns_text } = &mut *state.cast::<State<S>>();
        if let Some(output) = scan.serve(Call(call), |scan| source.next(scan))? {
            assert_eq!(matches!(output, Output::Text(_)), *returns_text);
            (*info).isDone = pg_sys::ExprDoneCond::ExprMultipleResult;
            return Ok(datum(call, output));
        }
        scan.finish();
        pg_sys::UnregisterExprContextCallback((*info).econtext, Some(close::<S>), state.into());
        pg_sys::end_MultiFuncCall(call, calls);
        ((*info).isDone, (*call).isnull) = (pg_sys::ExprDoneCond::ExprEndResult, true);
        Ok(Datum::from(0))
    }
}

unsafe fn start<S: RowSource>(raw: FunctionCallInfo) -> Result<()> {
    // SAFETY: as for `next`. The server refuses a call from where no set can be returned.
    unsafe {
        let (calls, call) = (pg_sys::init_MultiFuncCall(raw), Call(raw));
        let scratch = MemoryContext::scratch(c"walfeed scratch");
        let latest = S::READS_LATEST.then(|| {
            super::commits::await_visibility();
            Latest::take()
        });
        let catalogs =
            latest.as_ref().map_or_else(|| Catalogs::of(call.snapshot()), Latest::catalogs);
        let source = scratch.run(|| S::start(&call, &call.arguments()?, catalogs))?;
        let returns_text = call.returns_text();
        let state = State { source, scan: Scan::new(call, latest, scratch), returns_text };
        let state = memory::tie((*calls).multi_call_memory_ctx, state);
        (*calls).user_fctx = state.cast();
        let info = (*raw).resultinfo.cast::<pg_sys::ReturnSetInfo>();
        pg_sys::RegisterExprContextCallback((*info).econtext, Some(close::<S>), state.into());
    }
    Ok(())
}

callback!(
    /// For a query that stops before the last row. After an error the server closes the scan itself.
    fn close<S: RowSource>(state: Datum) -> Result<()> {
        // SAFETY: the state that `start` registered. The latest callback runs first, so it is alive.
        unsafe { (*state.cast_mut_ptr::<State<S>>()).scan.finish() };
        Ok(())
    }
);

unsafe fn datum(call: FunctionCallInfo, output: Output) -> Datum {
    // SAFETY: the caller has checked the kind of result.
    unsafe {
        match output {
            Output::Text(text) => text_datum(text),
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
                let inputs = pg_sys::TupleDescGetAttInMetadata(descriptor);
                let tuple = pg_sys::BuildTupleFromCStrings(inputs, pointers.as_mut_ptr());
                pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)
            }
        }
    }
}
