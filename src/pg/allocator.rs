//! Rust aborts when an allocation fails, and an abort restarts the whole server. So some memory is
//! set aside: a failure frees it to let the call finish, and the call then ends in an error.
//!
//! What grows with the data, such as an event's buffer, fails cleanly by itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use walfeed_core::{Error, Result};

const BASE_SPARE: usize = 4 << 20;
/// A parsed list takes some thirty times its text, and is held twice.
const SPARE_PER_OPTION_BYTE: usize = 96;
/// Longer options are refused before they are parsed.
const MAX_OPTION_BYTES: usize = 2 << 20;

static SPARE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static SPARE_LEN: AtomicUsize = AtomicUsize::new(0);
static RAN_OUT: AtomicBool = AtomicBool::new(false);

struct WithSpare;

#[global_allocator]
static ALLOCATOR: WithSpare = WithSpare;

// SAFETY: each call is the system allocator's, repeated after a failure.
unsafe impl GlobalAlloc for WithSpare {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        with_retry(|| unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise; a failure leaves the block as it was.
        with_retry(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn with_retry(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() || !free_spare() {
        return block;
    }
    RAN_OUT.store(true, Relaxed);
    allocate()
}

fn bytes(len: usize) -> Layout {
    Layout::array::<u8>(len).expect("the spare is far below the largest size")
}

#[cold]
fn free_spare() -> bool {
    let (spare, len) = (SPARE.swap(null_mut(), Relaxed), SPARE_LEN.swap(0, Relaxed));
    if !spare.is_null() {
        // SAFETY: `set_aside` allocated it with this length.
        unsafe { System.dealloc(spare, bytes(len)) };
    }
    !spare.is_null()
}

/// Reserves enough for a reader whose options are this long. The memory is never touched, so it takes
/// address space only.
pub(super) fn set_aside(option_bytes: usize) -> Result<()> {
    let len = BASE_SPARE + SPARE_PER_OPTION_BYTE * option_bytes.min(MAX_OPTION_BYTES);
    if SPARE_LEN.load(Relaxed) < len {
        free_spare();
        // SAFETY: the length is not zero.
        let spare = unsafe { System.alloc(bytes(len)) };
        if spare.is_null() {
            return Err(Error::out_of_memory());
        }
        SPARE.store(spare, Relaxed);
        SPARE_LEN.store(len, Relaxed);
    }
    Ok(())
}

/// Fails once after the spare has been used.
#[inline]
pub(super) fn check() -> Result<()> {
    if RAN_OUT.load(Relaxed) && RAN_OUT.swap(false, Relaxed) {
        Err(Error::out_of_memory())
    } else {
        Ok(())
    }
}
