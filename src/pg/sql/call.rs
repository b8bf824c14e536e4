//! Functions and triggers that SQL calls.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, NodeTag};

use crate::error::{Error, Result, SqlState};
use crate::pg::catalog::View;
use crate::pg::relation::Relation;
use crate::pg::tuple::Tuple;
use crate::pg::{allocator, c_bytes, guard};

/// Lives within one call.
pub struct Call(pub(super) FunctionCallInfo);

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

    /// What the calling query sees. Only for a [`super::RowSource`], which cannot outlive that query.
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
