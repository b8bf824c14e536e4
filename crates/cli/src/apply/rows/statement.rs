//! The SQL for a run. Each column's values are one parameter, an array of text.

use super::run::{Action, Run};
use super::table::Table;
use crate::pq::identifier;

pub fn copy(table: &Table, run: &Run) -> String {
    let names = list(run.values.iter().map(|&place| name(table, place)));
    format!("COPY {} ({names}) FROM STDIN", table.shape.name.sql())
}

/// An update or a delete returns the key of a row that it did not find, if there is one.
pub fn change(table: &Table, run: &Run) -> String {
    let (given, rows) = (given(table, run), &table.own_rows);
    if run.action == Action::Insert {
        return format!("WITH {given} {}", insert(table, run));
    }
    let (found, from, test) = if table.has_key() {
        let tests = run.key.iter().map(|&place| {
            format!("t.{}::{} = given.k{place}", name(table, place), table.columns[place].bare_type)
        });
        (String::new(), "given", all(tests))
    } else {
        let test = "t.ctid = found.place AND t.tableoid = found.part";
        (format!(", {}", first_equal_row(table, run)), "given, found", test.into())
    };
    // A column that is always generated as an identity can be given only to an insert.
    let may_set = |place: &&usize| {
        !table.columns[**place].is_always_identity || table.shape.columns[**place].key
    };
    let mut tests = vec![test];
    // Where it differs the row counts as missing, which is a conflict.
    let kept = run.values.iter().filter(|place| !may_set(place));
    tests.extend(kept.map(|&place| format!("t.{} = given.v{place}", name(table, place))));
    // The subquery keeps the filters' names from meaning the columns of `given`.
    let spares = |others| format!("NOT (SELECT {others} FROM (SELECT t.*) AS present)");
    tests.extend(table.others_rows.as_ref().map(spares));
    let test = all(tests.into_iter());
    let set = |&place: &usize| format!("{} = given.v{place}", name(table, place));
    let done = match (run.action, list(run.values.iter().filter(may_set).map(set))) {
        (Action::Delete, _) => {
            format!("DELETE FROM {rows} t USING {from} WHERE {test} RETURNING given.n")
        }
        (_, sets) if sets.is_empty() => {
            format!("SELECT given.n FROM {rows} t, {from} WHERE {test}")
        }
        (_, sets) => {
            format!("UPDATE {rows} t SET {sets} FROM {from} WHERE {test} RETURNING given.n")
        }
    };
    let head = format!("WITH {given}{found}, done AS ({done})");
    let missing = "WHERE n NOT IN (SELECT n FROM done)";
    if run.action == Action::Upsert {
        return format!("{head} {} {missing}", insert(table, run));
    }
    let key = list(run.key.iter().map(|place| format!("k{place}::text")));
    format!(
        "{head} SELECT left(array_to_string(ARRAY[{key}]::text[], ', ', 'null'), 500)
         FROM given {missing} LIMIT 1"
    )
}

/// The rows, numbered `n`, with `k` and `v` before the places of the key and the values.
fn given(table: &Table, run: &Run) -> String {
    let labelled = |letter, places: &[usize]| -> Vec<_> {
        places.iter().map(|&place| (format!("{letter}{place}"), place)).collect()
    };
    let columns = [labelled('k', &run.key), labelled('v', &run.values)].concat();
    if columns.is_empty() {
        return format!("given AS (SELECT generate_series(1, {}) AS n)", run.row_count);
    }
    let cast = |(label, place): &(String, usize)| {
        format!("{label}::{} AS {label}", table.columns[*place].bare_type)
    };
    format!(
        "given AS (SELECT {}, n FROM unnest({}) WITH ORDINALITY AS texts ({}, n))",
        list(columns.iter().map(cast)),
        list((1..=columns.len()).map(|number| format!("${number}::text[]"))),
        list(columns.iter().map(|(label, _)| label.clone())),
    )
}

fn insert(table: &Table, run: &Run) -> String {
    let is_written = |place: &&usize| !table.columns[**place].is_generated;
    let key = run.key.iter().filter(is_written).filter(|place| !run.values.contains(place));
    let columns = || key.clone().map(|&at| ('k', at)).chain(run.values.iter().map(|&at| ('v', at)));
    let names = list(columns().map(|(_, place)| name(table, place)));
    format!(
        "INSERT INTO {} {} OVERRIDING SYSTEM VALUE SELECT {} FROM given",
        table.shape.name.sql(),
        if names.is_empty() { names } else { format!("({names})") },
        list(columns().map(|(letter, place)| format!("{letter}{place}"))),
    )
}

/// Compares text forms, since some types have no equality and others call 1.0 and 1.00 equal.
fn first_equal_row(table: &Table, run: &Run) -> String {
    let tests = run.key.iter().map(|&place| {
        format!(
            "t.{}::text COLLATE \"C\" IS NOT DISTINCT FROM given.k{place}::{}::text",
            name(table, place),
            table.columns[place].type_name
        )
    });
    format!(
        "found AS (SELECT t.tableoid AS part, t.ctid AS place FROM given, {} t WHERE {} LIMIT 1)",
        table.own_rows,
        all(tests)
    )
}

fn name(table: &Table, place: usize) -> String {
    identifier(&table.columns[place].name)
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn all(tests: impl Iterator<Item = String>) -> String {
    tests.reduce(|all, test| format!("{all} AND {test}")).unwrap_or("true".into())
}
