//! JSON strings as wal2json writes them: in the database's encoding, with the fewest escapes.

use crate::json::{self, Buffer};

#[inline]
pub(super) fn string(out: &mut Buffer, text: &[u8]) {
    if !json::plain_string(out, text) {
        escaped(out, text);
    }
}

/// A string to keep.
pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    written(|out| string(out, text))
}

pub(super) fn written(write: impl FnOnce(&mut Buffer)) -> Vec<u8> {
    let mut out = Buffer::default();
    write(&mut out);
    out.bytes().to_vec()
}

fn escaped(out: &mut Buffer, mut text: &[u8]) {
    out.push(b'"');
    loop {
        let (plain, rest) = text.split_at(plain_len(text));
        out.extend(plain);
        let Some((&byte, rest)) = rest.split_first() else { break };
        match byte {
            b'"' | b'\\' => out.extend(&[b'\\', byte]),
            b'\x08' => out.extend(br"\b"),
            b'\x0C' => out.extend(br"\f"),
            b'\n' => out.extend(br"\n"),
            b'\r' => out.extend(br"\r"),
            b'\t' => out.extend(br"\t"),
            _ => {
                out.extend(br"\u00");
                out.extend(&[byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[half as usize]));
            }
        }
        text = rest;
    }
    out.push(b'"');
}

/// How many bytes at the start need no escape. It looks at eight at a time.
#[inline]
fn plain_len(text: &[u8]) -> usize {
    const EACH: u64 = u64::MAX / 255;
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // A borrow can mark a byte wrongly, but only after one that is marked rightly.
        let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word;
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        let marks = (below(word, 0x20) | equal(b'"') | equal(b'\\')) & (EACH * 0x80);
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, ..0x20 | b'"' | b'\\');
    words.len() * 8 + tail.iter().take_while(is_plain).count()
}

/// Writes compact JSON that holds no backslash as a string, spaced as the server spaces `jsonb`.
pub(super) fn spaced_document(out: &mut Buffer, compact: &[u8]) {
    out.push(b'"');
    let mut rest = compact;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => {
                let (content, after) = rest.split_at(plain_len(rest));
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
    fn any_character_at_any_place_is_escaped_as_a_library_would() {
        for character in ('\0'..='\u{FF}').chain(['\u{2028}']) {
            for place in 0..20 {
                let text = format!("{}{character}{}", "a".repeat(place), "#".repeat(20 - place));
                assert_eq!(quoted(text.as_bytes()), serde_json::to_vec(&text).unwrap());
            }
        }
    }

    #[test]
    fn a_document_is_spaced_outside_its_strings_only() {
        let spaced = written(|out| spaced_document(out, br#"{"a,:":[1,""],"b":null}"#));
        assert_eq!(spaced, quoted(br#"{"a,:": [1, ""], "b": null}"#));
    }
}
