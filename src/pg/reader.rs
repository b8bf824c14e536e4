//! Text as the reader's own session would read and write it, which the wal2json formats follow.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::settings::show;
use super::{c_bytes, c_string};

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
        // SAFETY: a backend has one thread, and a session always has a zone.
        unsafe {
            Self {
                bytea: show(c"bytea_output") == b"hex",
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

/// Whether the bytes are text in the database's encoding, without a NUL.
pub fn is_text(bytes: &[u8]) -> bool {
    // SAFETY: the length is that of `bytes`, which like all server data is under 1 GB.
    unsafe { pg_sys::pg_verifymbstr(bytes.as_ptr().cast(), bytes.len() as c_int, true) }
}

/// As the server reads a setting's value.
pub fn parse_integer(text: &[u8]) -> Option<i32> {
    let (text, mut value) = (c_string(text), 0);
    // SAFETY: the string is valid, and the hint is optional.
    unsafe { pg_sys::parse_int(text.as_ptr(), &mut value, 0, null_mut()) }.then_some(value)
}
