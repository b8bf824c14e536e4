//! The report in Prometheus's text format.

use walfeed_client::health::{Report, Slot, Status};

use super::status::code;
use crate::exposition::{family, labels};

/// A column of `slot_health` and its help. The metric is `walfeed_slot_COLUMN`.
const GAUGES: [(&str, &str); 9] = [
    ("active", "Whether a reader holds the slot."),
    ("lag_bytes", "WAL that the consumer has not confirmed."),
    ("retained_bytes", "WAL that the slot keeps."),
    ("safe_wal_size", "Bytes of WAL that can be written before the slot may be invalidated."),
    ("reply_age_seconds", "Time since the consumer last replied."),
    ("xmin_age", "Transactions for which the slot holds vacuum back."),
    ("missing_wal_files", "WAL files that the slot needs and pg_wal lacks."),
    ("spill_files", "Spill files now on disk."),
    ("spill_file_bytes", "Size of the spill files now on disk."),
];

/// The same for `walfeed_slot_COLUMN_total`.
const COUNTERS: [(&str, &str); 6] = [
    ("spill_txns", "Transactions spilled to disk."),
    ("spill_bytes", "Decoded data spilled to disk."),
    ("stream_txns", "Transactions streamed before their commit."),
    ("stream_bytes", "Decoded data streamed before its commit."),
    ("total_txns", "Transactions decoded."),
    ("total_bytes", "Data decoded."),
];

/// The gauges that a physical slot has too, as `walfeed_physical_slot_COLUMN`.
const PHYSICAL_GAUGES: [&str; 5] =
    ["active", "retained_bytes", "safe_wal_size", "reply_age_seconds", "xmin_age"];

/// Each label, and the column that it shows.
type Labels = &'static [(&'static str, &'static str)];
const LOGICAL: Labels = &[("slot", "slot_name"), ("plugin", "plugin"), ("database", "database")];
const PHYSICAL: Labels = &[("slot", "slot_name")];

pub fn render(report: &Report) -> String {
    let mut out = render_status(report.status);
    for (column, help) in GAUGES {
        let samples = slot_samples(&report.slots, LOGICAL, column);
        out += &family(&format!("walfeed_slot_{column}"), "gauge", help, samples);
    }
    for (column, help) in COUNTERS {
        let samples = slot_samples(&report.slots, LOGICAL, column);
        out += &family(&format!("walfeed_slot_{column}_total"), "counter", help, samples);
    }
    for (column, help) in GAUGES.into_iter().filter(|(column, _)| PHYSICAL_GAUGES.contains(column))
    {
        let samples = slot_samples(&report.physical_slots, PHYSICAL, column);
        out += &family(&format!("walfeed_physical_slot_{column}"), "gauge", help, samples);
    }
    let findings = report.findings.iter().map(|finding| {
        let slot = finding.slot_name.as_deref().unwrap_or_default();
        let severity = finding.severity.name();
        (labels(&[("slot", slot), ("code", &finding.code), ("severity", severity)]), 1.0)
    });
    out += &family("walfeed_finding", "gauge", "Present while the finding holds.", findings);
    let unchecked = report.unchecked.iter().map(|code| (labels(&[("code", code)]), 1.0));
    out + &family("walfeed_unchecked", "gauge", "The role may not check this code.", unchecked)
}

pub fn render_status(status: Status) -> String {
    let help = "0 healthy, 1 warning, 2 critical, 3 could not check.";
    family("walfeed_status", "gauge", help, [(String::new(), f64::from(code(status)))])
}

/// A slot whose value is unknown has no sample.
fn slot_samples(
    slots: &[Slot],
    names: Labels,
    column: &str,
) -> impl Iterator<Item = (String, f64)> {
    slots.iter().filter_map(move |slot| {
        let pair = |&(label, column)| (label, slot.text(column).unwrap_or_default());
        let pairs: Vec<_> = names.iter().map(pair).collect();
        Some((labels(&pairs), slot.number(column)?))
    })
}
