//! Warnings at the start, of what would stop the stream later or make it wrong in silence.

use super::Arguments;
use crate::error::{Result, note, one_line};
use crate::pq::{Connection, literal_pairs};

const MOST_PROBLEMS: usize = 20;
const INSUFFICIENT_PRIVILEGE: &str = "42501";

pub(super) fn warn_of_problems(connection: &mut Connection, arguments: &Arguments) -> Result<()> {
    // The control file is installed with the library, so it tells the library's release too.
    let versions = connection.execute(
        "SELECT default_version, installed_version
         FROM pg_catalog.pg_available_extensions WHERE name = 'walfeed'",
    )?;
    let row = versions.iter().next();
    let [library, extension] = [0, 1].map(|column| row.and_then(|row| row.get(column)));
    if library == Some("1.0.0") && arguments.option("max-value-bytes").is_some() {
        warn(
            "the server has walfeed 1.0.0, in which the option \"max-value-bytes\" can crash it. \
             Install a later release on the server.",
        );
    }
    if let Some((library, extension)) = library.zip(extension).filter(|(one, other)| one != other) {
        note(format_args!(
            "the extension is at {extension}, and the server has walfeed {library}. Run ALTER \
             EXTENSION walfeed UPDATE in the source database."
        ));
    }
    if extension.is_some() {
        return check_options(connection, arguments);
    }
    if arguments.is_on("ddl") {
        warn(
            "DDL capture needs the extension, so no ddl event will come. Run CREATE EXTENSION \
             walfeed and SELECT walfeed.capture_ddl(true).",
        );
    }
    Ok(())
}

fn check_options(connection: &mut Connection, arguments: &Arguments) -> Result<()> {
    // The stream repeats the warnings. It needs no lock, so the start must not wait for one.
    let query = format!(
        "SET LOCAL client_min_messages = error; SET LOCAL lock_timeout = '2s';
         SELECT table_name, problem FROM walfeed.check_options({}) WHERE problem IS NOT NULL
         ORDER BY table_name NULLS FIRST",
        literal_pairs(&arguments.options)
    );
    let rows = match connection.execute_for("to check the options", &query) {
        Ok(rows) => rows,
        Err(error) if error.is_transient => return Err(error),
        Err(error) => {
            // The stream will refuse bad options in the same words.
            let is_in = |class| error.sqlstate.as_ref().is_some_and(|code| code.starts_with(class));
            if error.is(INSUFFICIENT_PRIVILEGE) || !(is_in("22") || is_in("42")) {
                warn(&format!("the options could not be checked: {}", error.first_line()));
            }
            return Ok(());
        }
    };
    let mut problems = rows.iter().flat_map(|row| {
        let table = row.get(0).map(|name| format!("{name}: ")).unwrap_or_default();
        // Each problem ends in a full stop. Any other line break is part of a name.
        let problems = row.get(1).unwrap_or_default().split_inclusive(".\n");
        problems.map(move |problem| format!("{table}{}", problem.trim_end()))
    });
    problems.by_ref().take(MOST_PROBLEMS).for_each(|problem| warn(&problem));
    if let more @ 1.. = problems.count() {
        warn(&format!("walfeed.check_options() lists {more} more problems"));
    }
    Ok(())
}

fn warn(text: &str) {
    note(format_args!("warning: {}", one_line(text)));
}
