//! The key of the mask `hash`, from the file that `walfeed.mask_key_file` names.

use std::cell::OnceCell;
use std::io::Read;
use std::rc::Rc;

use walfeed_core::plan::mask::{LEAST_KEY_LEN, MaskKey};
use walfeed_core::{Error, Result, SqlState};

use crate::pg::settings::mask_key_file;

/// Keeps a mistake such as `/dev/urandom` from filling the memory.
const MAX_KEY_LEN: u64 = 1 << 20;

/// It is read once for each reader, when it is first needed.
#[derive(Default)]
pub struct KeyFile(OnceCell<Rc<MaskKey>>);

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

/// An error under `strict`, and otherwise a warning.
pub(super) fn short_key() -> Error {
    let message = format!("the key of the mask \"hash\" is shorter than {LEAST_KEY_LEN} bytes");
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        .detail("Whoever knows one value and its hash can find such a key. The option \"strict\" refuses it.")
        .hint("Fill the file of walfeed.mask_key_file with 32 random bytes, and load the masked tables again.")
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
        1..=MAX_KEY_LEN => Ok(MaskKey::new(&key)),
        _ => Err("the file of walfeed.mask_key_file is longer than 1 MB".into()),
    }
}
