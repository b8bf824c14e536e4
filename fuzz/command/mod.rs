//! The command's own source files, over stand-ins for libpq and signals. A target imports all of
//! this at its root, where those files look for it.

#[path = "../../crates/cli/src/error.rs"]
pub mod error;
#[path = "../../crates/cli/src/tail/file/mod.rs"]
pub mod file;
#[path = "../../crates/cli/src/lsn.rs"]
pub mod lsn;
pub mod pq;
pub mod reader;
#[path = "../../crates/cli/src/wait.rs"]
pub mod wait;

pub mod stop {
    pub fn check() -> crate::error::Result<()> {
        Ok(())
    }
}
