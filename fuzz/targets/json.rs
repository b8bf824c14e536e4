//! Escaping and minifying, against serde_json.

#![no_main]

use serde_json::Value;
use walfeed_core::json::{self, Buffer, Escapes};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_short_path(input);
    let text = String::from_utf8_lossy(input);
    for escapes in [Escapes::LineBreaks, Escapes::NonAscii] {
        let string = written(escapes, |out| json::string(out, &text, escapes));
        assert_eq!(serde_json::from_str::<String>(&string).unwrap(), text);
        check_document(&text, escapes);
    }
});

fn check_short_path(text: &[u8]) {
    let mut out = Buffer::default();
    if json::plain_string(&mut out, text) {
        assert!(text.is_ascii());
        assert_eq!(out.bytes(), serde_json::to_vec(str::from_utf8(text).unwrap()).unwrap());
    } else {
        assert_eq!(out.bytes(), b"");
    }
}

fn check_document(text: &str, escapes: Escapes) {
    let value = serde_json::from_str::<Value>(text).ok();
    if !json::is_embeddable(text) {
        return assert_eq!(value, None);
    }
    if let Err(error) = serde_json::from_str::<Value>(text) {
        // These two are limits of `Value`, and no fault of the document.
        let limits = ["number out of range", "recursion limit"];
        assert!(limits.iter().any(|limit| error.to_string().starts_with(limit)), "{error}");
    }
    let small = written(escapes, |out| json::minify(out, text, escapes));
    assert!(json::is_embeddable(&small));
    assert_eq!(serde_json::from_str::<Value>(&small).ok(), value);
    if text.is_ascii() {
        assert_eq!(small, without_spaces(text));
    }
}

fn without_spaces(text: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let stays = |&character: &char| {
        in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        in_string || !" \t\r\n".contains(character)
    };
    text.chars().filter(stays).collect()
}

/// What `write` appends, which must be one line and leave the bytes before it alone.
fn written(escapes: Escapes, write: impl FnOnce(&mut Buffer)) -> String {
    let mut out = Buffer::default();
    out.push(b':');
    write(&mut out);
    let text = str::from_utf8(out.bytes()).unwrap().strip_prefix(':').unwrap();
    assert!(!text.contains(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']));
    assert!(text.is_ascii() || escapes != Escapes::NonAscii);
    text.into()
}
