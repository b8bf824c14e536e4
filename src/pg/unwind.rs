//! Catching what unwinds: a server error, one of ours that was thrown, or a panic.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pgrx::pg_sys::panic::CaughtError;
use walfeed_core::{Error, Result, SqlState};

/// pgrx's hook takes a backtrace of every server error, which is slow and goes unused here.
pub(super) fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        if let Some(message) = panic.payload_as_str() {
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            eprintln!("walfeed: {message} at {place}");
        }
    }));
}

/// Turns whatever unwinds out of `body` into an `Err`, so that it can be reworded. It must then
/// reach the server: only an abort cleans up after a server error.
#[inline]
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(from_panic(payload)))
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

#[test]
fn states_are_packed_as_the_server_packs_them() {
    let theirs = pgrx::PgSqlErrorCode::ERRCODE_UNDEFINED_TABLE as i32;
    assert_eq!(SqlState::UNDEFINED_TABLE.0, theirs);
}
