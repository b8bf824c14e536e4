//! What walfeed reads of the server's configuration, its own setting included.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::{c_bytes, ffi};

static mut MASK_KEY_FILE: *mut c_char = null_mut();

pub(super) fn define() {
    // SAFETY: the names and the variable are static.
    unsafe {
        pg_sys::DefineCustomStringVariable(
            c"walfeed.mask_key_file".as_ptr(),
            c"File whose bytes are the key of the hash mask.".as_ptr(),
            std::ptr::null(),
            &raw mut MASK_KEY_FILE,
            c"".as_ptr(),
            pg_sys::GucContext::PGC_SUSET,
            pg_sys::GUC_SUPERUSER_ONLY as c_int,
            None,
            None,
            None,
        );
    }
}

/// A setting's value, as `SHOW` gives it.
pub(super) fn show(name: &CStr) -> Vec<u8> {
    // SAFETY: it returns a string, or raises an error for an unknown name.
    unsafe { c_bytes(pg_sys::GetConfigOption(name.as_ptr(), false, false)) }.to_vec()
}

pub fn mask_key_file() -> Option<PathBuf> {
    // SAFETY: `define` has set the variable, and the server keeps it a valid string.
    let path = unsafe { c_bytes(MASK_KEY_FILE) };
    (!path.is_empty()).then(|| OsStr::from_bytes(path).into())
}

/// False while a dump is restored, when what a definition names may not be there.
pub fn checks_definitions() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::check_function_bodies }
}

/// Whether this server writes a log that logical decoding can read.
pub fn logs_for_decoding() -> bool {
    // SAFETY: a backend has one thread.
    unsafe {
        pg_sys::wal_level as u32 >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL
            && !pg_sys::RecoveryInProgress()
    }
}

pub fn application_is(name: &str) -> bool {
    // SAFETY: the server keeps the setting a valid string.
    unsafe { c_bytes(pg_sys::application_name) == name.as_bytes() }
}

/// Random bytes from the control file, which standbys share and no SQL function shows.
pub fn cluster_secret() -> [u8; 32] {
    // SAFETY: it points into shared memory, at `MOCK_AUTH_NONCE_LEN` bytes that never change.
    unsafe { *ffi::GetMockAuthenticationNonce().cast() }
}

/// Whether this process applies a subscription, so that what it writes comes from a publisher.
pub fn is_subscriber() -> bool {
    // SAFETY: only reads a variable of this process.
    unsafe { ffi::IsLogicalWorker() }
}
