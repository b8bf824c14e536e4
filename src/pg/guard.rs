//! Errors across the boundary: Rust unwinds, the server jumps.

use std::any::Any;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::CaughtError;

use super::charset::Charset;
use super::{allocator, c_string};
use crate::error::{Error, Result, SqlState};

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(state: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
}

/// pgrx's hook takes a backtrace of every server error, which is slow and goes unused here.
pub fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        if let Some(message) = panic.payload_as_str() {
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            eprintln!("walfeed: {message} at {place}");
        }
    }));
}

/// Runs the body of a function that the server calls, and raises its failure as a server error.
///
/// # Safety
/// No Rust frame between here and the server holds anything to drop: an error jumps over them.
#[inline(always)]
pub unsafe fn entry<T>(body: impl FnOnce() -> Result<T>) -> T {
    let result = catch(body);
    match allocator::check().and(result) {
        Ok(value) => value,
        // SAFETY: the caller's promise.
        Err(error) => unsafe { raise(error) },
    }
}

/// Turns whatever unwinds out of `body` into an `Err`, so that it can be reworded. It must then
/// reach the server: only an abort cleans up after a server error.
#[inline]
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(from_panic(payload)))
}

/// Runs `body` in a subtransaction, so that one can go on after its failure, the inner error. The
/// outer is an interruption, such as a cancel. Not for use while decoding.
pub fn attempt<T>(body: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
    // SAFETY: the subtransaction that starts here ends here, whatever `body` does.
    let result = unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let result = catch(body);
        match result {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        result
    };
    match result {
        Err(error) if error.report().state.interrupts() => Err(error),
        result => Ok(result),
    }
}

/// Lets a cancel or a shutdown end a long loop.
#[inline]
pub fn check_for_interrupts() {
    // SAFETY: a signal handler sets the flag, so it is read as volatile.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            pg_sys::ProcessInterrupts();
        }
    }
}

pub fn warn(warning: &Error) {
    let texts = encode(warning);
    let state = warning.report().state;
    // SAFETY: a warning returns, and the closure owns nothing.
    unsafe { pg_guard_ffi_boundary(|| report(pg_sys::WARNING, state, || {}, pointers(&texts))) }
}

/// Fails with a server error if the stack is nearly used up. For code that recurses on user input.
pub fn check_stack_depth() {
    // SAFETY: has no precondition.
    unsafe { pg_sys::check_stack_depth() }
}

#[cold]
fn from_panic(payload: Box<dyn Any + Send>) -> Error {
    if let Some(error) = payload.downcast_ref::<Error>() {
        return error.clone();
    }
    if let Some(CaughtError::PostgresError(caught)) = payload.downcast_ref() {
        let mut error = Error::new(SqlState(caught.sql_error_code() as i32), caught.message());
        if let Some(detail) = caught.detail() {
            error = error.detail(detail);
        }
        if let Some(hint) = caught.hint() {
            error = error.hint(hint);
        }
        return error;
    }
    // A panic's message may quote a row, so it goes to the server's log alone.
    Error::new(SqlState::INTERNAL_ERROR, "internal error in walfeed")
        .hint("The server's log has the cause. Please report it; the slot has not moved.")
}

/// # Safety
/// As for [`entry`].
#[cold]
unsafe fn raise(error: Error) -> ! {
    let (state, texts) = (error.report().state, encode(&error));
    drop(error);
    let borrowed = pointers(&texts);
    // SAFETY: `report` frees the texts once it has copied them, and nothing else needs a drop.
    unsafe { report(pg_sys::PGERROR, state, move || drop(texts), borrowed) };
    unreachable!("the server returned from an error")
}

type Texts = [Option<CString>; 3];

/// Message, detail and hint in the server's encoding.
fn encode(error: &Error) -> Texts {
    let report = error.report();
    [Some(&report.message), report.detail.as_ref(), report.hint.as_ref()].map(|text| {
        let text = &abridge(text?);
        let encoded = catch(|| Ok(Charset::of_database().encode_lossy(text)));
        Some(c_string(&encoded.unwrap_or_else(|_| text.escape_default().to_string().into())))
    })
}

/// An error may quote what the user wrote, which can be of any length.
fn abridge(text: &str) -> String {
    const END: usize = 600;
    if text.len() <= 3 * END {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(END), text.ceil_char_boundary(text.len() - END));
    format!("{} ... {}", &text[..head], &text[tail..])
}

fn pointers(texts: &Texts) -> [Option<*const c_char>; 3] {
    texts.each_ref().map(|text| text.as_ref().map(|text| text.as_ptr()))
}

/// # Safety
/// The texts are valid until `copied` is called. At level ERROR, as for [`entry`].
unsafe fn report(
    level: u32,
    state: SqlState,
    copied: impl FnOnce(),
    [message, detail, hint]: [Option<*const c_char>; 3],
) {
    // SAFETY: the server's own order of calls; the texts are arguments, never formats.
    unsafe {
        if errstart(level as c_int, std::ptr::null()) {
            errcode(state.0);
            message.map(|text| errmsg_internal(c"%s".as_ptr(), text));
            detail.map(|text| errdetail_internal(c"%s".as_ptr(), text));
            hint.map(|text| errhint(c"%s".as_ptr(), text));
            copied();
            errfinish(c"walfeed".as_ptr(), 0, c"walfeed".as_ptr());
        }
    }
}
