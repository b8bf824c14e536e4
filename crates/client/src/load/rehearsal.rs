//! Has the extension begin what a run would ask of it, so that a check gets the run's own refusals.

use super::extension::{connect, selected_tables};
use crate::client::Client;
use crate::error::{Error, Result, one_line};
use crate::pq::{INSUFFICIENT_PRIVILEGE, literal};

/// `reads_rows` is whether the run would load a table or fetch a value. Each table is tried in a
/// transaction of its own, since locks on thousands would fill the server's lock table.
pub fn rehearse(client: &Client, reads_rows: bool) -> Result<()> {
    let (settings, mut connection) = (&client.settings, connect(&client.database)?);
    let options = settings.options.as_arguments();
    connection.execute("SET lock_timeout = '2s'")?;
    // Its first step is the stream's check of the names of tables and columns.
    let names = connection.execute(&format!("SELECT walfeed.selected_rows({options}) LIMIT 1"));
    match names {
        Err(error) if error.is_refusal() && !error.is(INSUFFICIENT_PRIVILEGE) => return Err(error),
        _ if !reads_rows => return Ok(()),
        _ => {}
    }
    let selected = selected_tables(&mut connection, &settings.options)?;
    if let Some(name) = settings.reloaded_tables()?.iter().find(|name| !selected.contains_key(name))
    {
        let problem = format!("[[reload]]: no table is sent under the name {name}");
        return Err(Error::new(one_line(&problem))
            .hint("Name it as its events do. The default schema is public."));
    }
    let mut names = Vec::from_iter(selected.into_keys());
    names.sort();
    for name in names {
        let (schema, table) = (literal(&name.schema), literal(&name.table));
        let begin = format!(
            "SELECT walfeed.read_chunk({schema}, {table}, NULL, NULL, 1, {options}) LIMIT 1"
        );
        match connection.execute(&begin) {
            Err(error) if error.is_refusal() || !connection.is_alive() => {
                return Err(error.about("a load would fail"));
            }
            Err(error) => client.control.warn(one_line(&format!(
                "table {name} could not be checked: {}",
                error.first_line()
            ))),
            Ok(_) => {}
        }
    }
    Ok(())
}
