//! Handing an error or a warning to the server.

use std::ffi::{CString, c_char, c_int};

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use rustc_hash::FxHashSet;
use walfeed_core::{Error, Report, SqlState};

use super::c_string;
use super::charset::Charset;
use super::ffi::{
    errcode, errcontext_msg, errdetail_internal, errfinish, errhint, errmsg_internal, errstart,
};
use super::unwind::catch;

/// Gives each warning once.
#[derive(Default)]
pub struct Warnings(FxHashSet<String>);

impl Warnings {
    pub fn warn(&mut self, warning: &Error) {
        if !self.0.contains(&warning.report().message) {
            self.0.insert(warning.report().message.clone());
            warn(warning);
        }
    }
}

pub fn warn(warning: &Error) {
    let texts = encode(warning);
    let state = warning.report().state;
    // SAFETY: a warning returns, and the closure owns nothing.
    unsafe { pg_guard_ffi_boundary(|| report(pg_sys::WARNING, state, || {}, pointers(&texts))) }
}

/// # Safety
/// No Rust frame between here and the server holds anything to drop: an error jumps over them.
#[cold]
pub(super) unsafe fn raise(error: Error) -> ! {
    let (state, texts) = (error.report().state, encode(&error));
    drop(error);
    let borrowed = pointers(&texts);
    // SAFETY: `report` frees the texts once it has copied them, and nothing else needs a drop.
    unsafe { report(pg_sys::PGERROR, state, move || drop(texts), borrowed) };
    unreachable!("the server returned from an error")
}

type Texts = [Option<CString>; 4];

/// Message, detail, hint and context in the server's encoding.
fn encode(error: &Error) -> Texts {
    let Report { message, detail, hint, context, .. } = error.report();
    [Some(message), detail.as_ref(), hint.as_ref(), context.as_ref()].map(|text| {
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

fn pointers(texts: &Texts) -> [Option<*const c_char>; 4] {
    texts.each_ref().map(|text| text.as_ref().map(|text| text.as_ptr()))
}

/// # Safety
/// The texts are valid until `copied` is called. At level ERROR, as for [`raise`].
unsafe fn report(
    level: u32,
    state: SqlState,
    copied: impl FnOnce(),
    [message, detail, hint, context]: [Option<*const c_char>; 4],
) {
    // SAFETY: the server's own order of calls; the texts are arguments, never formats.
    unsafe {
        if errstart(level as c_int, std::ptr::null()) {
            errcode(state.0);
            message.map(|text| errmsg_internal(c"%s".as_ptr(), text));
            detail.map(|text| errdetail_internal(c"%s".as_ptr(), text));
            hint.map(|text| errhint(c"%s".as_ptr(), text));
            context.map(|text| errcontext_msg(c"%s".as_ptr(), text));
            copied();
            errfinish(c"walfeed".as_ptr(), 0, c"walfeed".as_ptr());
        }
    }
}
