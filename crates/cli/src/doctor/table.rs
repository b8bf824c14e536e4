//! The report for a person: tables of the slots, then the findings.

use walfeed_client::error::one_line;
use walfeed_client::health::{Finding, Report, Slot};

/// A heading, and what stands under it.
type Column = (&'static str, fn(&Slot) -> Option<String>);

const READER: Column = ("READER", |slot| {
    let role = slot.text("granted_to").map(|role| format!("role {}", one_line(role)));
    let both: Vec<_> = [role, slot.number("active_pid").map(|pid| format!("pid {pid}"))]
        .into_iter()
        .flatten()
        .collect();
    (!both.is_empty()).then(|| both.join(", "))
});
const REPLIED: Column =
    ("REPLIED", |slot| slot.number("reply_age_seconds").map(|age| format!("{age:.0} s ago")));
const RETAINED: Column = ("RETAINED", |slot| slot.number("retained_bytes").map(size));
const WAL: Column = ("WAL", wal_status);
const XMIN_AGE: Column = ("XMIN AGE", |slot| slot.number("xmin_age").map(|age| age.to_string()));

const LOGICAL: [Column; 10] = [
    ("SLOT", name),
    ("PLUGIN", |slot| slot.text("plugin").map(one_line)),
    ("DATABASE", |slot| slot.text("database").map(one_line)),
    READER,
    REPLIED,
    ("LAG", |slot| slot.number("lag_bytes").map(size)),
    RETAINED,
    WAL,
    XMIN_AGE,
    ("SPILL FILES", |slot| slot.number("spill_file_bytes").map(size)),
];

const PHYSICAL: [Column; 6] = [("PHYSICAL SLOT", name), READER, REPLIED, RETAINED, WAL, XMIN_AGE];

pub fn render(report: &Report) -> String {
    let mut paragraphs = vec![
        slot_table(&report.slots, LOGICAL)
            .unwrap_or_else(|| "There is no logical replication slot.\n".into()),
    ];
    paragraphs.extend(slot_table(&report.physical_slots, PHYSICAL));
    paragraphs.extend(inactive_slots(report));
    paragraphs.extend(report.findings.iter().map(paragraph));
    if report.findings.is_empty() {
        paragraphs.push("No findings.\n".into());
    }
    if !report.unchecked.is_empty() {
        paragraphs.push(format!(
            "Not checked, for lack of privileges: {}.\n\
             Grant pg_monitor. On PostgreSQL 14, only a superuser can see spill files.\n",
            report.unchecked.join(", ")
        ));
    }
    paragraphs.join("\n")
}

fn slot_table<const N: usize>(slots: &[Slot], columns: [Column; N]) -> Option<String> {
    if slots.is_empty() {
        return None;
    }
    let cells = |slot| columns.map(|(_, cell)| cell(slot).unwrap_or_else(|| "-".into()));
    let mut rows = vec![columns.map(|(heading, _)| heading.to_owned())];
    rows.extend(slots.iter().map(cells));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..N).filter_map(width).collect();

    let mut out = String::new();
    for row in &rows {
        let padded = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
        out += padded.collect::<Vec<_>>().join("  ").trim_end();
        out.push('\n');
    }
    Some(out)
}

/// A forgotten slot starts below every threshold, so those without a finding are named too.
fn inactive_slots(report: &Report) -> Option<String> {
    let has_finding = |slot: &Slot| {
        report.findings.iter().any(|finding| finding.slot_name.as_deref() == slot.text("slot_name"))
    };
    let line = |slot: &Slot| {
        let kept = slot.number("retained_bytes").map_or("no WAL".into(), |bytes| {
            format!("{} of WAL, and more with every write", size(bytes))
        });
        let state = slot.text("granted_to").map_or("inactive".into(), |role| {
            format!("granted to role {}, which polls it", one_line(role))
        });
        Some(format!("Slot {} is {state}, and keeps {kept}.\n", name(slot)?))
    };
    let slots = report.slots.iter().chain(&report.physical_slots);
    let lines: String =
        slots.filter(|slot| !slot.is("active") && !has_finding(slot)).filter_map(line).collect();
    (!lines.is_empty()).then_some(lines)
}

fn name(slot: &Slot) -> Option<String> {
    slot.text("slot_name").map(one_line)
}

/// Not wrapped, so that a statement in the remedy can be copied whole.
fn paragraph(finding: &Finding) -> String {
    format!(
        "{} {} ({})\n  {}\n  Remedy: {}\n",
        finding.severity.name().to_uppercase(),
        finding.code,
        finding.slot_name.as_ref().map_or("server".into(), |name| format!("slot {name}")),
        one_line(&finding.finding),
        one_line(&finding.remedy),
    )
}

/// `pg_replication_slots.wal_status` still says "reserved" when WAL files were removed by hand.
fn wal_status(slot: &Slot) -> Option<String> {
    let is_missing = slot.number("missing_wal_files").is_some_and(|files| files > 0.0);
    if is_missing { Some("missing".into()) } else { slot.text("wal_status").map(one_line) }
}

/// In the manner of `pg_size_pretty`, which the findings use.
fn size(mut amount: f64) -> String {
    for unit in ["bytes", "kB", "MB", "GB"] {
        if amount.abs() < 10.0 * 1024.0 {
            return format!("{amount:.0} {unit}");
        }
        amount /= 1024.0;
    }
    format!("{amount:.0} TB")
}
