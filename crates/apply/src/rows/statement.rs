//! The SQL for a batch. Each column's values are one parameter, an array of text.

use walfeed_client::pq::identifier;

use super::batch::{Action, Batch};
use super::table::Table;

pub fn copy(table: &Table, batch: &Batch) -> String {
    let names = list(batch.values.iter().map(|&index| name(table, index)));
    format!("COPY {} ({names}) FROM STDIN", table.relation.name.sql())
}

/// An update or a delete returns the key of a row that it did not find, if there is one.
pub fn change(table: &Table, batch: &Batch) -> String {
    let (given, rows) = (given(table, batch), &table.only_name);
    if batch.action == Action::Insert {
        return format!("WITH {given} {}", insert(table, batch));
    }
    let (found, from, test) = if table.has_key() {
        let tests = batch.key.iter().map(|&index| {
            format!("t.{}::{} = given.k{index}", name(table, index), table.columns[index].bare_type)
        });
        (String::new(), "given", all(tests))
    } else {
        let test = "t.ctid = found.tid AND t.tableoid = found.relid";
        (format!(", {}", first_equal_row(table, batch)), "given, found", test.into())
    };
    // An UPDATE cannot set a column that is GENERATED ALWAYS AS IDENTITY.
    let may_set = |index: &&usize| {
        !table.columns[**index].is_always_identity || table.relation.columns[**index].key
    };
    let mut tests = vec![test];
    // Instead it is compared. If it differs, the row counts as missing, which is a conflict.
    let kept = batch.values.iter().filter(|index| !may_set(index));
    tests.extend(kept.map(|&index| format!("t.{} = given.v{index}", name(table, index))));
    // The subquery keeps the filters' names from meaning the columns of `given`.
    let spares = |others| format!("NOT (SELECT {others} FROM (SELECT t.*) AS present)");
    tests.extend(table.other_sources_rows.as_ref().map(spares));
    let test = all(tests.into_iter());
    let set = |&index: &usize| format!("{} = given.v{index}", name(table, index));
    let done = match (batch.action, list(batch.values.iter().filter(may_set).map(set))) {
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
    if batch.action == Action::Upsert {
        return format!("{head} {} {missing}", insert(table, batch));
    }
    let key = list(batch.key.iter().map(|index| format!("k{index}::text")));
    format!(
        "{head} SELECT left(array_to_string(ARRAY[{key}]::text[], ', ', 'null'), 500)
         FROM given {missing} LIMIT 1"
    )
}

/// The CTE `given`, which has the rows. Its columns are `n`, the row's number, `kI` for the key
/// column with index I, and `vI` for the value of column I.
fn given(table: &Table, batch: &Batch) -> String {
    let labelled = |letter, indexes: &[usize]| -> Vec<_> {
        indexes.iter().map(|&index| (format!("{letter}{index}"), index)).collect()
    };
    let columns = [labelled('k', &batch.key), labelled('v', &batch.values)].concat();
    if columns.is_empty() {
        return format!("given AS (SELECT generate_series(1, {}) AS n)", batch.row_count);
    }
    let cast = |(label, index): &(String, usize)| {
        format!("{label}::{} AS {label}", table.columns[*index].bare_type)
    };
    format!(
        "given AS (SELECT {}, n FROM unnest({}) WITH ORDINALITY AS texts ({}, n))",
        list(columns.iter().map(cast)),
        list((1..=columns.len()).map(|number| format!("${number}::text[]"))),
        list(columns.iter().map(|(label, _)| label.clone())),
    )
}

fn insert(table: &Table, batch: &Batch) -> String {
    let is_written = |index: &&usize| !table.columns[**index].is_generated;
    let key = batch.key.iter().filter(is_written).filter(|index| !batch.values.contains(index));
    let columns =
        || key.clone().map(|&at| ('k', at)).chain(batch.values.iter().map(|&at| ('v', at)));
    let names = list(columns().map(|(_, index)| name(table, index)));
    format!(
        "INSERT INTO {} {} OVERRIDING SYSTEM VALUE SELECT {} FROM given",
        table.relation.name.sql(),
        if names.is_empty() { names } else { format!("({names})") },
        list(columns().map(|(letter, index)| format!("{letter}{index}"))),
    )
}

/// The CTE `found`, for a table without a key. It compares text forms, since some types have no
/// equality operator and others call 1.0 and 1.00 equal.
fn first_equal_row(table: &Table, batch: &Batch) -> String {
    let tests = batch.key.iter().map(|&index| {
        format!(
            "t.{}::text COLLATE \"C\" IS NOT DISTINCT FROM given.k{index}::{}::text",
            name(table, index),
            table.columns[index].type_name
        )
    });
    format!(
        "found AS (SELECT t.tableoid AS relid, t.ctid AS tid FROM given, {} t WHERE {} LIMIT 1)",
        table.only_name,
        all(tests)
    )
}

fn name(table: &Table, index: usize) -> String {
    identifier(&table.columns[index].name)
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn all(tests: impl Iterator<Item = String>) -> String {
    tests.reduce(|all, test| format!("{all} AND {test}")).unwrap_or("true".into())
}
