//! What a destination that cannot keep its own progress keeps in local files.

mod file;
mod output;
mod selection;

pub(crate) use file::{DISK, Phase, State, StateFile, sync_folder};
pub use output::{AtLeastOnce, WithState};
pub(crate) use selection::SelectionFile;
