//! The guard of every function that the server calls. Rust unwinds and the server uses `longjmp`,
//! so neither kind of error may cross into the other's frames.

use pgrx::pg_sys;
use walfeed_core::Result;

use super::allocator;
use super::report::raise;
use super::unwind::catch;

/// Defines a function for the server to call. Nothing else in the plugin defines one.
///
/// If its body returns a `Result`, a failure is raised as a server error. A body that returns
/// nothing is for where the server allows no error, such as after a commit or during an abort.
macro_rules! callback {
    ($(#[$attribute:meta])* fn $name:ident $(<$generic:ident $(: $bound:ident)?>)?
        ($($argument:ident: $type:ty),* $(,)?) $(-> Result<$result:ty>)? $body:block) => {
        $(#[$attribute])*
        unsafe extern "C-unwind" fn $name $(<$generic $(: $bound)?>)? ($($argument: $type),*)
        $(-> $result)? {
            let body = || $body;
            // SAFETY: the server calls this directly, and its arguments need no drop.
            unsafe { $crate::pg::guard::Guarded::run(body) }
        }
    };
}
pub(crate) use callback;

/// What the body of a [`callback`] may return.
pub trait Guarded: Sized {
    type Output;

    /// # Safety
    /// No Rust frame between here and the server holds anything to drop: an error jumps over them.
    unsafe fn run(body: impl FnOnce() -> Self) -> Self::Output;
}

impl<T> Guarded for Result<T> {
    type Output = T;

    #[inline(always)]
    unsafe fn run(body: impl FnOnce() -> Self) -> T {
        let result = catch(body);
        match allocator::check().and(result) {
            Ok(value) => value,
            // SAFETY: the caller's promise.
            Err(error) => unsafe { raise(error) },
        }
    }
}

impl Guarded for () {
    type Output = ();

    /// These bodies only update our own lists. The panic hook logs a failure.
    unsafe fn run(body: impl FnOnce()) {
        _ = catch(|| {
            body();
            Ok(())
        });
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
