//! Running server code under fixed settings, so that the reader's own do not show in the output.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::c_bytes;

unsafe extern "C" {
    static mut DateStyle: c_int;
    static mut DateOrder: c_int;
    static mut IntervalStyle: c_int;
    static mut session_timezone: *mut pg_sys::pg_tz;
    static mut extra_float_digits: c_int;
    static mut bytea_output: c_int;
    static mut xmlbinary: c_int;
    static mut quote_all_identifiers: bool;
    static mut standard_conforming_strings: bool;
    static mut Transform_null_equals: bool;
    static mut Array_nulls: bool;
}

static mut UTC: *mut pg_sys::pg_tz = null_mut();

/// The variables behind the settings that change how values are written and literals are read.
struct Styles {
    numbers: [c_int; 6],
    switches: [bool; 4],
    zone: *mut pg_sys::pg_tz,
}

impl Styles {
    #[inline]
    fn swap(&mut self) {
        let numbers = [
            &raw mut DateStyle,
            &raw mut DateOrder,
            &raw mut IntervalStyle,
            &raw mut extra_float_digits,
            &raw mut bytea_output,
            &raw mut xmlbinary,
        ];
        let switches = [
            &raw mut quote_all_identifiers,
            &raw mut standard_conforming_strings,
            &raw mut Transform_null_equals,
            &raw mut Array_nulls,
        ];
        // SAFETY: a backend has one thread, and each value is one that its setting can take.
        unsafe {
            numbers.iter().zip(&mut self.numbers).for_each(|(theirs, ours)| theirs.swap(ours));
            switches.iter().zip(&mut self.switches).for_each(|(theirs, ours)| theirs.swap(ours));
            (&raw mut session_timezone).swap(&mut self.zone);
        }
    }
}

impl Drop for Styles {
    #[inline]
    fn drop(&mut self) {
        self.swap();
    }
}

/// Runs `body` under default styles and UTC. Swapping the variables takes nanoseconds, where
/// setting them by name takes microseconds; no reload can come between, as `body` sends nothing.
#[inline]
pub(super) fn with_default_styles<T>(body: impl FnOnce() -> T) -> T {
    const ISO: c_int = 1;
    const MONTH_FIRST: c_int = 2;
    const POSTGRES_INTERVALS: c_int = 0;
    const SHORTEST_FLOATS: c_int = 1;
    const HEX: c_int = 1;
    const BASE64: c_int = 0;
    // SAFETY: a backend has one thread, and the server never frees a zone.
    let zone = unsafe {
        if UTC.is_null() {
            UTC = pg_sys::pg_tzset_offset(0);
        }
        UTC
    };
    let mut styles = Styles {
        numbers: [ISO, MONTH_FIRST, POSTGRES_INTERVALS, SHORTEST_FLOATS, HEX, BASE64],
        switches: [false, true, false, true],
        zone,
    };
    styles.swap();
    body()
}

/// Runs `body` with some settings changed by name. Needs a transaction, whose abort puts them back
/// after an error.
pub(super) fn with_settings<T>(settings: &[(&CStr, &CStr)], body: impl FnOnce() -> T) -> T {
    // SAFETY: the strings are valid, and the level that is opened here is closed here.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            if c_bytes(pg_sys::GetConfigOption(name.as_ptr(), false, false)) != value.to_bytes() {
                pg_sys::set_config_option(
                    name.as_ptr(),
                    value.as_ptr(),
                    pg_sys::GucContext::PGC_USERSET,
                    pg_sys::GucSource::PGC_S_SESSION,
                    pg_sys::GucAction::GUC_ACTION_SAVE,
                    true,
                    0,
                    false,
                );
            }
        }
        let result = body();
        pg_sys::AtEOXact_GUC(true, level);
        result
    }
}

/// A search path under which only what is built in goes without a schema.
pub(super) const BUILT_IN_PATH: (&CStr, &CStr) = (c"search_path", c"pg_catalog, pg_temp");

/// The default search path, less the part that depends on who reads.
pub(super) const DEFAULT_PATH: (&CStr, &CStr) = (c"search_path", c"public, pg_temp");
