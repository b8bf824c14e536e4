//! The SQL for a batch. Each column's values are one parameter, a binary array.

use walfeed_client::pq::identifier;

use super::batch::{Action, Batch};
use super::binary::{Encoder, TEXT_OID};
use super::table::Table;

/// A batch's rows, for a statement to read. Their columns are `n`, the row's number, `kI` for the key
/// column with index I, and `vI` for the value of column I.
pub struct Given {
    pub arrays: Vec<Vec<u8>>,
    /// One for each array.
    pub labels: Vec<String>,
    /// The CTE `raw`, in which a column is text unless it has an encoder.
    pub raw: String,
    /// That, and `given`, which has the target's types.
    pub ctes: String,
}

impl Given {
    pub fn new(table: &Table, batch: &Batch) -> Self {
        let (mut arrays, mut labels) = (Vec::new(), Vec::new());
        let (mut raw, mut cast) = (String::new(), String::new());
        for (place, index) in batch.columns().enumerate() {
            let column = &table.columns[index];
            // An array cannot hold arrays, and a doubt is about the text.
            let encoder = Encoder::of(column.bare_oid).filter(|encoder| {
                !matches!(encoder, Encoder::Array(_))
                    && table.encoders[index].is_some()
                    && table.doubts[index].is_none()
            });
            let typed = encoder.and_then(|encoder| batch.array(place, column.bare_oid, encoder));
            let element = if typed.is_some() { &column.bare_type } else { "text" };
            let label = format!("{}{index}", if place < batch.key.len() { 'k' } else { 'v' });
            raw += &format!("unnest(${}::{element}[]) AS {label}, ", place + 1);
            cast += &format!("{label}::{} AS {label}, ", column.bare_type);
            arrays.extend(typed.or_else(|| batch.array(place, TEXT_OID, Encoder::Text)));
            labels.push(label);
        }
        let numbers = match arrays.is_empty() {
            true => format!("generate_series(1, {})", batch.row_count),
            false => "generate_subscripts($1, 1)".into(),
        };
        let raw = format!("raw AS NOT MATERIALIZED (SELECT {raw}{numbers} AS n)");
        let ctes = format!("{raw}, given AS NOT MATERIALIZED (SELECT {cast}n FROM raw)");
        Self { arrays, labels, raw, ctes }
    }
}

pub fn copy(table: &Table, batch: &Batch) -> String {
    let names = list(batch.values.iter().map(|&index| name(table, index)));
    format!("COPY {} ({names}) FROM STDIN", table.relation.name.sql())
}

/// An update or a delete returns the key of a row that it did not find, if there is one.
pub fn change(table: &Table, batch: &Batch, Given { ctes, .. }: &Given) -> String {
    let rows = &table.target.only_name;
    if batch.action == Action::Insert {
        return format!("WITH {ctes} {}", insert(table, batch));
    }
    let (found, from, mut tests) = if table.has_key() {
        (String::new(), "given", Vec::from_iter(batch.key.iter().map(|&at| has_key(table, at))))
    } else {
        let test = "t.ctid = found.tid AND t.tableoid = found.relid";
        (format!(", {}", first_equal_row(table, batch)), "given, found", vec![test.into()])
    };
    // The subquery keeps the filters' names from meaning the columns of `given`.
    let spares = |others| format!("NOT (SELECT {others} FROM (SELECT t.*) AS present)");
    tests.extend(table.other_sources_rows.as_ref().map(spares));
    tests.extend(table.target.is_users_row(&table.relation.name, "t.*"));
    let is_the_row = all(tests.into_iter());
    // An UPDATE cannot set a column that is GENERATED ALWAYS AS IDENTITY.
    let (fixed, set): (Vec<_>, Vec<_>) =
        batch.values.iter().copied().partition(|&index| table.columns[index].is_always_identity);
    let keeps_fixed =
        all(fixed.iter().map(|&index| format!("t.{} = given.v{index}", name(table, index))));
    let test = format!("{is_the_row} AND {keeps_fixed}");
    let sets = list(set.iter().map(|&index| format!("{} = given.v{index}", name(table, index))));
    let done = match batch.action {
        Action::Delete => {
            format!("DELETE FROM {rows} t USING {from} WHERE {test} RETURNING given.n")
        }
        _ if sets.is_empty() => format!("SELECT given.n FROM {rows} t, {from} WHERE {test}"),
        _ => format!("UPDATE {rows} t SET {sets} FROM {from} WHERE {test} RETURNING given.n"),
    };
    let (mut head, mut numbers) = (format!("WITH {ctes}{found}, done AS ({done})"), "TABLE done");
    // Otherwise a row with another identity counts as missing, which is a conflict.
    if !fixed.is_empty() && !table.target.fires_foreign_keys() {
        head += &replace_rows(
            table,
            batch,
            &format!("{from} WHERE {is_the_row} AND NOT ({keeps_fixed})"),
        );
        numbers = "TABLE done UNION ALL SELECT n FROM removed";
    }
    let is_missing = format!("n NOT IN ({numbers})");
    if batch.action == Action::Upsert {
        return format!("{head} {} AND {is_missing}", insert(table, batch));
    }
    let key = list(batch.key.iter().map(|index| format!("k{index}::text")));
    format!(
        "{head} SELECT left(array_to_string(ARRAY[{key}]::text[], ', ', 'null'), 500)
         FROM given WHERE {is_missing} LIMIT 1"
    )
}

