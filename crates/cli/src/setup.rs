//! `walfeed setup`: makes a server ready for walfeed's slots.

use std::io::Write;
use std::sync::Arc;

use walfeed_client::error::{Context, Result};
use walfeed_client::setup::{Plan, Server};

use crate::console::Console;
use crate::flags::DatabaseFlag;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    database: DatabaseFlag,

    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: Arguments, console: &Arc<Console>) -> Result<()> {
    let mut server = Server::connect(&arguments.database.into_database(&console.control()))?;
    let plan = server.plan()?;

    say("The server can load the walfeed library.")?;
    plan.observations.iter().try_for_each(|observation| say(observation))?;
    for statement in &plan.statements {
        if arguments.dry_run {
            say(&format!("Would run: {statement};"))?;
        } else {
            say(&format!("Running: {statement};"))?;
            server.execute(statement)?;
        }
    }
    if plan.allows_plugin && !arguments.dry_run {
        server.await_reload()?;
    }
    say(&conclusion(&plan, arguments.dry_run))
}

fn conclusion(plan: &Plan, is_dry_run: bool) -> String {
    let restart = plan.needing_restart.join(", ");
    match (plan.statements.is_empty(), is_dry_run, restart.is_empty()) {
        (true, _, true) => "Nothing to change: the server is ready.".into(),
        (false, false, true) => "The server is ready; no restart is needed.".into(),
        (false, true, true) => "Nothing was changed. No restart would be needed.".into(),
        (false, true, false) => {
            format!("Nothing was changed. A restart would be needed for {restart}.")
        }
        (_, _, false) => format!("Restart the server to apply {restart}."),
    }
}

fn say(line: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").context(|| "could not write to standard output")
}
