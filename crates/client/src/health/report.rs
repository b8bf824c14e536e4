//! What the examination found.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize)]
pub struct Report {
    pub status: Status,
    /// The logical slots.
    pub slots: Vec<Slot>,
    pub physical_slots: Vec<Slot>,
    pub findings: Vec<Finding>,
    /// Codes that the role lacks the privileges to check.
    pub unchecked: Vec<&'static str>,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Healthy,
    Warning,
    Critical,
    /// The server could not be examined.
    Unknown,
}

/// A row of `slot_health` or of its counterpart for physical slots, by column name.
#[derive(Deserialize, Serialize)]
pub struct Slot(Map<String, Value>);

#[derive(Deserialize, Serialize)]
pub struct Finding {
    /// `None` if it is about the whole server.
    pub slot_name: Option<String>,
    pub severity: Status,
    pub code: String,
    pub finding: String,
    pub remedy: String,
}

impl Report {
    pub(super) fn new(
        slots: Vec<Slot>,
        physical_slots: Vec<Slot>,
        findings: Vec<Finding>,
        unchecked: Vec<&'static str>,
    ) -> Self {
        let worst = findings.iter().map(|finding| finding.severity).max();
        Self {
            status: worst.unwrap_or(Status::Healthy),
            slots,
            physical_slots,
            findings,
            unchecked,
        }
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Warning => "warning",
            Self::Critical => "critical",
            Self::Unknown => "unknown",
        }
    }
}

impl Slot {
    pub fn text(&self, column: &str) -> Option<&str> {
        self.0.get(column)?.as_str()
    }

    pub fn is(&self, column: &str) -> bool {
        self.0.get(column) == Some(&Value::Bool(true))
    }

    /// A boolean counts as 0 or 1.
    pub fn number(&self, column: &str) -> Option<f64> {
        let value = self.0.get(column)?;
        value.as_f64().or_else(|| value.as_bool().map(f64::from))
    }
}
