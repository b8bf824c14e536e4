//! JSON strings as wal2json writes them: in the database's encoding, with the fewest escapes.

use crate::json::Buffer;
pub(super) use crate::json::raw_string as string;

/// A string to keep.
pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    written(|out| string(out, text))
}

pub(super) fn written(write: impl FnOnce(&mut Buffer)) -> Vec<u8> {
    let mut out = Buffer::default();
    write(&mut out);
    out.bytes().to_vec()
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
        let spaced = written(|out| spaced_document(out, br#"{"a,:":[1,""],"b":null}"#));
        assert_eq!(spaced, quoted(br#"{"a,:": [1, ""], "b": null}"#));
    }
}
