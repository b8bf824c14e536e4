//! The punctuation of objects and arrays.

use super::Buffer;

/// Ends the object whose members were written from `start` on. Each member starts with a comma, so
/// that no writer needs to know which is first, and the first comma becomes the brace.
#[inline]
pub fn close_object(out: &mut Buffer, start: usize) {
    if out.len() == start {
        out.extend(b"{}");
    } else {
        out.set(start, b'{');
        out.push(b'}');
    }
}

pub fn list<T>(
    out: &mut Buffer,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Buffer, T),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}
