//! Safe wrappers over the server. Raw pointers and version differences end here.
//!
//! A server error inside any wrapper unwinds as a panic, and [`guard`] hands it back to the server.

pub mod allocator;
pub mod array;
pub mod catalog;
pub mod charset;
pub mod datum;
pub mod decoding;
pub mod expression;
pub mod function;
pub mod guard;
pub mod invalidation;
mod memory;
pub mod range;
pub mod reader;
pub mod relation;
pub mod report;
pub mod settings;
pub mod sql;
mod styles;
pub mod tuple;
pub mod types;
mod version;

use std::ffi::{CStr, CString, c_char};

pub use pg_sys::Oid;
use pgrx::pg_sys;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("walfeed reads stored values directly, and knows only 64-bit little-endian layouts");

/// Whether the object came with the server, and so runs no user's code and cannot be dropped.
pub fn is_built_in(oid: Oid) -> bool {
    oid.to_u32() < pg_sys::FirstNormalObjectId
}

/// # Safety
/// `text` ends in a NUL and outlives `'a`.
unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

/// Server text holds no NUL; should one come, the text ends there, as it would in C.
fn c_string(bytes: &[u8]) -> CString {
    CString::new(until_nul(bytes)).unwrap_or_default()
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// # Safety
/// `list` is null or a list that stays unchanged for `'a`.
unsafe fn list_cells<'a>(list: *const pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: the caller's promise; a list has `length` cells.
    unsafe {
        match list.as_ref() {
            Some(list) => std::slice::from_raw_parts(list.elements, list.length as usize),
            None => &[],
        }
    }
}
