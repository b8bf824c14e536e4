//! A destination's position, selection and progress of loads, where it has no tables to keep them in.

mod access;
mod file;
mod output;
mod selection;
mod store;

pub use access::check_file;
pub(crate) use access::check_folder;
pub(crate) use file::{DISK, StateFile};
pub use file::{Phase, State, sync_folder};
pub use output::{HasStore, WithState, check_state};
pub use selection::SelectionStore;
pub(crate) use selection::{SelectionFile, StoredSelection};
pub use store::{StateFiles, Store};
