//! C strings, to and from libpq.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use crate::error::{Error, Result};

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new("text for PostgreSQL cannot hold a NUL character"))
}

/// # Safety
/// `text` is null, or a C string that lives for the call.
pub unsafe fn owned_text(text: *const c_char) -> Option<String> {
    // SAFETY: not null, so a live C string by the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().trim_end().into())
}

/// An array of C strings that ends with a null pointer.
pub struct Strings {
    _owned: Vec<Option<CString>>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    pub fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self> {
        Self::with_nulls(texts.map(Some))
    }

    /// Each `None` becomes a null pointer, so this is for a function that is also given the length.
    pub fn with_nulls<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> Result<Self> {
        let owned = texts.map(|text| text.map(c_string).transpose()).collect::<Result<Vec<_>>>()?;
        let pointer = |text: &Option<CString>| text.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let pointers = owned.iter().map(pointer).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }

    pub fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
