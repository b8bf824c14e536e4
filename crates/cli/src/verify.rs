//! `walfeed verify`: compares a copy with its source.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use walfeed_apply::verify::{self, Key, Rows, Status, Verdict};
use walfeed_client::error::{Context, Result, one_line};
use walfeed_client::event::TableName;
use walfeed_client::settings::exact_table;

use crate::console::Console;
use crate::flags::CopyFlags;

pub const DIFFERENT: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 equal, 1 undecided or an error, 2 usage error, 3 different."
)]
pub struct Arguments {
    #[command(flatten)]
    copy: CopyFlags,

    /// Compare only this table; may be repeated
    #[arg(long, value_name = "TABLE")]
    table: Vec<String>,

    /// Print one JSON object for each table
    #[arg(long)]
    json: bool,

    /// Have each table that differs loaded again
    #[arg(long)]
    repair: bool,
}

pub fn run(arguments: Arguments, console: &Arc<Console>) -> Result<ExitCode> {
    let only: Vec<_> =
        arguments.table.iter().map(|text| exact_table(text, "[[table]]")).collect::<Result<_>>()?;
    let control = console.control();
    let mut copy = arguments.copy.open(&control)?;
    let verdicts = verify::verify(&mut copy, &only)?;
    let status = report(&verdicts, if arguments.json { as_json } else { as_text })?;
    if arguments.repair && status == Status::Different {
        let different =
            verdicts.into_iter().filter(|(_, verdict)| verdict.status() == Status::Different);
        control.info(match copy.repair(&Vec::from_iter(different.map(|(name, _)| name)))? {
            true => "the tables that differed have been loaded again, if the source has them; verify once more",
            false => "the tables that differ are marked stale, and the running walfeed apply loads them again",
        });
    }
    Ok(exit_code(status))
}

/// Prints a line for each table, and returns the worst status.
pub fn report(
    verdicts: &BTreeMap<TableName, Verdict>,
    line: fn(&TableName, &Verdict) -> String,
) -> Result<Status> {
    verdicts.iter().try_for_each(|(name, verdict)| print(&line(name, verdict)))?;
    Ok(verdicts.values().map(Verdict::status).max().unwrap_or(Status::Equal))
}

pub fn exit_code(status: Status) -> ExitCode {
    match status {
        Status::Equal => ExitCode::SUCCESS,
        Status::Undecided => ExitCode::FAILURE,
        Status::Different => DIFFERENT.into(),
    }
}

pub fn print(line: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").context(|| "could not write to standard output")
}

pub fn as_text(name: &TableName, verdict: &Verdict) -> String {
    let status = match verdict.status() {
        Status::Equal => "equal",
        Status::Undecided => "undecided",
        Status::Different => "differs",
    };
    let key = |key: &Key| {
        let values = key
            .iter()
            .map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or("NULL")));
        values.collect::<Vec<_>>().join(", ")
    };
    let part = |(kind, Rows { count, keys }): (&str, &Rows)| {
        let more = (*count > keys.len() as u64 && keys.len() > 1).then(|| "...".into());
        match keys.iter().map(key).chain(more).collect::<Vec<_>>().join("; ") {
            keys if keys.is_empty() => format!("{count} {kind}"),
            keys => format!("{count} {kind} ({keys})"),
        }
    };
    let parts: Vec<_> =
        kinds(verdict).into_iter().filter(|(_, rows)| rows.count > 0).map(part).collect();
    let rows = format!(", {} rows", verdict.rows);
    let findings = match (&verdict.problem, parts.join(", ")) {
        (None, parts) if parts.is_empty() => rows,
        (None, parts) => format!("{rows}: {parts}"),
        (Some(problem), parts) if parts.is_empty() => format!(": {problem}"),
        (Some(problem), parts) => format!("{rows}: {parts}; {problem}"),
    };
    one_line(&format!("{}.{}: {status}{findings}", name.schema, name.table))
}

fn as_json(name: &TableName, verdict: &Verdict) -> String {
    let status = match verdict.status() {
        Status::Equal => "equal",
        Status::Undecided => "undecided",
        Status::Different => "different",
    };
    let mut line = json!({
        "schema": name.schema, "table": name.table, "status": status, "rows": verdict.rows, "problem": verdict.problem,
    });
    let object =
        |key: &Key| Map::from_iter(key.iter().map(|(name, value)| (name.clone(), json!(value))));
    for (kind, rows) in kinds(verdict) {
        line[kind] = rows.count.into();
        line["keys"][kind] = Value::from_iter(rows.keys.iter().map(object));
    }
    line.to_string()
}

fn kinds(verdict: &Verdict) -> [(&'static str, &Rows); 4] {
    let Verdict { missing, extra, different, undecided, .. } = verdict;
    [("missing", missing), ("extra", extra), ("different", different), ("undecided", undecided)]
}
