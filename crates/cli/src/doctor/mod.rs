//! `walfeed doctor`: the health of the slots, and what holds WAL or stalls one.

mod prometheus;
mod status;
mod table;
mod thresholds;

use std::io::{ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;
use walfeed_client::error::Result;
use walfeed_client::health::{self, Report, Status};

use crate::console::Console;
use crate::flags::DatabaseFlag;
pub use status::USAGE_ERROR;
use thresholds::ThresholdFlags;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 healthy, 1 warning, 2 critical, 3 could not check, 64 usage error."
)]
pub struct Arguments {
    #[command(flatten)]
    database: DatabaseFlag,

    /// Print one JSON object
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,

    /// Print metrics in Prometheus's text format
    #[arg(long)]
    prometheus: bool,

    #[command(flatten)]
    thresholds: ThresholdFlags,
}

#[derive(Clone, Copy)]
enum Format {
    Table,
    Json,
    Prometheus,
}

pub fn run(arguments: Arguments, console: &Arc<Console>) -> ExitCode {
    let format = match (arguments.json, arguments.prometheus) {
        (true, _) => Format::Json,
        (_, true) => Format::Prometheus,
        _ => Format::Table,
    };
    // Sampling always takes seconds, and cron would mail a line about that wait.
    let control = match std::io::stderr().is_terminal() {
        true => console.control(),
        false => console.control_without_waits(),
    };
    let thresholds = arguments.thresholds.into_thresholds();
    let conclude = |outcome| conclude(outcome, format, console);
    let mut connection = match health::connect(&arguments.database.into_database(&control)) {
        Ok(connection) => connection,
        Err(error) => return conclude(Err(error)),
    };
    match thresholds.find_mistake(&mut connection) {
        Ok(None) => conclude(health::examine(&mut connection, &thresholds)),
        Ok(Some(mistake)) => {
            console.error(mistake);
            ExitCode::from(USAGE_ERROR)
        }
        Err(error) => conclude(Err(error)),
    }
}

fn conclude(outcome: Result<Report>, format: Format, console: &Console) -> ExitCode {
    let (mut status, text) = match outcome {
        Ok(report) => (report.status, render(&report, format)),
        Err(error) => {
            console.error(&error);
            (Status::Unknown, render_failure(&console.spelling.apply(&error.to_string()), format))
        }
    };
    let mut out = std::io::stdout();
    if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        console.error(format_args!("could not write the report: {error}"));
        status = Status::Unknown;
    }
    ExitCode::from(status::code(status))
}

fn render(report: &Report, format: Format) -> String {
    match format {
        Format::Table => table::render(report),
        Format::Json => format!("{}\n", json!(report)),
        Format::Prometheus => prometheus::render(report),
    }
}

/// A program that reads only standard output must learn of the failure too.
fn render_failure(error: &str, format: Format) -> String {
    match format {
        Format::Table => String::new(),
        Format::Json => format!("{}\n", json!({"status": Status::Unknown, "error": error})),
        Format::Prometheus => prometheus::render_status(Status::Unknown),
    }
}
