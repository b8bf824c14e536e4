//! Java's ways of writing things, where they show in the bytes of a key or inside a string.

use std::fmt::Write;

use walfeed_core::Buffer;
use walfeed_core::value::number::integer;

/// What Jackson is writing to.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// There it escapes each half of a surrogate pair.
    Bytes,
    String,
}

/// As Jackson writes a string.
pub fn json_string(text: &str, target: Target) -> String {
    let mut json = String::with_capacity(text.len() + 2);
    json.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => json.extend(['\\', character]),
            '\n' => json += "\\n",
            '\r' => json += "\\r",
            '\t' => json += "\\t",
            '\x08' => json += "\\b",
            '\x0c' => json += "\\f",
            _ if character < ' ' || (character > '\u{ffff}' && target == Target::Bytes) => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    _ = write!(json, "\\u{unit:04X}");
                }
            }
            _ => json.push(character),
        }
    }
    json + "\""
}

/// Rewrites the strings of a JSON text as Jackson would have written them.
pub fn respell(json: &[u8]) -> Option<Vec<u8>> {
    if !json.iter().any(|&byte| byte == b'\\' || byte >= 0xF0) {
        return None;
    }
    let (mut out, mut rest) = (Vec::new(), json);
    while let Some(start) = memchr::memchr(b'"', rest) {
        let mut strings =
            serde_json::Deserializer::from_slice(&rest[start..]).into_iter::<String>();
        out.extend(&rest[..start]);
        out.extend(json_string(&strings.next()?.ok()?, Target::Bytes).as_bytes());
        rest = &rest[start + strings.byte_offset()..];
    }
    out.extend(rest);
    Some(out)
}

/// Writes a number in the notation of `Double.toString`, from its shortest decimal text. Jackson
/// puts the three that are not finite in quotes.
pub fn float(out: &mut Buffer, text: &str) -> Option<()> {
    if matches!(text, "NaN" | "Infinity" | "-Infinity") {
        [b"\"", text.as_bytes(), b"\""].iter().for_each(|part| out.extend(part));
        return Some(());
    }
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (mantissa, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (mut room, count) = ([0; 32], whole.len() + fraction.len());
    let all = room.get_mut(..count)?;
    all.iter_mut().zip(whole.bytes().chain(fraction.bytes())).for_each(|(to, from)| *to = from);
    let is_significant = |digit: &u8| *digit != b'0';
    let (first, last) = (all.iter().position(is_significant), all.iter().rposition(is_significant));
    out.extend(sign.as_bytes());
    let (Some(first), Some(last)) = (first, last) else {
        out.extend(b"0.0");
        return Some(());
    };
    // The value is d.ddd times ten to this power.
    let power = exponent.parse::<i64>().ok()? + whole.len() as i64 - first as i64 - 1;
    let digits = &all[first..=last];
    let mut with_point = |at: usize| {
        let (before, after) = digits.split_at(at.min(digits.len()));
        out.extend(before);
        out.extend(&b"000000"[..at - before.len()]);
        out.push(b'.');
        out.extend(if after.is_empty() { b"0" } else { after });
    };
    match power {
        0..7 => with_point(power as usize + 1),
        -3..0 => {
            out.extend(&b"0.00"[..(1 - power) as usize]);
            out.extend(digits);
        }
        _ => {
            with_point(1);
            out.push(b'E');
            integer(out, power);
        }
    }
    Some(())
}

pub fn double(out: &mut Buffer, value: f64) -> Option<()> {
    match value {
        f64::INFINITY => float(out, "Infinity"),
        f64::NEG_INFINITY => float(out, "-Infinity"),
        _ => float(out, zmij::Buffer::new().format(value)),
    }
}

/// Puts pairs in the order in which a `HashMap` gives them back.
pub fn sort_as_hash_map<T>(pairs: &mut [(String, T)]) {
    // It starts with 16 buckets, and doubles when it is more than three quarters full.
    let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    pairs.sort_by_cached_key(|(key, _)| {
        let next = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = key.encode_utf16().fold(0, next);
        (hash ^ (hash >> 16)) % buckets
    });
}

/// As `UUID.nameUUIDFromBytes`: the MD5 digest, marked as version 3.
pub fn name_uuid(name: &[u8]) -> [u8; 36] {
    use md5::Digest;
    let (mut bytes, mut text): ([u8; 16], _) = (md5::Md5::digest(name).into(), [0; 36]);
    (bytes[6], bytes[8]) = (bytes[6] & 0x0F | 0x30, bytes[8] & 0x3F | 0x80);
    walfeed_core::value::binary::uuid(&mut text, bytes);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_change_their_notation_where_java_does() {
        for (text, java) in [
            ("100", "100.0"),
            ("9999999.5", "9999999.5"),
            ("10000000", "1.0E7"),
            ("0.001", "0.001"),
            ("0.00012", "1.2E-4"),
            ("-1.25e-07", "-1.25E-7"),
            ("3e+38", "3.0E38"),
            ("-0", "-0.0"),
        ] {
            assert_eq!(Buffer::collect(|out| float(out, text).unwrap()), java.as_bytes());
        }
    }
}
