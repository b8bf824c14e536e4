//! The three masks.

use std::cell::OnceCell;
use std::io::Read;
use std::rc::Rc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::error::{Error, Result, SqlState};
use crate::json::{self, Buffer};
use crate::options::MaskMethod;
use crate::pg::datum::Value;
use crate::pg::settings::mask_key_file;
use crate::value::{self, Encoder, Values, Written};

/// Keeps a mistake such as `/dev/urandom` from filling the memory.
const MAX_KEY_LEN: u64 = 1 << 20;

pub enum Mask {
    Null,
    Last4,
    Hash(Rc<Hmac<Sha256>>),
}

impl Mask {
    pub fn new(method: MaskMethod, key: &MaskKey) -> Result<Self> {
        Ok(match method {
            MaskMethod::Null => Self::Null,
            MaskMethod::Last4 => Self::Last4,
            MaskMethod::Hash => Self::Hash(key.get()?),
        })
    }

    pub fn write(
        &self,
        out: &mut Buffer,
        values: &mut Values,
        encoder: &Encoder,
        value: Value<'_>,
    ) -> Written {
        if let Self::Null = self {
            out.extend(b"null");
            return Ok(());
        }
        values.with_literal(encoder, value, |literal, charset| {
            let text = charset.decode(literal)?;
            if let Self::Hash(keyed) = self {
                out.push(b'"');
                value::hex(
                    out,
                    &Hmac::clone(keyed).chain_update(text.as_bytes()).finalize().into_bytes(),
                );
                out.push(b'"');
            } else {
                json::string(out, &format!("****{}", last_four(&text)), charset.escapes());
            }
            Ok(())
        })
    }
}

/// Nothing, unless that leaves something hidden.
fn last_four(text: &str) -> &str {
    match text.char_indices().nth_back(3) {
        Some((start, _)) if start > 0 => &text[start..],
        _ => "",
    }
}

/// The key of `hash`, read once for each reader, when it is first needed.
#[derive(Default)]
pub struct MaskKey(OnceCell<Rc<Hmac<Sha256>>>);

impl MaskKey {
    fn get(&self) -> Result<Rc<Hmac<Sha256>>> {
        if let Some(keyed) = self.0.get() {
            return Ok(keyed.clone());
        }
        let keyed = read_key().map_err(|problem| {
            Error::new(SqlState::NOT_IN_PREREQUISITE_STATE, format!("the mask \"hash\" has no key: {problem}")).hint(
                "Set walfeed.mask_key_file to a file of secret random bytes that the server can read.",
            )
        })?;
        Ok(self.0.get_or_init(|| Rc::new(keyed)).clone())
    }
}

fn read_key() -> std::result::Result<Hmac<Sha256>, String> {
    let path = mask_key_file().ok_or("walfeed.mask_key_file is not set")?;
    let mut key = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_KEY_LEN + 1).read_to_end(&mut key));
    match read
        .map_err(|cause| format!("the file of walfeed.mask_key_file cannot be read: {cause}"))?
        as u64
    {
        0 => Err("the file of walfeed.mask_key_file is empty".into()),
        1..=MAX_KEY_LEN => Hmac::new_from_slice(&key).map_err(|cause| cause.to_string()),
        _ => Err("the file of walfeed.mask_key_file is longer than 1 MB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::last_four;

    #[test]
    fn a_short_value_shows_nothing() {
        assert_eq!(["", "abcd", "abcde", "añoñé"].map(last_four), ["", "", "bcde", "ñoñé"]);
    }
}
