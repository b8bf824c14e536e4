//! JSON strings as wal2json writes them: in the database's encoding, with the fewest escapes.

use walfeed_core::Buffer;
pub(super) use walfeed_core::json::raw_string as string;
use walfeed_core::value::binary::hex;

use crate::pg::reader;

/// A string to keep.
pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    Buffer::collect(|out| string(out, text))
}

pub(super) fn write_time(out: &mut Buffer, micros: i64) {
    string(out, &reader::timestamp_text(micros));
}

/// Content that is no text is written as a `bytea` literal. wal2json would cut it at its first zero
/// byte, and `\u0000` would stop a reader that casts each record to `jsonb`.
pub(super) fn write_content(out: &mut Buffer, content: &[u8]) {
    if reader::is_text(content) {
        return string(out, content);
    }
    out.extend(br#""\\x"#);
    hex(out, content);
    out.push(b'"');
}

/// Writes compact JSON that holds no backslash as a string, spaced as the server spaces `jsonb`.
pub(super) fn spaced_document(out: &mut Buffer, compact: &[u8]) {
    out.push(b'"');
    let mut rest = compact;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => {
                let (content, after) =
                    rest.split_at(memchr::memchr(b'"', rest).expect("a string ends"));
                out.extend(br#"\""#);
                out.extend(content);
                out.extend(br#"\""#);
                rest = &after[1..];
            }
            b',' | b':' => out.extend(&[byte, b' ']),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_spaced_outside_its_strings_only() {
        let spaced = Buffer::collect(|out| spaced_document(out, br#"{"a,:":[1,""],"b":null}"#));
        assert_eq!(spaced, quoted(br#"{"a,:": [1, ""], "b": null}"#));
    }
}
