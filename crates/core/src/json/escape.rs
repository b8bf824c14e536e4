//! JSON strings.
//!
//! The escaper is our own because wal2json's formats hold text that is not UTF-8, which the crates
//! refuse. It is also faster than json-escape-simd from one escape in 40 bytes up.

use wide::{i8x16, u8x32};

use super::{Buffer, put};

/// What is escaped besides the characters that JSON demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escapes {
    /// U+0085, U+2028 and U+2029, at which some readers split lines.
    LineBreaks,
    /// All but ASCII, which makes the output valid in every server encoding.
    NonAscii,
}

/// How much text is looked at in one step.
const BLOCK: usize = 32;

/// The longest text that [`plain_string`] tries.
const SHORT: usize = 128;

pub fn string(out: &mut Buffer, text: &str, escapes: Escapes) {
    out.push(b'"');
    split_at_escapes(out, text, escapes, |out, part| escape(out, part.as_bytes()));
    out.push(b'"');
}

/// Escapes only what JSON demands, and so leaves the text in whatever encoding it has.
#[inline]
pub fn raw_string(out: &mut Buffer, text: &[u8]) {
    if !plain_string(out, text) {
        out.push(b'"');
        escape(out, text);
        out.push(b'"');
    }
}

/// Writes short ASCII text that needs no escape, as most values are. Otherwise writes nothing and
/// returns false.
#[inline(always)]
pub fn plain_string(out: &mut Buffer, text: &[u8]) -> bool {
    let len = text.len();
    let mut is_plain = false;
    if len <= SHORT {
        out.window(
            #[inline(always)]
            |window: &mut [u8; SHORT + 2]| {
                is_plain = copy_plain(text, &mut window[1..]);
                (window[0], window[len + 1]) = (b'"', b'"');
                if is_plain { len + 2 } else { 0 }
            },
        );
    }
    is_plain
}

/// Copies by loads of a fixed size, which may overlap. Returns whether all bytes are plain.
#[inline(always)]
fn copy_plain(text: &[u8], to: &mut [u8]) -> bool {
    let special = |bytes: u128| {
        // As signed numbers, bytes past ASCII are below the space too.
        let bytes = i8x16::from_array(bytes.to_le_bytes().map(u8::cast_signed));
        let all = |byte: u8| i8x16::splat(byte.cast_signed());
        bytes.simd_lt(all(b' ')) | bytes.simd_eq(all(b'"')) | bytes.simd_eq(all(b'\\'))
    };
    let len = text.len();
    let found = if let Some(last) = text.last_chunk::<16>() {
        let mut found = special(u128::from_le_bytes(*last));
        for (chunk, to) in text.as_chunks::<16>().0.iter().zip(to.as_chunks_mut().0) {
            *to = *chunk;
            found |= special(u128::from_le_bytes(*chunk));
        }
        to[len - 16..len].copy_from_slice(last);
        found
    } else if let Some(ends) = copy_ends::<8>(text, to) {
        let [first, last] = ends.map(|end| u128::from(u64::from_le_bytes(end)));
        special(first | last << 64)
    } else if let Some(ends) = copy_ends::<4>(text, to) {
        let [first, last] = ends.map(|end| u64::from(u32::from_le_bytes(end)));
        let both = u128::from(first | last << 32);
        special(both | both << 64)
    } else if let (Some(&first), Some(&last)) = (text.first(), text.last()) {
        let middle = text[len / 2];
        (to[0], to[len / 2], to[len - 1]) = (first, middle, last);
        let three = u32::from_le_bytes([first, middle, last, b' ']);
        special(u128::from(three) | u128::from_le_bytes([b' '; 16]) << 32)
    } else {
        return true;
    };
    found.to_bitmask() == 0
}

#[inline(always)]
fn copy_ends<const N: usize>(text: &[u8], to: &mut [u8]) -> Option<[[u8; N]; 2]> {
    let (first, last) = (*text.first_chunk()?, *text.last_chunk()?);
    put(to, 0, first);
    put(to, text.len() - N, last);
    Some([first, last])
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
            character
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|&unit| out.extend(&unicode_escape(unit)));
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

fn unicode_escape(unit: u16) -> [u8; 6] {
    let digit = |shift: u16| b"0123456789abcdef"[usize::from(unit >> shift & 15)];
    [b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]
}

