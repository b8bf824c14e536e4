//! How `apply` was last run. It is stored in the target, for `verify` and `cutover`.

use serde::{Deserialize, Serialize};

/// Later releases must be able to read this, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The source's.
    pub database: String,
    /// The plugin's, as the user gave them.
    pub options: Vec<(String, String)>,
    pub upserts: bool,
    pub is_incremental: bool,
}
