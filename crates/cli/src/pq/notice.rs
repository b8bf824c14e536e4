//! The server's warnings. A walsender that waits for a standby repeats one for each status it reads.

use std::ffi::{c_char, c_void};
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::owned_text;
use crate::wait::lock;

const REPEAT_INTERVAL: Duration = Duration::from_secs(30);

/// Prints as libpq does, unless it has just printed the same.
///
/// # Safety
/// `message` is a C string.
pub(super) unsafe extern "C" fn show_notice(_: *mut c_void, message: *const c_char) {
    static LAST: Mutex<Option<(String, Instant)>> = Mutex::new(None);
    // SAFETY: the caller's promise.
    let text = unsafe { owned_text(message) }.unwrap_or_default();
    let mut last = lock(&LAST);
    if last.as_ref().is_none_or(|(shown, time)| *shown != text || time.elapsed() >= REPEAT_INTERVAL)
    {
        _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
        *last = Some((text, Instant::now()));
    }
}