/// The CTEs that delete the rows and insert them again, with their new values.
fn replace_rows(table: &Table, batch: &Batch, which: &str) -> String {
    let columns = || table.target.columns.iter().filter(|column| !column.is_generated);
    let values = columns().enumerate().map(|(place, column)| {
        match batch.values.iter().find(|&&index| table.columns[index].name == column.name) {
            Some(index) => format!("given.v{index} AS c{place}"),
            None => format!("t.{} AS c{place}", identifier(&column.name)),
        }
    });
    format!(
        ", removed AS (DELETE FROM {} t USING {which} RETURNING given.n, {}),
         replaced AS (INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM removed)",
        table.target.only_name,
        list(values),
        table.relation.name.sql(),
        list(columns().map(|column| identifier(&column.name))),
        list((0..columns().count()).map(|place| format!("c{place}"))),
    )
}

/// It ends with a WHERE clause.
fn insert(table: &Table, batch: &Batch) -> String {
    let is_written = |index: &&usize| !table.columns[**index].is_generated;
    let key = batch.key.iter().filter(is_written).filter(|index| !batch.values.contains(index));
    let columns =
        || key.clone().map(|&at| ('k', at)).chain(batch.values.iter().map(|&at| ('v', at)));
    let names = list(columns().map(|(_, index)| name(table, index)));
    let values =
        list(columns().map(|(letter, at)| format!("given.{letter}{at} AS {}", name(table, at))));
    format!(
        "INSERT INTO {} {} OVERRIDING SYSTEM VALUE SELECT {values} FROM given WHERE {}",
        table.relation.name.sql(),
        if names.is_empty() { names } else { format!("({names})") },
        all(table.target.is_users_row(&table.relation.name, &values).into_iter()),
    )
}

/// The CTE `found`, for a table without a key. It compares text forms, since some types have no
/// equality operator and others call 1.0 and 1.00 equal. A primary key in the target only narrows
/// the search.
fn first_equal_row(table: &Table, batch: &Batch) -> String {
    let tests = batch.key.iter().map(|&index| {
        format!(
            "t.{}::text COLLATE \"C\" IS NOT DISTINCT FROM given.k{index}::{}::text",
            name(table, index),
            table.columns[index].type_name
        )
    });
    let indexed = batch.key.iter().filter(|&&index| table.columns[index].in_primary_key);
    format!(
        "found AS (SELECT t.tableoid AS relid, t.ctid AS tid FROM given, {} t WHERE {} LIMIT 1)",
        table.target.only_name,
        all(indexed.map(|&index| has_key(table, index)).chain(tests))
    )
}

fn has_key(table: &Table, index: usize) -> String {
    table.columns[index].equals(&format!("t.{}", name(table, index)), &format!("given.k{index}"))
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
