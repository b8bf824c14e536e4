//! The exit statuses, which follow the convention of Nagios plugins.

use walfeed_client::health::Status;

/// EX_USAGE. A monitor would read clap's own 2 as "critical".
pub const USAGE_ERROR: u8 = 64;

pub fn code(status: Status) -> u8 {
    match status {
        Status::Healthy => 0,
        Status::Warning => 1,
        Status::Critical => 2,
        Status::Unknown => 3,
    }
}
