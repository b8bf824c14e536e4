//! The `walfeed` command.

mod error;
mod lsn;
#[allow(unsafe_code)]
mod pq;
mod reader;
mod stop;
mod tail;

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
    /// Send a slot's events to standard output, a file or Kafka
    Tail(tail::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Tail(arguments) => tail::run(arguments).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        error::note(format_args!("error: {error}"));
        ExitCode::FAILURE
    })
}
