//! Memory contexts that Rust owns.

use std::ffi::{CStr, c_void};

use pgrx::pg_sys;

use super::ffi;
use super::guard::callback;

/// A child of `TopMemoryContext`, so that only its drop deletes it.
pub struct MemoryContext(pg_sys::MemoryContext);

impl MemoryContext {
    /// For state that is kept.
    pub fn small(name: &'static CStr) -> Self {
        Self::new(name, 1024, 8 * 1024)
    }

    /// For what one callback allocates.
    pub fn scratch(name: &'static CStr) -> Self {
        Self::new(name, 64 * 1024, 8 * 1024 * 1024)
    }

    /// The sizes are those of its first and its largest block.
    fn new(name: &'static CStr, first: usize, largest: usize) -> Self {
        // SAFETY: the top context always exists, and the name is static.
        Self(unsafe {
            let parent = pg_sys::TopMemoryContext;
            pg_sys::AllocSetContextCreateInternal(parent, name.as_ptr(), 0, first, largest)
        })
    }

    pub(super) fn raw(&self) -> pg_sys::MemoryContext {
        self.0
    }

    /// Runs `body` with the server allocating here.
    #[inline]
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: `self` is borrowed for the call.
        unsafe { Self::run_in(self.0, body) }
    }

    /// # Safety
    /// `memory` outlives the call.
    #[inline]
    pub unsafe fn run_in<T>(memory: pg_sys::MemoryContext, body: impl FnOnce() -> T) -> T {
        struct Restore(pg_sys::MemoryContext);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: the context that was current outlives the call.
                unsafe { pg_sys::CurrentMemoryContext = self.0 };
            }
        }
        // SAFETY: a backend has one thread, and the rest is the caller's promise.
        let _restore = Restore(unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(memory) });
        body()
    }

    /// # Safety
    /// Nothing allocated here is used afterwards.
    #[inline]
    pub(super) unsafe fn reset(&self) {
        // SAFETY: the context is ours, and a reset raises no error; the rest is the caller's promise.
        unsafe {
            if !(*self.0).isReset || !(*self.0).firstchild.is_null() {
                ffi::MemoryContextReset(self.0);
            }
        }
    }
}

/// Moves `value` to the heap, and drops it when `memory` is reset or deleted, as it is after an error.
///
/// # Safety
/// `memory` is valid, and the pointer is not used once it has gone.
pub unsafe fn tie<T>(memory: pg_sys::MemoryContext, value: T) -> *mut T {
    callback!(
        fn release<T>(value: *mut c_void) {
            // SAFETY: the box that `tie` leaked; the server calls this once.
            drop(unsafe { Box::from_raw(value.cast::<T>()) });
        }
    );
    // SAFETY: the caller's promise. The hook lies in the memory that it watches.
    unsafe {
        let hook =
            pg_sys::MemoryContextAllocZero(memory, size_of::<pg_sys::MemoryContextCallback>());
        let hook = hook.cast::<pg_sys::MemoryContextCallback>();
        let value = Box::into_raw(Box::new(value));
        ((*hook).func, (*hook).arg) = (Some(release::<T> as _), value.cast());
        pg_sys::MemoryContextRegisterResetCallback(memory, hook);
        value
    }
}

impl Drop for MemoryContext {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and its owner holds all pointers into it.
        unsafe { pg_sys::MemoryContextDelete(self.0) }
    }
}
