//! The key of the mask `hash`, from the file that `walfeed.mask_key_file` names.

use std::cell::OnceCell;
use std::io::Read;
use std::rc::Rc;

use hmac::KeyInit;
use walfeed_core::plan::mask::MaskKey;
use walfeed_core::{Error, Result, SqlState};

use crate::pg::settings::mask_key_file;

/// Keeps a mistake such as `/dev/urandom` from filling the memory.
const MAX_KEY_LEN: u64 = 1 << 20;

/// It is read once for each reader, when it is first needed.
#[derive(Default)]
pub(super) struct KeyFile(OnceCell<Rc<MaskKey>>);

impl KeyFile {
    pub fn get(&self) -> Result<Rc<MaskKey>> {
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

fn read_key() -> std::result::Result<MaskKey, String> {
    let path = mask_key_file().ok_or("walfeed.mask_key_file is not set")?;
    let mut key = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_KEY_LEN + 1).read_to_end(&mut key));
    match read
        .map_err(|cause| format!("the file of walfeed.mask_key_file cannot be read: {cause}"))?
        as u64
    {
        0 => Err("the file of walfeed.mask_key_file is empty".into()),
        1..=MAX_KEY_LEN => MaskKey::new_from_slice(&key).map_err(|cause| cause.to_string()),
        _ => Err("the file of walfeed.mask_key_file is longer than 1 MB".into()),
    }
}
