//! `walfeed apply`: keeps tables in another database equal to the selection.
//!
//! ```text
//! sink (what commits together) -> replica (what an event means) -> rows (batches) -> link
//!                                    '-> target (tables, columns, types, and the ledger of them)
//! ```

mod events;
mod link;
mod replica;
mod rows;
mod sink;
mod target;
mod upstream;

use crate::error::{Error, Result};
use crate::reader;
use target::LEDGER_SCHEMA;

/// The plugin's options that must have these values.
const FIXED_OPTIONS: [(&str, &str); 4] =
    [("values", "text"), ("updates", "full"), ("relations", "on"), ("transactions", "on")];

#[derive(clap::Args, Clone)]
pub struct Arguments {
    #[command(flatten)]
    reader: reader::Arguments,

    /// The database that holds the copy, as a name or a libpq connection string
    #[arg(long, value_name = "DSN")]
    target: String,

    /// What to do when a row is already there, or is missing [default: error, or upsert under
    /// filter-mode=upsert]
    #[arg(long, value_name = "ACTION")]
    on_conflict: Option<OnConflict>,

    /// Load this table afresh, and pass over its changes until then; may be repeated
    #[arg(long, value_name = "TABLE")]
    reload: Vec<String>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum OnConflict {
    /// Stop, and name the table and the key
    Error,
    /// Let the source's row win
    Upsert,
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    arguments.reader.watch_source();
    adjust_options(&mut arguments.reader)?;
    if has_value(&arguments.reader, "filter-mode", "upsert")
        && arguments.on_conflict.replace(OnConflict::Upsert) == Some(OnConflict::Error)
    {
        return Err(Error::new("--on-conflict error cannot be used with filter-mode=upsert")
            .hint("That mode sends updates and deletes for rows that the target does not have."));
    }
    exclude_ledger(&mut arguments.reader)?;
    reader::run(&arguments.reader, &mut sink::Applier::new(&arguments))
}

fn adjust_options(reader: &mut reader::Arguments) -> Result<()> {
    for (name, value) in FIXED_OPTIONS {
        if reader.option(name).is_some() && !has_value(reader, name, value) {
            return Err(Error::new(format!("apply needs option \"{name}\" to be {value}"))
                .hint("Leave the option out."));
        }
        reader.set_option(name, value);
    }
    if reader.option("max-value-bytes").is_some() {
        return Err(Error::new("apply cannot be used with option \"max-value-bytes\"")
            .hint("A copy needs whole values. Leave the column out with EXCEPT instead."));
    }
    reader.set_option("messages", "");
    Ok(())
}

/// A source that is itself a copy has a ledger, which a pattern and its filter must not meet. Where
/// there is none, the plugin would warn of a name that matches nothing.
fn exclude_ledger(reader: &mut reader::Arguments) -> Result<()> {
    let has_ledger = "SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1";
    if reader.database.connect()?.query(has_ledger, &[LEDGER_SCHEMA])?.one().is_ok() {
        let others = reader.option("exclude-tables").unwrap_or_default();
        reader.set_option("exclude-tables", format!("{LEDGER_SCHEMA}.*, {others}"));
    }
    Ok(())
}

fn has_value(reader: &reader::Arguments, name: &str, value: &str) -> bool {
    reader.option(name).is_some_and(|given| given.trim().eq_ignore_ascii_case(value))
        || value == "on" && reader.is_on(name)
}
