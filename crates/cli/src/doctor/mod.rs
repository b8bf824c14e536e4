//! `walfeed doctor`: the health of the slots, and what holds WAL or stalls one.

mod examine;
mod limits;
mod prometheus;
mod queries;
mod report;
mod table;

use std::io::{ErrorKind, IsTerminal, Write};
use std::process::{ExitCode, exit};

use serde_json::json;

use crate::error::{Error, Result, note};
use crate::pq::Database;
use crate::wait;
use report::{Report, Status};

/// EX_USAGE. A monitor would read clap's own 2 as "critical".
const USAGE_ERROR: u8 = 64;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 healthy, 1 warning, 2 critical, 3 could not check, 64 usage error."
)]
pub struct Arguments {
    #[command(flatten)]
    database: Database,

    /// Print one JSON object
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,

    /// Print metrics in Prometheus's text format
    #[arg(long)]
    prometheus: bool,

    #[command(flatten)]
    limits: limits::Limits,
}

pub fn run(arguments: Arguments) -> ExitCode {
    // Sampling always takes seconds, and cron would mail a line about it.
    if !std::io::stderr().is_terminal() {
        wait::keep_quiet();
    }
    let mut connection = match examine::connect(&arguments.database) {
        Ok(connection) => connection,
        Err(error) => return arguments.conclude(Err(error)),
    };
    match arguments.limits.mistake(&mut connection) {
        Ok(None) => arguments.conclude(examine::examine(&mut connection, &arguments.limits)),
        Ok(Some(mistake)) => {
            note(format_args!("error: {mistake}"));
            ExitCode::from(USAGE_ERROR)
        }
        Err(error) => arguments.conclude(Err(error)),
    }
}

/// Ends the program for a command line that did not parse, or that asked for help.
pub fn exit_after(error: &clap::Error) -> ! {
    let is_doctor = std::env::args_os().nth(1).is_some_and(|command| command == "doctor");
    if is_doctor && error.use_stderr() {
        let _ = error.print();
        exit(USAGE_ERROR.into());
    }
    error.exit()
}

impl Arguments {
    fn conclude(&self, outcome: Result<Report>) -> ExitCode {
        let (status, text) = match outcome {
            Ok(report) => (report.status, self.render(&report)),
            Err(error) => {
                note(format_args!("error: {error}"));
                (Status::Unknown, self.render_failure(&error))
            }
        };
        let mut out = std::io::stdout();
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                note(format_args!("error: could not write the report: {error}"));
                ExitCode::from(Status::Unknown as u8)
            }
            _ => ExitCode::from(status as u8),
        }
    }

    fn render(&self, report: &Report) -> String {
        if self.json {
            format!("{}\n", json!(report))
        } else if self.prometheus {
            prometheus::render(report)
        } else {
            table::render(report)
        }
    }

    /// A program that reads only the output must learn of the failure too.
    fn render_failure(&self, error: &Error) -> String {
        if self.json {
            format!("{}\n", json!({"status": Status::Unknown, "error": error.to_string()}))
        } else if self.prometheus {
            prometheus::render_status(Status::Unknown)
        } else {
            String::new()
        }
    }
}
