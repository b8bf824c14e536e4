//! Tokens that the server gives a client, to be handed back: where a load goes on, or which row to
//! fetch. They hold a key, which may be masked, so they are encrypted as well as signed.

use aes_gcm_siv::aead::Aead;
use aes_gcm_siv::{Aes256GcmSiv, KeyInit, Nonce};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Oid;
use crate::options::MaskMethod;

/// Hides the length of a short key.
const PADDING: usize = 64;

/// What a token says besides its key.
pub trait Purpose: Serialize + DeserializeOwned {
    /// A token opens only under the name that it was sealed with. To change the fields, change this.
    const NAME: &str;
}

/// One column of a key.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPart {
    pub number: i16,
    /// The type under any domains.
    pub base_type: Oid,
    /// As stored, detoasted and without a header.
    pub bytes: Vec<u8>,
}

/// Where a load goes on: after the token's key in `partition`, or without a key, at its start.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub table: Oid,
    /// The table itself, if it has no partitions.
    pub partition: Oid,
    /// What decides the order of the index that the key is from.
    pub order: Vec<u8>,
}

impl Purpose for Cursor {
    const NAME: &str = "walfeed cursor 1";
}

/// The values that an event lacks, of the row with the token's key.
#[derive(Serialize, Deserialize)]
pub struct Lacking {
    /// The table that holds the row, whatever name it is sent under.
    pub table: Oid,
    pub columns: Vec<LackingColumn>,
}

impl Purpose for Lacking {
    const NAME: &str = "walfeed lacking 1";
}

#[derive(Serialize, Deserialize)]
pub struct LackingColumn {
    /// Its index in a row of the table.
    pub source: usize,
    /// Its index in `new`, once that has all of these.
    pub position: usize,
    pub type_and_modifier: (Oid, i32),
    pub mask: Option<MaskMethod>,
}

/// With a fixed nonce, AES-GCM-SIV gives away only that two tokens are equal.
fn cipher<P: Purpose>(secret: &[u8]) -> Aes256GcmSiv {
    Aes256GcmSiv::new(&Sha256::new_with_prefix(P::NAME).chain_update(secret).finalize())
}

/// The result is base64.
pub fn seal<P: Purpose>(secret: &[u8], key: &[KeyPart], purpose: &P) -> String {
    let mut plain = postcard::to_allocvec(&(key, purpose)).expect("a vector takes any token");
    plain.resize(plain.len().next_multiple_of(PADDING), 0);
    let sealed = cipher::<P>(secret).encrypt(&Nonce::default(), &plain[..]);
    base64_simd::STANDARD.encode_to_string(sealed.expect("a key is far below the cipher's limit"))
}

/// `None` unless it was sealed with this secret, for this purpose.
pub fn open<P: Purpose>(secret: &[u8], token: &[u8]) -> Option<(Vec<KeyPart>, P)> {
    let sealed = base64_simd::STANDARD.decode_to_vec(token).ok()?;
    let plain = cipher::<P>(secret).decrypt(&Nonce::default(), &sealed[..]).ok()?;
    postcard::from_bytes(&plain).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> Vec<KeyPart> {
        vec![KeyPart { number: 1, base_type: 25, bytes: text.into() }]
    }

    const CURSOR: Cursor = Cursor { table: 7, partition: 8, order: Vec::new() };

    #[test]
    fn a_token_opens_only_untouched_with_its_secret_and_for_its_purpose() {
        let token = seal(b"secret", &key("k"), &CURSOR).into_bytes();
        assert_eq!(open(b"secret", &token), Some((key("k"), CURSOR)));
        assert!(open::<Cursor>(b"other", &token).is_none());
        assert!(open::<Lacking>(b"secret", &token).is_none());
        for index in 0..token.len() {
            let mut altered = token.clone();
            altered[index] ^= 1;
            assert!(open::<Cursor>(b"secret", &altered).is_none());
        }
    }

    #[test]
    fn a_token_shows_neither_a_key_nor_its_length() {
        let [short, long] = ["a", "a much longer key"].map(|text| seal(b"s", &key(text), &CURSOR));
        assert_eq!(short.len(), long.len());
        let bytes = base64_simd::STANDARD.decode_to_vec(long).unwrap();
        assert!(memchr::memmem::find(&bytes, b"longer").is_none());
    }
}
