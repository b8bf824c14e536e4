//! `PATH.selection`: the options that chose the file's events. A run that hides nothing has none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};

pub fn path_beside(file: &Path) -> PathBuf {
    file.with_added_extension("selection")
}

pub fn read(path: &Path) -> Result<Option<String>> {
    match fs::read(path).map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned()) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).context(|| format!("could not read {}", path.display())),
    }
}

/// Replaces it whole, or removes it. The caller syncs the folder.
pub fn write(path: &Path, json: Option<&str>) -> Result<()> {
    let replace = |json| {
        let new = path.with_added_extension("new");
        let mut file = File::create(&new)?;
        writeln!(file, "{json}")
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&new, path))
    };
    let written = match json {
        Some(json) => replace(json),
        None if path.exists() => fs::remove_file(path),
        None => Ok(()),
    };
    written.context(|| format!("could not write {}", path.display()))
}
