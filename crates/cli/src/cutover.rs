//! `walfeed cutover`: finishes the move to a copy.

use std::process::ExitCode;
use std::sync::Arc;

use walfeed_apply::cutover::{Cutover, Gap};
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
    let mut lacks_any = false;
    if status == Status::Equal {
        for (name, value) in cutover.set_sequences(copy)? {
            print(&one_line(&format!("sequence {name}: set to {value}")))?;
        }
        for Gap { is_surplus, kind, text } in cutover.gaps(copy)? {
            lacks_any |= !is_surplus;
            print(&one_line(&format!(
                "{} {kind}: {text}",
                if is_surplus { "surplus" } else { "lacks" }
            )))?;
        }
    }
    if lacks_any {
        control.info(
            "run this again once the target has what it needs, so that any new sequence is set",
        );
    }
    if let Some(writes) = cutover.writes(copy)? {
        console.error(
            Error::new(one_line(&writes))
                .hint("Stop whatever writes to the source, and run again."),
        );
        return Ok(DIFFERENT.into());
    }
    match status {
        Status::Equal if lacks_any => {
            print("the rows are equal; see above for what the target lacks")?
        }
        Status::Equal => print("the target is ready")?,
        _ => console.error(
            Error::new("the copy is not known to be equal, so no sequence was set")
                .hint("walfeed verify with [[repair]] loads the tables that differ again."),
        ),
    }
    Ok(exit_code(status))
}
