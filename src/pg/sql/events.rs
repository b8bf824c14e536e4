//! Functions that return all their events at once, each with its position.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum};
use walfeed_core::{Error, Lsn, Result, SqlState};

use super::Call;
use crate::pg::memory::MemoryContext;
use crate::pg::{text_datum, version};

/// The result of a function. It goes to a temporary file once it outgrows `work_mem`.
pub struct Events<'a> {
    pub(super) call: &'a Call,
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
}

impl<'a> Events<'a> {
    pub(super) fn new(call: &'a Call) -> Result<Self> {
        let wanted = pg_sys::SetFunctionReturnMode::SFRM_Materialize;
        // SAFETY: the server's protocol for such functions, whose result lies in the query's memory.
        unsafe {
            let info = (*call.0).resultinfo.cast::<pg_sys::ReturnSetInfo>().as_mut();
            let is_taken = |info: &&mut pg_sys::ReturnSetInfo| {
                info.type_ == pg_sys::NodeTag::T_ReturnSetInfo
                    && info.allowedModes & wanted as i32 != 0
            };
            let info = info.filter(is_taken).ok_or_else(|| {
                Error::new(
                    SqlState::FEATURE_NOT_SUPPORTED,
                    "this function cannot return its rows here",
                )
            })?;
            let rewinds = info.allowedModes
                & pg_sys::SetFunctionReturnMode::SFRM_Materialize_Random as i32
                != 0;
            let (store, descriptor) =
                MemoryContext::run_in((*info.econtext).ecxt_per_query_memory, || {
                    let mut descriptor = null_mut();
                    pg_sys::get_call_result_type(call.0, null_mut(), &mut descriptor);
                    (pg_sys::tuplestore_begin_heap(rewinds, false, pg_sys::work_mem), descriptor)
                });
            let types = descriptor
                .as_mut()
                .map(|row| version::attributes(row).iter().map(|each| each.atttypid));
            assert!(types.is_some_and(|types| types.eq([pg_sys::PG_LSNOID, pg_sys::TEXTOID])));
            (info.returnMode, info.setResult, info.setDesc) = (wanted, store, descriptor);
            Ok(Self { call, store, descriptor })
        }
    }

    pub fn push(&mut self, lsn: Lsn, event: &[u8]) {
        // SAFETY: the datums are a position and a text.
        unsafe { self.push_datums([lsn.0.into(), text_datum(event)]) }
    }

    /// # Safety
    /// They are a `pg_lsn` and a `text`.
    pub(super) unsafe fn push_datums(&mut self, mut values: [Datum; 2]) {
        // SAFETY: the caller's promise; the store copies them.
        unsafe {
            pg_sys::tuplestore_putvalues(
                self.store,
                self.descriptor,
                values.as_mut_ptr(),
                [false; 2].as_mut_ptr(),
            )
        }
    }
}