/// Appends to a string that is already open.
#[inline(never)]
fn escape(out: &mut Buffer, mut text: &[u8]) {
    while text.len() >= 2 * BLOCK {
        out.window(|window: &mut [u8; 8 * 1024]| {
            let mut len = 0;
            while let (Some(source), Some(to)) =
                (text.first_chunk(), window[len..].first_chunk_mut())
            {
                len += escape_block(source, to);
                text = &text[BLOCK..];
            }
            len
        });
    }
    let mut padded = [b' '; 3 * BLOCK];
    padded[..text.len()].copy_from_slice(text);
    for start in (0..text.len()).step_by(BLOCK) {
        let source = padded[start..].first_chunk().expect("less than two blocks were left");
        let padding = (start + BLOCK).saturating_sub(text.len());
        out.window(|window| escape_block(source, window) - padding);
    }
}

/// Escapes the first block of `source`, and returns its new length. After each escape a whole
/// block is copied again, so no step waits for the one before it.
#[inline(always)]
fn escape_block(source: &[u8; 2 * BLOCK], to: &mut [u8; 256 + 6 + BLOCK]) -> usize {
    /// The letter that goes after the backslash, for the bytes that have one.
    const LETTERS: [u8; 256] = {
        let mut letters = [0; 256];
        (letters[b'"' as usize], letters[b'\\' as usize]) = (b'"', b'\\');
        (letters[8], letters[9], letters[10], letters[12], letters[13]) =
            (b'b', b't', b'n', b'f', b'r');
        letters
    };
    let (bytes, all) =
        (u8x32::from_array(std::array::from_fn(|index| source[index])), u8x32::splat);
    let is_control = bytes.min(all(0x1F)).simd_eq(bytes);
    let mut marks =
        (is_control | bytes.simd_eq(all(b'"')) | bytes.simd_eq(all(b'\\'))).to_bitmask();
    to[..BLOCK].copy_from_slice(bytes.as_array());
    // A block grows by 160 at most. Counting in a byte spares the checks of bounds.
    let mut added = 0_u8;
    while marks != 0 {
        let index = marks.trailing_zeros() as usize;
        marks &= marks - 1;
        let (at, byte) = (usize::from(index as u8 + added), source[index]);
        let len = match LETTERS[usize::from(byte)] {
            0 => put(to, at, unicode_escape(byte.into())) - at,
            letter => put(to, at, [b'\\', letter]) - at,
        };
        to[at + len..][..BLOCK].copy_from_slice(&source[index + 1..][..BLOCK]);
        added += len as u8 - 1;
    }
    BLOCK + usize::from(added)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Miri is too slow for every case.
    const STEP: usize = if cfg!(miri) { 34 } else { 1 };

    fn escaped(text: &str, escapes: Escapes) -> String {
        String::from_utf8(Buffer::collect(|out| string(out, text, escapes))).unwrap()
    }

    #[test]
    fn every_character_survives_a_parser() {
        let text: String = ('\0'..=char::MAX).step_by(STEP * STEP).collect();
        for escapes in [Escapes::LineBreaks, Escapes::NonAscii] {
            let json = escaped(&text, escapes);
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
            assert!(!json.contains(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']));
            assert_eq!(json.is_ascii(), escapes == Escapes::NonAscii);
        }
    }

    #[test]
    fn escapes_at_any_position_and_density_are_those_of_a_library() {
        for character in ('\0'..='\u{FF}').step_by(STEP).chain(['\u{2028}']) {
            let cases = (0..70).step_by(STEP).flat_map(|at| [1, 2, 33, 100].map(|n| (at, n)));
            for (before, count) in cases {
                let run = character.to_string().repeat(count);
                let text = format!("{}{run}{}", "a".repeat(before), "#".repeat(before * 7 % 70));
                let mut out = Buffer::default();
                raw_string(&mut out, text.as_bytes());
                assert_eq!(out.bytes(), serde_json::to_vec(&text).unwrap());
            }
        }
    }

    #[test]
    fn the_short_path_notices_any_byte_at_any_position() {
        for len in (1..=SHORT).step_by(STEP) {
            let cases = (0..len).flat_map(|at| (0..=255).map(move |byte| (at, byte)));
            for (position, byte) in cases.step_by(STEP) {
                let mut text = vec![b'a'; len];
                text[position] = byte;
                let plain = (0x20..0x80).contains(&byte) && !b"\"\\".contains(&byte);
                let mut out = Buffer::default();
                assert_eq!(plain_string(&mut out, &text), plain, "{byte} at {position} of {len}");
                let quoted = [b"\"", &text[..], b"\""].concat();
                assert_eq!(out.bytes(), if plain { &quoted[..] } else { b"" });
            }
        }
    }
}
