//! `walfeed cutover`: finishes the move to a copy.

use std::process::ExitCode;
use std::sync::Arc;

use walfeed_apply::cutover::{Cutover, Gap, Value};
use walfeed_apply::verify::{Status, verify};
use walfeed_client::error::{Error, Result, one_line};

use crate::console::Console;
use crate::flags::CopyFlags;
use crate::verify::{DIFFERENT, as_text, exit_code, print, report};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 equal, 1 undecided or an error, 2 usage error, 3 different or still written."
)]
pub struct Arguments {
    #[command(flatten)]
    copy: CopyFlags,
}

pub fn run(arguments: Arguments, console: &Arc<Console>) -> Result<ExitCode> {
    let control = console.control();
    let copy = &mut arguments.copy.open(&control)?;
    let cutover = Cutover::begin(copy)?;
    let status = report(&verify(copy, &[])?, as_text)?;
    let mut has_gaps = false;
    if status == Status::Equal {
        let (values, gaps) = cutover.set_sequences(copy)?;
        for Value { sequence, value } in values {
            print(&one_line(&format!("sequence {sequence}: set to {value}")))?;
        }
        for Gap { is_surplus, kind, text } in &gaps {
            print(&one_line(&format!(
                "{} {kind}: {text}",
                if *is_surplus { "surplus" } else { "lacks" }
            )))?;
        }
        if gaps.iter().any(|gap| matches!(&*gap.kind, "sequence" | "default")) {
            control.info("run this again after those statements, so that every sequence is set");
        }
        has_gaps = !gaps.is_empty();
    }
    if let Some(writes) = cutover.writes(copy)? {
        console.error(
            Error::new(one_line(&writes))
                .hint("Stop whatever writes to the source, and run again."),
        );
        return Ok(DIFFERENT.into());
    }
    match status {
        Status::Equal if has_gaps => print("the rows are equal; see above for what else differs")?,
        Status::Equal => print("the target is ready")?,
        _ => console.error(
            Error::new("the copy is not known to be equal, so no sequence was set")
                .hint("walfeed verify with [[repair]] loads the tables that differ again."),
        ),
    }
    Ok(exit_code(status))
}
