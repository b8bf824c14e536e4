//! JSON strings.

use super::Buffer;

/// What is escaped besides the characters that JSON demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escapes {
    /// U+0085, U+2028 and U+2029, at which some readers split lines.
    LineBreaks,
    /// All but ASCII, which makes the output valid in every server encoding.
    NonAscii,
}

/// The vectorised escaper wants room for six times its input, so long text goes in pieces.
const PIECE: usize = 16 * 1024;

/// The longest text that [`plain_string`] tries; past it, vectors win.
const SHORT: usize = 96;

pub fn string(out: &mut Buffer, text: &str, escapes: Escapes) {
    out.push(b'"');
    split_at_escapes(out, text, escapes, vectorised);
    out.push(b'"');
}

/// Writes short ASCII text that needs no escape, as most values are. Otherwise writes nothing and
/// returns false.
#[inline]
pub fn plain_string(out: &mut Buffer, text: &[u8]) -> bool {
    let len = text.len();
    let mut special = 0;
    if len <= 16 {
        out.window(|window: &mut [u8; 18]| {
            special = copy_ends(text, &mut window[1..]);
            (window[0], window[len + 1]) = (b'"', b'"');
            if special == 0 { len + 2 } else { 0 }
        });
    } else if len <= SHORT {
        out.window(|window: &mut [u8; SHORT + 2]| {
            for (chunk, to) in text.chunks_exact(16).zip(window[1..].chunks_exact_mut(16)) {
                special |= copy_ends(chunk, to);
            }
            special |= copy_ends(&text[len - 16..][..16], &mut window[len - 15..]);
            (window[0], window[len + 1]) = (b'"', b'"');
            if special == 0 { len + 2 } else { 0 }
        });
    }
    len <= SHORT && special == 0
}

/// Copies up to 16 bytes by two loads, which may overlap. Returns zero if they are plain.
#[inline(always)]
fn copy_ends(text: &[u8], to: &mut [u8]) -> u64 {
    let len = text.len();
    if let (Some(first), Some(last)) = (text.first_chunk::<8>(), text.last_chunk::<8>()) {
        to[..8].copy_from_slice(first);
        to[len - 8..][..8].copy_from_slice(last);
        special_bits(u64::from_le_bytes(*first)) | special_bits(u64::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (text.first_chunk::<4>(), text.last_chunk::<4>()) {
        to[..4].copy_from_slice(first);
        to[len - 4..][..4].copy_from_slice(last);
        let [first, last] = [*first, *last].map(u32::from_le_bytes);
        special_bits(u64::from(first) | u64::from(last) << 32)
    } else if let (Some(&first), Some(&last)) = (text.first(), text.last()) {
        let middle = text[len / 2];
        (to[0], to[len / 2], to[len - 1]) = (first, middle, last);
        special_bits(u64::from_le_bytes([first, middle, last, b' ', b' ', b' ', b' ', b' ']))
    } else {
        0
    }
}

/// Not zero if one of the eight bytes needs an escape, or is not ASCII.
#[inline(always)]
fn special_bits(word: u64) -> u64 {
    const EACH: u64 = u64::MAX / 255;
    // Among ASCII bytes, only one below the amount subtracted turns its high bit on.
    let control = word.wrapping_sub(EACH * 0x20);
    let quote = (word ^ (EACH * b'"' as u64)).wrapping_sub(EACH);
    let backslash = (word ^ (EACH * b'\\' as u64)).wrapping_sub(EACH);
    (word | control | quote | backslash) & (EACH * 0x80)
}

/// Writes the characters of `escapes` as `\uXXXX`, and hands the text between them to `between`.
pub(super) fn split_at_escapes(
    out: &mut Buffer,
    mut text: &str,
    escapes: Escapes,
    between: impl Fn(&mut Buffer, &str),
) {
    while let Some(index) = find_escape(text.as_bytes(), escapes) {
        between(out, &text[..index]);
        let mut rest = text[index..].chars();
        if let Some(character) = rest.next() {
            unicode_escape(out, character);
        }
        text = rest.as_str();
    }
    between(out, text);
}

fn find_escape(text: &[u8], escapes: Escapes) -> Option<usize> {
    match escapes {
        Escapes::NonAscii => text.iter().position(|byte| !byte.is_ascii()),
        Escapes::LineBreaks => memchr::memchr2_iter(0xC2, 0xE2, text).find(|&index| {
            matches!(text[index..], [0xC2, 0x85, ..] | [0xE2, 0x80, 0xA8 | 0xA9, ..])
        }),
    }
}

fn unicode_escape(out: &mut Buffer, character: char) {
    for unit in character.encode_utf16(&mut [0; 2]) {
        let digit = |shift: u16| b"0123456789abcdef"[usize::from(*unit >> shift & 15)];
        out.extend(&[b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]);
    }
}

/// Appends to a string that is already open.
fn vectorised(out: &mut Buffer, text: &str) {
    // The escaper loads whole vectors, past the end of its input. So the last bytes go by way of a
    // copy with room behind it.
    const VECTOR: usize = 32;
    if text.is_empty() {
        return;
    }
    let (mut body, tail) =
        text.split_at(text.floor_char_boundary(text.len().saturating_sub(VECTOR)));
    while !body.is_empty() {
        let (piece, rest) = body.split_at(body.floor_char_boundary(PIECE));
        append_escaped(out, piece);
        body = rest;
    }
    let mut copy = [0; 3 * VECTOR];
    copy[..tail.len()].copy_from_slice(tail.as_bytes());
    append_escaped(out, str::from_utf8(&copy[..tail.len()]).expect("a copy of text"));
}

#[inline]
fn append_escaped(out: &mut Buffer, piece: &str) {
    let bytes = out.lend(piece.len() * 6 + 64);
    // The escaper adds quotes: let the first take the place of our last byte, then undo both.
    let last = bytes.len() - 1;
    let saved = bytes[last];
    bytes.truncate(last);
    json_escape_simd::escape_into(piece, bytes);
    bytes[last] = saved;
    bytes.pop();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escaped(text: &str, escapes: Escapes) -> String {
        let mut out = Buffer::default();
        string(&mut out, text, escapes);
        String::from_utf8(out.bytes().to_vec()).unwrap()
    }

    #[test]
    fn every_character_survives_a_parser() {
        let text: String = ('\0'..=char::MAX).collect();
        for escapes in [Escapes::LineBreaks, Escapes::NonAscii] {
            let json = escaped(&text, escapes);
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
            assert!(!json.contains(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']));
            assert_eq!(json.is_ascii(), escapes == Escapes::NonAscii);
        }
    }

    #[test]
    fn the_short_path_notices_any_byte_at_any_place() {
        for len in 1..=SHORT {
            for (place, byte) in (0..len).flat_map(|place| (0..=255).map(move |byte| (place, byte)))
            {
                let mut text = vec![b'a'; len];
                text[place] = byte;
                let plain = (0x20..0x80).contains(&byte) && !b"\"\\".contains(&byte);
                let mut out = Buffer::default();
                assert_eq!(plain_string(&mut out, &text), plain, "{byte} at {place} of {len}");
                let quoted = [b"\"", &text[..], b"\""].concat();
                assert_eq!(out.bytes(), if plain { &quoted[..] } else { b"" });
            }
        }
    }
}
