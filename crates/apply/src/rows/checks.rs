//! Queries that find what the target would let pass in silence. Each returns a row if it finds any.

use std::ops::Deref;

use walfeed_client::pq::{identifier, literal};

use super::batch::{Action, Batch};
use super::statement::Given;
use super::table::Table;
use crate::schema::description::{SIGNATURE, TargetTable};
use crate::schema::values::changed_value;
use crate::session::Statement;

/// For each column whose type may round, cut or pad a value.
pub fn changed_values(
    table: &Table,
    batch: &Batch,
    given: &impl Deref<Target = Given>,
) -> Vec<String> {
    let columns = batch.columns().enumerate();
    let written =
        columns.filter(|&(place, _)| place >= batch.key.len() || batch.action == Action::Upsert);
    let check = |(place, index): (usize, usize)| {
        let (source, target) = (&table.relation.columns[index], &table.columns[index]);
        let check = changed_value(&table.relation.name, source, target, table.doubts[index]?);
        Some(format!(
            "WITH {}, texts (v) AS (SELECT {} FROM raw) {check}",
            given.raw, given.labels[place]
        ))
    };
    written.filter_map(check).collect()
}

/// The target does not check a deferrable key under `session_replication_role = replica`, nor an index
/// that is not unique. This comes after the batch.
pub fn duplicate_key(
    table: &Table,
    batch: &Batch,
    given: &impl Deref<Target = Given>,
) -> Option<String> {
    let is_new = |index: &usize| batch.values.contains(index);
    if !table.unchecked_key.iter().any(is_new) {
        return None;
    }
    let label = |index: &usize| match is_new(index) {
        true => Some(format!("given.v{index}")),
        false => batch.key.contains(index).then(|| format!("given.k{index}")),
    };
    let labels: Vec<_> = table.unchecked_key.iter().map(label).collect::<Option<_>>()?;
    let columns = || table.unchecked_key.iter().map(|&index| &table.columns[index]);
    let tests = columns()
        .zip(&labels)
        .map(|(column, label)| column.equals(&format!("t.{}", identifier(&column.name)), label));
    let names: Vec<_> = columns().map(|column| &*column.name).collect();
    Some(format!(
        "WITH {} SELECT {}, left(concat_ws(', ', {}), 500) FROM given
         WHERE (SELECT count(*) FROM {} t WHERE {}) > 1 LIMIT 1",
        given.ctes,
        literal(&names.join(", ")),
        labels.join(", "),
        table.target.only_name,
        tests.collect::<Vec<_>>().join(" AND "),
    ))
}

pub fn altered_table(table: &TargetTable) -> Statement {
    let sql = format!("SELECT '' FROM (SELECT $1::oid) c (oid) WHERE ({SIGNATURE}) <> $2::text");
    (sql, vec![table.oid.to_be_bytes().into(), table.signature.clone().into()])
}
