//! JSON text that is embedded as it stands: checked and copied, so numbers keep every digit.

use super::escape::split_at_escapes;
use super::{Buffer, Escapes};

/// A message nested deeper than this is sent as text: many parsers recurse.
const MAX_MESSAGE_DEPTH: usize = 1000;

/// Whether text from anyone at all is one JSON document, fit to be embedded.
pub fn is_embeddable(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        && depth(text) <= MAX_MESSAGE_DEPTH
        && pairs_its_surrogates(text)
}

/// Copies a valid document without the whitespace between its tokens.
pub fn minify(out: &mut Buffer, text: &str, escapes: Escapes) {
    let copy = |out: &mut Buffer, run: &str| {
        // Whatever is not ASCII stands inside a string, where an escape means the same.
        split_at_escapes(out, run, escapes, |out, part| out.extend(part.as_bytes()));
    };
    let mut start = 0;
    for (index, byte) in outside_strings(text) {
        if byte.is_ascii_whitespace() {
            if start < index {
                copy(out, &text[start..index]);
            }
            start = index + 1;
        }
    }
    copy(out, &text[start..]);
}

/// The grammar allows half a surrogate pair, but it is no character, and strict parsers stop at it.
fn pairs_its_surrogates(text: &str) -> bool {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut rest = text;
    while let Some(start) = rest.find('\\') {
        rest = &rest[start..];
        rest = match unit(rest) {
            Some(0xD800..0xDC00) if matches!(unit(&rest[6..]), Some(0xDC00..0xE000)) => &rest[12..],
            Some(0xD800..0xE000) => return false,
            _ => &rest[2..],
        };
    }
    true
}

fn depth(text: &str) -> usize {
    let (mut depth, mut deepest) = (0, 0);
    for (_, byte) in outside_strings(text) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// The bytes of a valid document that are no part of a string, with their offsets.
fn outside_strings(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = text.as_bytes();
    let mut index = 0;
    std::iter::from_fn(move || {
        while *bytes.get(index)? == b'"' {
            index += 1;
            loop {
                index += memchr::memchr2(b'"', b'\\', bytes.get(index..)?)? + 1;
                if bytes[index - 1] == b'"' {
                    break;
                }
                index += 1;
            }
        }
        index += 1;
        Some((index - 1, bytes[index - 1]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whitespace_between_tokens_goes() {
        let mut out = Buffer::default();
        let text =
            " {\"a b\" :\t[ 1.10 , 1e999 ],\r\n \"a b\": \"\\\\\" , \"\\\" é\u{2028}\": null } ";
        minify(&mut out, text, Escapes::LineBreaks);
        let expected = r#"{"a b":[1.10,1e999],"a b":"\\","\" é\u2028":null}"#;
        assert_eq!(out.bytes(), expected.as_bytes());
    }

    #[test]
    fn only_one_whole_document_is_embeddable() {
        for good in [r#""\ud83d\uDE00 \\ud800""#, "1e999", " {\"a\": []} ", "\"[[\"", "null"] {
            assert!(is_embeddable(good), "{good}");
        }
        for bad in [
            r#""\ud800""#,
            r#""\ud800\n\udc00""#,
            r#""\udc00""#,
            "",
            "1 2",
            "{\"a\":1},\"op\":1",
            "[1,]",
            "\"\n\"",
            "NaN",
            "01",
        ] {
            assert!(!is_embeddable(bad), "{bad}");
        }
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(is_embeddable(&nested(MAX_MESSAGE_DEPTH)));
        assert!(!is_embeddable(&nested(MAX_MESSAGE_DEPTH + 1)));
        assert!(!is_embeddable(&nested(if cfg!(miri) { 2000 } else { 1_000_000 })));
    }
}
