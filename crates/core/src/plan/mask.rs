//! The masks that turn a value's text into other text.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::json::Buffer;
use crate::value::binary::hex;

/// Whoever knows a value and its hash can try out every key that is much shorter.
pub const LEAST_KEY_LEN: usize = 16;

pub struct MaskKey {
    keyed: Hmac<Sha256>,
    pub is_short: bool,
}

impl MaskKey {
    pub fn new(key: &[u8]) -> Self {
        let keyed = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Self { keyed, is_short: key.len() < LEAST_KEY_LEN }
    }

    /// Writes eight hex digits that tell keys apart. They are of a text that is not UTF-8, and so
    /// are no value's hash.
    pub fn write_id(&self, out: &mut Buffer) {
        self.write_digest(out, b"\xFFwalfeed mask_key", 4);
    }

    fn write_digest(&self, out: &mut Buffer, text: &[u8], len: usize) {
        out.push(b'"');
        hex(out, &self.keyed.clone().chain_update(text).finalize().into_bytes()[..len]);
        out.push(b'"');
    }
}

pub fn hash(out: &mut Buffer, text: &str, key: &MaskKey) {
    key.write_digest(out, text.as_bytes(), 32);
}

/// A text of four characters or fewer shows none, since it would be shown whole.
pub fn last_four(text: &str) -> String {
    let start = text.char_indices().nth_back(3).map(|(start, _)| start).filter(|&start| start > 0);
    format!("****{}", &text[start.unwrap_or(text.len())..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_value_shows_nothing() {
        for (text, shown) in [("", ""), ("abcd", ""), ("abcde", "bcde"), ("añoñé", "ñoñé")] {
            assert_eq!(last_four(text), format!("****{shown}"));
        }
    }
}
