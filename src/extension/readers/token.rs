//! Tells a slot from a later one of its name. The server gives a slot no identity, so a granted one
//! gets a file with a random token in its directory, which goes when the slot is dropped.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use walfeed_core::{Error, Result, SqlState};

use crate::pg::sql::slots::Slot;
use crate::pg::sql::{Call, privileges};

/// `walfeed.slot_token`. Given a second argument, it marks the slot with that unless it has a token.
pub fn slot_token(call: &Call) -> Result<Option<Vec<u8>>> {
    let mut arguments = call.arguments()?.into_iter().flatten();
    let Some(slot) = arguments.next().filter(|name| Slot::find(name).is_some()) else {
        return Ok(None);
    };
    match (read(&slot)?, arguments.next()) {
        (None, Some(token)) if privileges::is_superuser() => {
            let path = path(&slot);
            write(&path, &token).map_err(|cause| failed(&path, &cause))?;
            Ok(Some(token))
        }
        (token, _) => Ok(token),
    }
}

/// `slot` is the name of one that exists, and so holds only letters, digits and underscores.
pub(super) fn read(slot: &[u8]) -> Result<Option<Vec<u8>>> {
    let path = path(slot);
    match fs::read(&path) {
        // A crash may have left it empty.
        Ok(token) => {
            Ok(Some(token)
                .filter(|token| !token.is_empty() && token.iter().all(u8::is_ascii_graphic)))
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(failed(&path, &cause)),
    }
}

fn write(path: &Path, token: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(token)?;
    file.sync_all()?;
    File::open(path.with_file_name(""))?.sync_all()
}

/// A backend runs in the data directory.
fn path(slot: &[u8]) -> PathBuf {
    ["pg_replslot", &String::from_utf8_lossy(slot), "walfeed_token"].iter().collect()
}

fn failed(path: &Path, cause: &io::Error) -> Error {
    Error::new(SqlState::IO_ERROR, format!("could not access file \"{}\": {cause}", path.display()))
}
