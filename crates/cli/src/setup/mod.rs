//! `walfeed setup`: makes a server ready for walfeed's slots.

mod plan;
mod plugin_list;
mod setting;

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::error::{Context, Error, Result};
use crate::pq::{Connection, Database};
use crate::wait::Wait;
use plan::Plan;
use setting::Setting;

const RELOAD_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    database: Database,

    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut connection = arguments.database.watched_by_default().connect()?;
    connection.execute("SET search_path = pg_catalog, pg_temp")?;
    require_superuser(&mut connection)?;
    load_library(&mut connection)?;
    let plugins = installed_plugins(&mut connection)?;
    let plan = Plan::make(&mut connection, &plugins)?;

    say("The server can load the walfeed library.")?;
    plan.observations.iter().try_for_each(|observation| say(observation))?;
    for statement in &plan.statements {
        if arguments.dry_run {
            say(&format!("Would run: {statement};"))?;
        } else {
            say(&format!("Running: {statement};"))?;
            connection.execute(statement)?;
        }
    }
    if plan.allows_plugin && !arguments.dry_run {
        await_reload(&mut connection, &plugins)?;
    }
    say(&conclusion(&plan, arguments.dry_run))
}

fn require_superuser(connection: &mut Connection) -> Result<()> {
    if connection.execute("SELECT current_setting('is_superuser')::bool")?.one()?.is_true(0) {
        return Ok(());
    }
    Err(Error::new("setup needs a superuser, to load the library and to change settings")
        .hint("Run it as one: sudo -u postgres walfeed setup, or with -d 'user=postgres'."))
}

/// Loading also refuses a library that was built for another major version.
fn load_library(connection: &mut Connection) -> Result<()> {
    connection.execute("LOAD 'walfeed'").map(drop).map_err(|error| {
        error.about("the server cannot load walfeed").hint(
            "Run `make install` on the server's machine, with PG_CONFIG naming its pg_config.",
        )
    })
}

/// The library's second name is a link, which an installation may lack.
fn installed_plugins(connection: &mut Connection) -> Result<Vec<&'static str>> {
    match connection.execute(&format!("LOAD '{}'", plugin_list::WAL2JSON_PLUGIN)) {
        Ok(_) => Ok(vec![plugin_list::PLUGIN, plugin_list::WAL2JSON_PLUGIN]),
        Err(error) if error.is_transient => Err(error),
        Err(_) => Ok(vec![plugin_list::PLUGIN]),
    }
}

/// A reload is only a signal, and a server ignores it if its files have a syntax error.
fn await_reload(connection: &mut Connection, plugins: &[&str]) -> Result<()> {
    let (start, _wait) = (Instant::now(), Wait::begin("the server to reload its settings"));
    loop {
        let running = Setting::read(connection, plugin_list::NAME)?.and_then(|list| list.running);
        if running.is_none_or(|list| plugin_list::has_all(&list, plugins)) {
            return Ok(());
        }
        if start.elapsed() > RELOAD_PATIENCE {
            return Err(Error::new("the server did not take up the new list of plugins")
                .hint("Its log and the view pg_file_settings say why."));
        }
        sleep(Duration::from_millis(20));
    }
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
