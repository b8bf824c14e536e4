//! The masks that turn a value's text into other text.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::json::{self, Buffer, Escapes};
use crate::value::binary::hex;

pub type MaskKey = Hmac<Sha256>;

pub fn hash(out: &mut Buffer, text: &str, key: &MaskKey) {
    out.push(b'"');
    hex(out, &key.clone().chain_update(text).finalize().into_bytes());
    out.push(b'"');
}

/// A text of four characters or fewer shows none, since it would be shown whole.
pub fn last_four(out: &mut Buffer, text: &str, escapes: Escapes) {
    let start = text.char_indices().nth_back(3).map(|(start, _)| start).filter(|&start| start > 0);
    json::string(out, &format!("****{}", &text[start.unwrap_or(text.len())..]), escapes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_value_shows_nothing() {
        for (text, shown) in [("", ""), ("abcd", ""), ("abcde", "bcde"), ("añoñé", "ñoñé")] {
            let masked = Buffer::collect(|out| last_four(out, text, Escapes::LineBreaks));
            assert_eq!(masked, format!("\"****{shown}\"").as_bytes());
        }
    }
}
