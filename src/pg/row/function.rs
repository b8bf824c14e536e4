//! The server's own ways to write a value, for what is not read directly.

use std::cell::OnceCell;

use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::memory::MemoryContext;
use crate::pg::storage::Form;
use crate::pg::{c_bytes, ffi, varlena_bytes};

/// A type's output function, looked up at its first use.
pub(super) struct OutputFunction {
    of_type: Oid,
    prepared: OnceCell<(MemoryContext, *mut pg_sys::FmgrInfo)>,
}

impl OutputFunction {
    pub fn new(of_type: Oid) -> Self {
        Self { of_type, prepared: OnceCell::new() }
    }

    /// Whether its text follows the search path.
    pub fn names_objects(&self) -> bool {
        use pg_sys::*;
        let names = [REGCLASSOID, REGCOLLATIONOID, REGCONFIGOID, REGDICTIONARYOID, REGTYPEOID];
        let functions = [REGOPEROID, REGOPERATOROID, REGPROCOID, REGPROCEDUREOID];
        names.contains(&self.of_type) || functions.contains(&self.of_type)
    }

    /// # Safety
    /// `datum` is of this function's type, and `'a` ends before the current memory context is reset.
    #[inline]
    pub unsafe fn call<'a>(&self, datum: Datum) -> &'a [u8] {
        let (_, info) = self.prepared.get_or_init(|| {
            let memory = MemoryContext::small(c"walfeed output function");
            let (mut function, mut is_varlena) = Default::default();
            // SAFETY: the info, and whatever the function caches in it, lie in `memory`.
            unsafe {
                pg_sys::getTypeOutputInfo(self.of_type, &mut function, &mut is_varlena);
                let info =
                    pg_sys::MemoryContextAllocZero(memory.raw(), size_of::<pg_sys::FmgrInfo>());
                pg_sys::fmgr_info_cxt(function, info.cast(), memory.raw());
                (memory, info.cast())
            }
        });
        // SAFETY: the caller's promise.
        unsafe { c_bytes(pg_sys::OutputFunctionCall(*info, datum)) }
    }
}

/// Lends an amount of money, as the bytes of a `numeric`, to `take`.
pub fn money_as_numeric<T>(amount: i64, take: impl FnOnce(&[u8]) -> T) -> T {
    const CASH_NUMERIC: Oid = Oid::from_u32(3823);
    // SAFETY: the cast takes any 64 bits and returns a numeric.
    let numeric = unsafe {
        let numeric = pg_sys::OidFunctionCall1Coll(CASH_NUMERIC, Oid::INVALID, Datum::from(amount));
        varlena_bytes(numeric.cast_mut_ptr())
    };
    take(Form::of_varlena(numeric).bytes())
}

pub fn float8_text(value: f64, out: &mut [u8; 32]) -> usize {
    // SAFETY: it writes at most 24 bytes, and raises no error.
    unsafe { ffi::double_to_shortest_decimal_bufn(value, out.as_mut_ptr().cast()) as usize }
}

pub fn float4_text(value: f32, out: &mut [u8; 32]) -> usize {
    // SAFETY: it writes at most 15 bytes, and raises no error.
    unsafe { ffi::float_to_shortest_decimal_bufn(value, out.as_mut_ptr().cast()) as usize }
}
