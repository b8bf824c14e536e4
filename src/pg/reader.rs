//! Text as the reader's own session would read and write it, which the wal2json formats follow.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::catalog::{cached, name_bytes};
use super::{c_bytes, c_string};
use crate::error::Result;

/// Which of the reader's settings give the same text as the defaults under UTC.
#[derive(Clone, Copy)]
pub struct DefaultStyles {
    pub floats: bool,
    pub dates: bool,
    pub zone: bool,
    pub bytea: bool,
}

impl DefaultStyles {
    pub fn now() -> Self {
        let mut offset = 0;
        // SAFETY: a backend has one thread, a session always has a zone, and the setting exists.
        unsafe {
            let bytea = pg_sys::GetConfigOption(c"bytea_output".as_ptr(), false, false);
            Self {
                bytea: c_bytes(bytea) == b"hex",
                floats: pg_sys::extra_float_digits > 0,
                dates: pg_sys::DateStyle == pg_sys::USE_ISO_DATES as c_int,
                zone: pg_sys::pg_get_timezone_offset(pg_sys::session_timezone, &mut offset)
                    && offset == 0,
            }
        }
    }
}

/// Changes at each reload, which is the only way for a setting to change while decoding.
#[inline]
pub fn settings_version() -> i64 {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::PgReloadTime }
}

/// In the ISO style and the reader's zone.
pub fn timestamp_text(micros: i64) -> Vec<u8> {
    // SAFETY: it takes any value, and returns a string that lasts until its next call.
    unsafe { c_bytes(pg_sys::timestamptz_to_str(micros)).to_vec() }
}

/// A type's name as `format_type` spells it under the reader's search path.
pub fn type_name(oid: Oid, modifier: i32) -> Vec<u8> {
    // SAFETY: only reads the catalogs, and returns a string.
    unsafe { c_bytes(pg_sys::format_type_with_typemod(oid, modifier)).to_vec() }
}

/// A type's name as the catalog stores it, such as `_int4`.
pub fn stored_type_name(oid: Oid) -> Result<Vec<u8>> {
    let read = |row: &pg_sys::FormData_pg_type| name_bytes(&row.typname).to_vec();
    // SAFETY: this cache holds rows of pg_type.
    unsafe { cached(SysCacheIdentifier::TYPEOID, oid, read) }
}

/// The type directly under a domain, which may be a domain too, with its modifier.
pub fn under_domain(oid: Oid) -> Result<Option<(Oid, i32)>> {
    let read = |row: &pg_sys::FormData_pg_type| {
        (row.typtype as u8 == b'd').then_some((row.typbasetype, row.typtypmod))
    };
    // SAFETY: this cache holds rows of pg_type.
    unsafe { cached(SysCacheIdentifier::TYPEOID, oid, read) }
}

/// Whether the bytes are text in the database's encoding, without a NUL.
pub fn is_text(bytes: &[u8]) -> bool {
    // SAFETY: the length is that of `bytes`, which like all server data is under 1 GB.
    unsafe { pg_sys::pg_verifymbstr(bytes.as_ptr().cast(), bytes.len() as c_int, true) }
}

/// As the server reads a setting's value.
pub fn parse_boolean(text: &[u8]) -> Option<bool> {
    let (text, mut value) = (c_string(text), false);
    // SAFETY: the string is valid.
    unsafe { pg_sys::parse_bool(text.as_ptr(), &mut value) }.then_some(value)
}

/// As the server reads a setting's value.
pub fn parse_integer(text: &[u8]) -> Option<i32> {
    let (text, mut value) = (c_string(text), 0);
    // SAFETY: the string is valid, and the hint is optional.
    unsafe { pg_sys::parse_int(text.as_ptr(), &mut value, 0, null_mut()) }.then_some(value)
}
