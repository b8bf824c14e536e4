//! Errors across the boundary: Rust unwinds, the server jumps.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pgrx::pg_sys;
use pgrx::pg_sys::panic::CaughtError;

use super::allocator;
use super::report::raise;
use crate::error::{Error, Result, SqlState};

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
