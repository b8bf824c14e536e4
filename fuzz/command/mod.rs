//! The command's own source files, over stand-ins for libpq and signals. A target imports all of
//! this at its root, where those files look for it.

#[path = "../../cli/src/error.rs"]
pub mod error;
#[path = "../../cli/src/tail/file/mod.rs"]
pub mod file;
#[path = "../../cli/src/lsn.rs"]
pub mod lsn;
pub mod pq;
pub mod reader;
#[path = "../../cli/src/wait.rs"]
pub mod wait;

pub mod stop {
    pub fn check() -> crate::error::Result<()> {
        Ok(())
    }
}
