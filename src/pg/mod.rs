//! The boundary: safe wrappers over the server. Raw pointers and version differences end here.
//!
//! Code outside gets copies of what the catalogs say, and values that know their type and cannot
//! outlive their memory. A server error inside any wrapper unwinds as a panic, and [`guard`] hands
//! it back to the server.

mod allocator;
pub mod catalog;
pub mod charset;
pub mod decoding;
pub mod exports;
pub mod expression;
mod ffi;
pub mod guard;
pub mod invalidation;
mod memory;
pub mod reader;
pub mod report;
pub mod row;
pub mod settings;
pub mod sql;
mod storage;
pub mod styles;
pub mod unwind;
mod version;

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("walfeed reads stored values directly, and knows only 64-bit little-endian layouts");

/// Whether the object came with the server, and so runs no user's code and cannot be dropped.
pub fn is_built_in(oid: impl Into<u32>) -> bool {
    oid.into() < pg_sys::FirstNormalObjectId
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

fn text_datum(text: &[u8]) -> pg_sys::Datum {
    let len = text.len().try_into().expect("server text is under 1 GB");
    // SAFETY: it copies that many bytes.
    unsafe { pg_sys::cstring_to_text_with_len(text.as_ptr().cast(), len) }.into()
}

/// # Safety
/// `datum` is a `text`.
unsafe fn text_bytes(datum: pg_sys::Datum) -> Vec<u8> {
    // SAFETY: the caller's promise.
    unsafe { c_bytes(pg_sys::text_to_cstring(datum.cast_mut_ptr())) }.to_vec()
}

/// # Safety
/// `datum` is a `text[]`.
unsafe fn array_texts(datum: pg_sys::Datum) -> Vec<Option<Vec<u8>>> {
    let (mut items, mut nulls, mut len) = (null_mut(), null_mut(), 0);
    // SAFETY: the caller's promise.
    unsafe {
        let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
        let (text, align) = (pg_sys::TEXTOID, b'i' as c_char);
        pg_sys::deconstruct_array(array, text, -1, false, align, &mut items, &mut nulls, &mut len);
        let text = |index| text_bytes(*items.add(index));
        (0..len as usize).map(|index| (!*nulls.add(index)).then(|| text(index))).collect()
    }
}

fn name_bytes(name: &pg_sys::NameData) -> &[u8] {
    // SAFETY: a name ends in a NUL within its array.
    unsafe { c_bytes(name.data.as_ptr()) }
}

/// # Safety
/// `varlena` is whole, and outlives `'a`.
unsafe fn varlena_bytes<'a>(varlena: *const pg_sys::varlena) -> &'a [u8] {
    // SAFETY: the caller's promise; the header holds the length.
    unsafe { std::slice::from_raw_parts(varlena.cast(), pgrx::varlena::varsize_any(varlena)) }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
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
