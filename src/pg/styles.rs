//! Running server code under fixed settings, so that the reader's own do not show in the output.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

use super::settings::show;
use super::{c_string, ffi};

static mut UTC: *mut pg_sys::pg_tz = null_mut();

/// Values for the settings that change how values are written and literals are read.
struct Styles {
    numbers: [c_int; 6],
    switches: [bool; 4],
    zone: *mut pg_sys::pg_tz,
}

impl Styles {
    #[inline]
    fn swap(&mut self) {
        let numbers = [
            &raw mut ffi::DateStyle,
            &raw mut ffi::DateOrder,
            &raw mut ffi::IntervalStyle,
            &raw mut ffi::extra_float_digits,
            &raw mut ffi::bytea_output,
            &raw mut ffi::xmlbinary,
        ];
        let switches = [
            &raw mut ffi::quote_all_identifiers,
            &raw mut ffi::standard_conforming_strings,
            &raw mut ffi::Transform_null_equals,
            &raw mut ffi::Array_nulls,
        ];
        // SAFETY: a backend has one thread, and each value is one that its setting can take.
        unsafe {
            numbers.iter().zip(&mut self.numbers).for_each(|(theirs, ours)| theirs.swap(ours));
            switches.iter().zip(&mut self.switches).for_each(|(theirs, ours)| theirs.swap(ours));
            (&raw mut ffi::session_timezone).swap(&mut self.zone);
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
/// `set_config_option` takes microseconds. A walsender reloads its configuration only while it
/// sends, which `body` does not do.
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
        let (context, source) = (GucContext::PGC_USERSET, GucSource::PGC_S_SESSION);
        for (name, value) in settings.iter().filter(|(name, value)| show(name) != value.to_bytes())
        {
            let (name, value, action) = (name.as_ptr(), value.as_ptr(), GucAction::GUC_ACTION_SAVE);
            pg_sys::set_config_option(name, value, context, source, action, true, 0, false);
        }
        let result = body();
        pg_sys::AtEOXact_GUC(true, level);
        result
    }
}

/// Runs `body` under this `lc_monetary`, the one setting of a session that changes how a value is written.
#[inline]
pub fn with_monetary_locale<T>(locale: &[u8], body: impl FnOnce() -> T) -> T {
    const NAME: &CStr = c"lc_monetary";
    if show(NAME) == locale { body() } else { with_settings(&[(NAME, &c_string(locale))], body) }
}

/// A search path under which only what is built in goes without a schema.
pub(super) const BUILT_IN_PATH: (&CStr, &CStr) = (c"search_path", c"pg_catalog, pg_temp");

/// The default search path, less the part that depends on who reads.
pub(super) const DEFAULT_PATH: (&CStr, &CStr) = (c"search_path", c"public, pg_temp");
