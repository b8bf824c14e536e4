//! The arguments of `walfeed.diagnose()`.

use super::queries;
use crate::error::{Error, Result};
use crate::pq::Connection;

/// The server parses these, so sizes and times are spelled as in SQL.
pub struct Thresholds {
    pub watch: String,
    pub max_lag: String,
    pub max_idle: String,
    pub max_transaction_time: String,
    pub max_xmin_age: String,
    pub max_spill: String,
    pub max_retention_share: String,
}

impl Thresholds {
    pub(super) fn parameters(&self) -> [&str; 7] {
        [
            &self.watch,
            &self.max_lag,
            &self.max_idle,
            &self.max_transaction_time,
            &self.max_xmin_age,
            &self.max_spill,
            &self.max_retention_share,
        ]
    }

    /// The server's error, if it cannot parse one of them.
    pub fn find_mistake(&self, connection: &mut Connection) -> Result<Option<Error>> {
        match connection.query(queries::LIMITS, &self.parameters()) {
            Ok(_) => Ok(None),
            Err(error) if is_data_exception(&error) => Ok(Some(error.about("bad threshold"))),
            Err(error) => Err(error),
        }
    }
}

fn is_data_exception(error: &Error) -> bool {
    error.sqlstate.as_deref().is_some_and(|code| code.starts_with("22"))
}
