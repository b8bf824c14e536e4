//! `walfeed run`: `tail` or `apply`, with the flags in a file.

mod config;
mod source;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{FromArgMatches, Subcommand};
use walfeed_client::error::Result;

use crate::console::Console;
use crate::service::Launch;
use crate::{apply, tail};
use source::ConfigFile;

const USAGE_ERROR: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: as tail and apply, with 2 for a mistake in the file. Under --check, 0 or 1."
)]
pub struct Arguments {
    /// Try the connections, rights, options and destination, and change nothing
    #[arg(long)]
    check: bool,

    /// A TOML file with the key `command`, and that command's long flags as keys
    file: PathBuf,

    /// More flags for this run, such as --reload TABLE; they override the file's
    #[arg(value_name = "FLAG", trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

/// The commands that read a slot.
#[derive(Subcommand)]
pub enum Reader {
    /// Send a slot's events to standard output, a file or Kafka
    Tail(Box<tail::Arguments>),
    /// Keep tables in another database equal to the selection
    Apply(Box<apply::Arguments>),
}

impl Reader {
    pub fn run(self, launch: Launch, console: &Arc<Console>) -> Result<()> {
        match self {
            Self::Tail(arguments) => tail::run(*arguments, launch, console),
            Self::Apply(arguments) => apply::run(*arguments, launch, console),
        }
    }
}

pub fn run(mut arguments: Arguments, console: &Arc<Console>) -> Result<ExitCode> {
    arguments.check |= arguments.flags.extract_if(.., |flag| flag == "--check").count() > 0;
    let reader = match read(&arguments) {
        Err(error) if !arguments.check => {
            console.error(error);
            return Ok(USAGE_ERROR.into());
        }
        reader => reader?,
    };
    reader.run(if arguments.check { Launch::Check } else { Launch::File }, console)?;
    if arguments.check {
        console.info(format_args!("{} is fit to run", arguments.file.display()));
    }
    Ok(ExitCode::SUCCESS)
}

fn read(arguments: &Arguments) -> Result<Reader> {
    let file = ConfigFile::read(&arguments.file)?;
    let mut program =
        Reader::augment_subcommands(clap::Command::new("walfeed")).args_override_self(true);
    program = program.disable_help_subcommand(true).disable_help_flag(true);
    program.build();
    let config = config::parse(&file, &program)?;
    let words = config.words().chain(arguments.flags.iter().cloned());
    let matches = program.try_get_matches_from(words);
    matches
        .and_then(|matches| Reader::from_arg_matches(&matches))
        .map_err(|error| config.explain(&error))
}
