//! The flags for the thresholds.

use walfeed_client::health::Thresholds;

/// The server reads sizes and times, so they are spelled as in SQL.
#[derive(clap::Args)]
#[command(next_help_heading = "Thresholds (a --max flag also takes \"off\")")]
pub struct ThresholdFlags {
    /// How long to sample the slots; it must outlast a consumer's delay between retries
    #[arg(long, value_name = "TIME", default_value = "6 seconds")]
    watch: String,

    /// WAL that a slot may keep without making progress
    #[arg(long, value_name = "SIZE", default_value = "64MB")]
    max_lag: String,

    /// How long a slot may go without a reader, a reader without confirming, or WAL unarchived
    #[arg(long, value_name = "TIME", default_value = "5 minutes")]
    max_idle: String,

    /// How long a transaction may hold a slot back
    #[arg(long, value_name = "TIME", default_value = "5 minutes")]
    max_transaction_time: String,

    /// The age, in transactions, that a slot's xmin may reach
    #[arg(long, value_name = "COUNT", default_value = "200000000")]
    max_xmin_age: String,

    /// How much a slot may spill to disk
    #[arg(long, value_name = "SIZE", default_value = "256MB")]
    max_spill: String,

    /// The share of max_slot_wal_keep_size that a slot may use, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value = "0.8", value_parser = share)]
    max_retention_share: String,
}

impl ThresholdFlags {
    pub fn into_thresholds(self) -> Thresholds {
        Thresholds {
            watch: self.watch,
            max_lag: unless_off(self.max_lag),
            max_idle: unless_off(self.max_idle),
            max_transaction_time: unless_off(self.max_transaction_time),
            max_xmin_age: unless_off(self.max_xmin_age),
            max_spill: unless_off(self.max_spill),
            max_retention_share: unless_off(self.max_retention_share),
        }
    }
}

/// An empty value is not off: it is more likely a shell variable that was never set.
fn is_off(text: &str) -> bool {
    ["off", "null"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn unless_off(text: String) -> Option<String> {
    (!is_off(&text)).then_some(text)
}

fn share(text: &str) -> Result<String, &'static str> {
    match text.parse::<f64>() {
        Ok(0.0..=1.0) => Ok(text.into()),
        _ if is_off(text) => Ok(text.into()),
        _ => Err("expected a number from 0 to 1, such as 0.8, or off"),
    }
}
