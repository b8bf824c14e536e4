//! A superuser's connection to the server that is being set up.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::plan::Plan;
use super::plugin_list;
use super::setting::Setting;
use crate::error::{Error, Result};
use crate::pq::{Connection, Database, unless_refused};

const RELOAD_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    connection: Connection,
    /// The names under which the library is installed.
    plugins: Vec<&'static str>,
}

impl Server {
    /// Fails unless the role is a superuser and the server can load the library.
    pub fn connect(database: &Database) -> Result<Self> {
        let mut connection = database.connect()?;
        connection.execute("SET search_path = pg_catalog, pg_temp")?;
        require_superuser(&mut connection)?;
        load_library(&mut connection)?;
        let plugins = installed_plugins(&mut connection)?;
        Ok(Self { connection, plugins })
    }

    pub fn plan(&mut self) -> Result<Plan> {
        Plan::make(&mut self.connection, &self.plugins)
    }

    /// Runs one of a plan's statements.
    pub fn execute(&mut self, statement: &str) -> Result<()> {
        self.connection.execute(statement).map(drop)
    }

    /// Waits until the server allows the plugins. `pg_reload_conf()` only sends a signal, and the
    /// server keeps its old settings if a configuration file has a syntax error.
    pub fn await_reload(&mut self) -> Result<()> {
        let _wait = self.connection.control().wait("the server to reload its settings");
        let start = Instant::now();
        loop {
            let list = Setting::read(&mut self.connection, plugin_list::NAME)?;
            let running = list.and_then(|list| list.running);
            if running.is_none_or(|list| plugin_list::has_all(&list, &self.plugins)) {
                return Ok(());
            }
            if start.elapsed() > RELOAD_TIMEOUT {
                return Err(Error::new("the server did not take up the new list of plugins")
                    .hint("Its log and the view pg_file_settings say why."));
            }
            sleep(Duration::from_millis(20));
        }
    }
}

fn require_superuser(connection: &mut Connection) -> Result<()> {
    if connection.execute("SELECT current_setting('is_superuser')::bool")?.one()?.is_true(0) {
        return Ok(());
    }
    Err(Error::new("setup needs a superuser, to load the library and to change settings")
        .hint("Run it as one: sudo -u postgres walfeed setup, or with [[dbname]] 'user=postgres'."))
}

/// Loading also refuses a library that was built for another major version.
fn load_library(connection: &mut Connection) -> Result<()> {
    connection.execute("LOAD 'walfeed'").map(drop).map_err(|error| {
        error.about("the server cannot load walfeed").hint(
            "Run `make install` on the server's machine, with PG_CONFIG naming its pg_config.",
        )
    })
}

/// The library's second name is a symbolic link, which an installation may lack.
fn installed_plugins(connection: &mut Connection) -> Result<Vec<&'static str>> {
    let load = format!("LOAD '{}'", plugin_list::WAL2JSON_PLUGIN);
    Ok(match unless_refused(connection.execute(&load))? {
        Some(_) => vec![plugin_list::PLUGIN, plugin_list::WAL2JSON_PLUGIN],
        None => vec![plugin_list::PLUGIN],
    })
}
