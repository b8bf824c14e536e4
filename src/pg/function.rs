//! The server's own ways to write a value, for what is not read directly.

use std::cell::OnceCell;
use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, Datum, Oid};

use super::c_bytes;
use super::datum::{Storage, Value, without_header};
use super::memory::MemoryContext;
use super::styles::{DEFAULT_PATH, with_default_styles, with_settings};

unsafe extern "C" {
    fn double_to_shortest_decimal_bufn(value: f64, out: *mut c_char) -> c_int;
    fn float_to_shortest_decimal_bufn(value: f32, out: *mut c_char) -> c_int;
}

/// A type's output function, looked up at its first use.
pub struct OutputFunction {
    function: Oid,
    storage: Storage,
    names_objects: bool,
    prepared: OnceCell<(MemoryContext, *mut pg_sys::FmgrInfo)>,
}

impl OutputFunction {
    /// `names_objects` is for the types, such as `regclass`, whose text follows the search path.
    pub(super) fn new(function: Oid, storage: Storage, names_objects: bool) -> Self {
        Self { function, storage, names_objects, prepared: OnceCell::new() }
    }

    /// Lends the text of `value`, which is of this function's type, to `take`.
    pub fn call<T>(&self, value: Value<'_>, take: impl FnOnce(&[u8]) -> T) -> T {
        let (info, datum) = (self.info(), value.datum(self.storage));
        // SAFETY: the datum is of the function's type.
        let call = || with_default_styles(|| unsafe { pg_sys::OutputFunctionCall(info, datum) });
        let text = if self.names_objects { with_settings(&[DEFAULT_PATH], call) } else { call() };
        // SAFETY: an output function returns a string, which lasts until the callback ends.
        take(unsafe { c_bytes(text) })
    }

    /// The text of `value` under the reader's own settings.
    pub fn call_as_reader<'a>(&self, value: Value<'a>) -> &'a [u8] {
        // SAFETY: as above.
        unsafe { c_bytes(pg_sys::OutputFunctionCall(self.info(), value.datum(self.storage))) }
    }

    #[inline]
    fn info(&self) -> *mut pg_sys::FmgrInfo {
        let (_, info) = self.prepared.get_or_init(|| {
            let memory = MemoryContext::small(c"walfeed output function");
            // SAFETY: the info, and whatever the function caches in it, lie in `memory`.
            let info = unsafe {
                let info =
                    pg_sys::MemoryContextAllocZero(memory.raw(), size_of::<pg_sys::FmgrInfo>());
                pg_sys::fmgr_info_cxt(self.function, info.cast(), memory.raw());
                info.cast()
            };
            (memory, info)
        });
        *info
    }
}

/// Lends an amount of money, as the bytes of a `numeric`, to `take`.
pub fn money_as_numeric<T>(amount: i64, take: impl FnOnce(&[u8]) -> T) -> T {
    const CASH_NUMERIC: Oid = Oid::from_u32(3823);
    // SAFETY: the cast takes any 64 bits and returns an uncompressed numeric.
    take(without_header(unsafe {
        let numeric = pg_sys::OidFunctionCall1Coll(CASH_NUMERIC, Oid::INVALID, Datum::from(amount));
        let len = pgrx::varlena::varsize_any(numeric.cast_mut_ptr());
        std::slice::from_raw_parts(numeric.cast_mut_ptr(), len)
    }))
}

pub fn float8_text(value: f64, out: &mut [u8; 32]) -> usize {
    // SAFETY: it writes at most 24 bytes, and raises no error.
    unsafe { double_to_shortest_decimal_bufn(value, out.as_mut_ptr().cast()) as usize }
}

pub fn float4_text(value: f32, out: &mut [u8; 32]) -> usize {
    // SAFETY: it writes at most 15 bytes, and raises no error.
    unsafe { float_to_shortest_decimal_bufn(value, out.as_mut_ptr().cast()) as usize }
}
