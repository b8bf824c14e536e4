//! The `walfeed` command: flags, the terminal, signals and exit statuses. The work is done by the
//! crates `walfeed-client`, `walfeed-kafka` and `walfeed-apply`.

mod apply;
mod console;
mod cutover;
mod doctor;
mod exposition;
mod flags;
mod log;
mod manual;
mod notify;
#[allow(unsafe_code)]
mod os;
mod progress;
mod run;
mod service;
mod setup;
mod signals;
mod spelling;
mod tail;
mod verify;

use std::env;
use std::process::{self, ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use console::Console;
use log::LogFormat;
use service::Launch;
use spelling::Spelling;

/// Follow the changes in a PostgreSQL database, as JSON.
#[derive(Parser)]
#[command(name = "walfeed", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a server ready for walfeed, and say what needs a restart
    Setup(setup::Arguments),
    #[command(flatten)]
    Reader(run::Reader),
    /// Run tail or apply from a configuration file, or check one
    Run(run::Arguments),
    /// Compare a copy with its source, while writes go on
    Verify(verify::Arguments),
    /// Finish the move to a copy, once writes to the source have stopped
    Cutover(cutover::Arguments),
    /// Show the health of the slots, and what holds WAL or stalls one
    Doctor(doctor::Arguments),
    /// Print a script that completes commands and flags in a shell
    Completions(manual::CompletionsArguments),
    /// Write the manual pages
    #[command(hide = true)]
    Manual(manual::ManualArguments),
}

fn main() -> ExitCode {
    let console = Console::new(Spelling::of(&Arguments::command()));
    let arguments = Arguments::try_parse().unwrap_or_else(|error| exit_after(&error, &console));
    let succeed = |()| ExitCode::SUCCESS;
    let outcome = match arguments.command {
        Command::Setup(arguments) => setup::run(arguments, &console).map(succeed),
        Command::Reader(reader) => reader.run(Launch::Flags, &console).map(succeed),
        Command::Run(arguments) => run::run(arguments, &console),
        Command::Verify(arguments) => verify::run(arguments, &console),
        Command::Cutover(arguments) => cutover::run(arguments, &console),
        Command::Doctor(arguments) => Ok(doctor::run(arguments, &console)),
        Command::Completions(arguments) => {
            manual::print_completions(&arguments, &Arguments::command()).map(succeed)
        }
        Command::Manual(arguments) => {
            manual::write_pages(&arguments, Arguments::command()).map(succeed)
        }
    };
    outcome.unwrap_or_else(|error| {
        console.error(error);
        ExitCode::FAILURE
    })
}

/// Also for `--help` and `--version`.
fn exit_after(error: &clap::Error, console: &Console) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    match LogFormat::asked_in(env::args_os()) {
        Some(format) => {
            console.log.set_format(format);
            console.error(flags::describe_refusal(error));
        }
        None => _ = error.print(),
    }
    let is_doctor = env::args_os().nth(1).is_some_and(|command| command == "doctor");
    process::exit(if is_doctor { doctor::USAGE_ERROR.into() } else { error.exit_code() })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn sources(folder: &Path) -> String {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let text = |path: &Path| match path.is_dir() {
            true => sources(path),
            false => fs::read_to_string(path).unwrap(),
        };
        paths.map(|path| text(&path)).collect()
    }

    #[test]
    fn every_setting_that_a_library_names_has_a_flag() {
        let spelling = Spelling::of(&Arguments::command());
        let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        for library in ["client", "kafka", "apply"] {
            let text = sources(&crates.join(library).join("src"));
            let names = text.split("[[").skip(1).filter_map(|rest| Some(rest.split_once("]]")?.0));
            let is_name = |name: &&str| name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
            let names: Vec<_> = names.filter(is_name).collect();
            assert!(!names.is_empty(), "{library}");
            for name in names {
                assert!(spelling.apply(&format!("[[{name}]]")).starts_with('-'), "{name}");
            }
        }
    }
}
