//! Warnings at the start about what would later stop the stream, or make it wrong without an error.

use crate::error::{Error, Result, one_line};
use crate::load;
use crate::options::PluginOptions;
use crate::pq::{Connection, INSUFFICIENT_PRIVILEGE, literal_pairs};
use crate::selection::Choice;
use crate::settings::Settings;

const MAX_PROBLEMS: usize = 20;

/// What to do about options that the stream is going to refuse.
#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    /// The stream may begin at a time when they were right, and otherwise says the same.
    Warn,
    Refuse,
}

/// Returns whether the source can read chunks and fetch values. Fails if that is asked for, and it
/// cannot.
pub fn check_extension(
    connection: &mut Connection,
    settings: &Settings,
    has_reloads: bool,
) -> Result<bool> {
    let subject = if settings.is_incremental() {
        "[[snapshot]]=incremental"
    } else if settings.fetches_unchanged() {
        "[[unchanged]] fetch"
    } else if has_reloads {
        "[[reload]]"
    } else {
        return load::has_functions(connection);
    };
    load::require_functions(connection, subject).map(|()| true)
}

pub fn find_problems(
    connection: &mut Connection,
    settings: &Settings,
    faults: Faults,
) -> Result<()> {
    let (control, options) = (connection.control().clone(), &settings.options);
    // With the option on, `check_options` tells whether capture is.
    if settings.is_incremental() && !options.is_on("ddl") {
        control.warn(
            "without [[options]] ddl=on, a schema change can leave the destination wrong and cause no \
             load. Add it, and run SELECT walfeed.capture_ddl(true) at the source.",
        );
    }
    if settings.is_incremental() {
        warn_of_partial_publications(connection, options)?;
    }
    // The control file is installed with the library, so it tells the library's release too.
    let versions = connection.execute(
        "SELECT default_version, installed_version
         FROM pg_catalog.pg_available_extensions WHERE name = 'walfeed'",
    )?;
    let row = versions.iter().next();
    let [library, extension] = [0, 1].map(|column| row.and_then(|row| row.get(column)));
    if library == Some("1.0.0") && options.get("max-value-bytes").is_some() {
        control.warn(
            "the server has walfeed 1.0.0, in which the option \"max-value-bytes\" can crash it. \
             Install a later release on the server.",
        );
    }
    if let Some((library, extension)) = library.zip(extension).filter(|(one, other)| one != other) {
        control.info(format_args!(
            "the extension is at {extension}, and the server has walfeed {library}. Run ALTER \
             EXTENSION walfeed UPDATE in the source database."
        ));
    }
    if extension.is_some() {
        return check_options(connection, options, faults);
    }
    if faults == Faults::Refuse && options.get("feed").is_some() {
        return Err(Error::new("a feed needs the extension walfeed")
            .hint("Run CREATE EXTENSION walfeed in the source database, and add the feed."));
    }
    if options.is_on("ddl") {
        control.warn(
            "DDL capture needs the extension, so no ddl event will come. Run CREATE EXTENSION \
             walfeed and SELECT walfeed.capture_ddl(true).",
        );
    }
    Ok(())
}

/// It is no error, since another of the publications may have the other actions.
fn warn_of_partial_publications(
    connection: &mut Connection,
    options: &PluginOptions,
) -> Result<()> {
    let names = Choice::of(options).and_then(|choice| choice.parse()?.publications);
    let query = "SELECT pubname FROM pg_catalog.pg_publication
                 WHERE NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)";
    let Some(names) = names else { return Ok(()) };
    for [name] in connection.execute(query)?.iter().map(|row| row.texts()) {
        if names.iter().any(|each| each == name) {
            connection.control().warn(one_line(&format!(
                "publication \"{name}\" does not publish all four actions, so the destination will not \
                 stay equal to its tables. Change its parameter \"publish\"."
            )));
        }
    }
    Ok(())
}

fn check_options(
    connection: &mut Connection,
    options: &PluginOptions,
    faults: Faults,
) -> Result<()> {
    let control = connection.control().clone();
    // The stream will repeat the server's warnings, so hide them here. Decoding takes no locks on
    // tables, so this check must not hold up the start by waiting for one.
    let level = if faults == Faults::Warn { "error" } else { "warning" };
    let query = format!(
        "SET LOCAL client_min_messages = {level}; SET LOCAL lock_timeout = '2s';
         SELECT table_name, problem, table_name IS NOT NULL AND columns IS NULL
         FROM walfeed.check_options({}) WHERE problem IS NOT NULL
         ORDER BY table_name NULLS FIRST",
        literal_pairs(options.iter())
    );
    let rows = match connection.execute_for("to check the options", &query) {
        Ok(rows) => rows,
        Err(error) if error.is_transient => return Err(error),
        Err(error) => {
            // The stream will refuse bad options in the same words.
            if error.is(INSUFFICIENT_PRIVILEGE) || !error.is_refusal() {
                let cause = one_line(error.first_line());
                control.warn(format_args!("the options could not be checked: {cause}"));
            } else if faults == Faults::Refuse {
                return Err(error);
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
    problems.by_ref().take(MAX_PROBLEMS).for_each(|problem| control.warn(one_line(&problem)));
    if let more @ 1.. = problems.count() {
        control.warn(format_args!("walfeed.check_options() lists {more} more problems"));
    }
    match rows.iter().find(|row| faults == Faults::Refuse && row.is_true(2)) {
        Some(row) => {
            let problem = format!("the options cannot be applied to table {}", row.texts::<1>()[0]);
            Err(Error::new(one_line(&problem)).hint("The warning above says why."))
        }
        None => Ok(()),
    }
}
