//! The arguments of `walfeed.diagnose()`.

use super::queries;
use crate::error::{Error, Result};
use crate::pq::Connection;

const TIME: &str = "a time, such as 90s or 5min, or off";
const SIZE: &str = "a size, such as 64MB, or off";

/// Each setting and what it takes, in the order of [`Thresholds::parameters`].
const FORMS: [(&str, &str); 7] = [
    ("[[watch]]", "a time, such as 15s, or 0"),
    ("[[max_lag]]", SIZE),
    ("[[max_idle]]", TIME),
    ("[[max_transaction_time]]", TIME),
    ("[[max_xmin_age]]", "a whole number, such as 200000000, or off"),
    ("[[max_spill]]", SIZE),
    ("[[max_retention_share]]", "a number from 0 to 1, or off"),
];

/// The server parses these, so sizes and times are spelled as in SQL. `None` switches a check off.
pub struct Thresholds {
    pub watch: String,
    pub max_lag: Option<String>,
    pub max_idle: Option<String>,
    pub max_transaction_time: Option<String>,
    pub max_xmin_age: Option<String>,
    pub max_spill: Option<String>,
    pub max_retention_share: Option<String>,
}

impl Thresholds {
    pub(super) fn parameters(&self) -> [Option<&str>; 7] {
        [
            Some(&self.watch),
            self.max_lag.as_deref(),
            self.max_idle.as_deref(),
            self.max_transaction_time.as_deref(),
            self.max_xmin_age.as_deref(),
            self.max_spill.as_deref(),
            self.max_retention_share.as_deref(),
        ]
    }

    /// The error for the first one that the server cannot parse.
    pub fn find_mistake(&self, connection: &mut Connection) -> Result<Option<Error>> {
        // One at a time, since the server's error does not always say which parameter it is about.
        for (index, (setting, form)) in FORMS.into_iter().enumerate() {
            let mut alone = [None; FORMS.len()];
            alone[index] = self.parameters()[index];
            match connection.query_with_nulls(queries::LIMITS, &alone) {
                Ok(_) => {}
                Err(error) if is_data_exception(&error) => {
                    let mistake = Error::new(error.first_line()).about(setting);
                    return Ok(Some(mistake.hint(format!("Give {form}."))));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

fn is_data_exception(error: &Error) -> bool {
    error.sqlstate.as_deref().is_some_and(|code| code.starts_with("22"))
}
