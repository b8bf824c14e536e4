//! The `walfeed` command.

mod apply;
mod crash_loop;
mod doctor;
mod error;
mod lsn;
#[allow(unsafe_code)]
mod os;
#[allow(unsafe_code)]
mod pq;
mod reader;
mod setup;
mod stop;
mod tail;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Send a slot's events to standard output, a file or Kafka
    Tail(tail::Arguments),
    /// Keep tables in another database equal to the selection
    Apply(apply::Arguments),
    /// Show the health of the slots, and what holds WAL or stalls one
    Doctor(doctor::Arguments),
}

fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| doctor::exit_after(&error));
    let outcome = match arguments.command {
        Command::Setup(arguments) => setup::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Tail(arguments) => tail::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Apply(arguments) => apply::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor(arguments) => Ok(doctor::run(arguments)),
    };
    outcome.unwrap_or_else(|error| {
        error::note(format_args!("error: {error}"));
        ExitCode::FAILURE
    })
}
