//! Whether this user could write a file, without writing it.

use std::path::Path;

use rustix::fs::{Access, access};

use super::file::folder_of;
use crate::error::{Error, Result};

const HINT: &str = "Give this user the right, or name another path. No folder is created.";

/// For a file that is created if it is missing, and may be replaced or have others beside it.
pub fn check_file(path: &Path) -> Result<()> {
    check_folder(folder_of(path))?;
    match path.exists() {
        true if !path.is_file() => {
            Err(Error::new(format!("{} is not a regular file", path.display()))
                .hint("Name a file."))
        }
        true => check(path, Access::READ_OK | Access::WRITE_OK),
        false => Ok(()),
    }
}

pub fn check_folder(path: &Path) -> Result<()> {
    // With a slash at its end, the name of a file is refused.
    check(&path.join(""), Access::WRITE_OK | Access::EXEC_OK)
}

fn check(path: &Path, rights: Access) -> Result<()> {
    access(path, rights).map_err(|cause| {
        Error::new(format!("could not write to {}: {cause}", path.display())).hint(HINT)
    })
}
