//! `walfeed apply`: keeps tables in another database equal to the selection.

use std::sync::Arc;

use walfeed_apply::{Apply, ApplySettings, OnConflict};
use walfeed_client::error::Result;

use crate::console::Console;
use crate::flags::ReaderFlags;
use crate::service::{self, Launch};
use crate::signals;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reader: ReaderFlags,

    /// The database that holds the copy, as a name or a libpq connection string
    #[arg(long, value_name = "DSN")]
    target: String,

    /// What to do when a row is already there, or is missing [default: error, or upsert under
    /// filter-mode=upsert]
    #[arg(long, value_name = "ACTION")]
    on_conflict: Option<ConflictAction>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum ConflictAction {
    /// Stop, and name the table and the key
    Error,
    /// Let the source's row win
    Upsert,
}

pub fn run(arguments: Arguments, launch: Launch, console: &Arc<Console>) -> Result<()> {
    let Arguments { reader, target, on_conflict } = arguments;
    let on_conflict = on_conflict.map(|action| match action {
        ConflictAction::Error => OnConflict::Error,
        ConflictAction::Upsert => OnConflict::Upsert,
    });
    let (reader, control) = service::start(reader, launch, console)?;
    let apply = Apply::prepare(reader, ApplySettings { target, on_conflict }, &control)?;
    if launch == Launch::Check {
        return apply.check();
    }
    signals::listen(&control.stop, console)?;
    apply.run()
}
