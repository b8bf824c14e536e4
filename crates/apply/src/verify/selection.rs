//! The tables to compare, and where the source has their selected rows.

use std::collections::{BTreeMap, HashSet};

use walfeed_client::error::{Context, Result};
use walfeed_client::event::{Relation, TableName};
use walfeed_client::pq::{Connection, Row, identifier};
use walfeed_client::selection::named_tables;

use super::verdict::Verdict;
use crate::copy::Copy;
use crate::scope;

#[derive(Default)]
pub struct Selected {
    pub parts: Vec<Part>,
    pub size: Size,
    /// What keeps its rows from being compared.
    pub problem: Option<Verdict>,
    /// For an extension's table: a condition for the rows that its script did not make.
    pub users_rows: Option<String>,
}

/// The table, or a partition or a child that is sent under its name.
pub struct Part {
    /// As SQL. `None` for a partitioned table, which holds no rows.
    pub holder: Option<String>,
    pub relation: Relation,
    pub condition: String,
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    /// An estimate.
    pub rows: u64,
    pub pages: u64,
    pub most_pages_of_a_part: u64,
}

pub fn read(copy: &mut Copy) -> Result<BTreeMap<TableName, Selected>> {
    // A table that was never analysed has no count. Its rows are then taken to be short.
    let query = format!(
        "SELECT schema_name, table_name, holder, relation, condition, problem, pages,
                CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages * pages ELSE 60 * pages END::bigint,
                e.oid IS NOT NULL, extcondition[array_position(extconfig, c.oid)]
         FROM walfeed.selected_rows({}) LEFT JOIN pg_class c ON c.oid = to_regclass(holder)
         LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'
         LEFT JOIN pg_extension e ON e.oid = refobjid,
         LATERAL (SELECT coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::int) AS size (pages)",
        copy.settings().options.as_arguments()
    );
    let (rows, mut tables) =
        (copy.source.execute_for("to list the selected tables", &query)?, BTreeMap::new());
    let tracked = "SELECT schema_name, table_name FROM walfeed_apply.tables
                   WHERE origin = $1 AND state NOT IN ('unselected', 'expected')";
    let tracked: Vec<_> =
        copy.target.query(tracked, &[&copy.origin])?.iter().map(name_in).collect();
    let named = named_tables(&copy.settings().options);
    for row in rows.iter() {
        let name = name_in(row);
        let may_be_skipped = row.is_true(8) && !(tracked.contains(&name) || named.contains(&name));
        if scope::is_excluded(&name)
            || may_be_skipped
                && scope::extension_to_skip(&mut copy.source, &mut copy.target, &name)?.is_some()
        {
            continue;
        }
        let alias = identifier(&name.table);
        let table: &mut Selected = tables.entry(name).or_default();
        let (Some(relation), Some(condition)) = (row.get(3), row.get(4)) else {
            table.problem = row.get(5).map(|it| Verdict::of_failure(it.into()));
            continue;
        };
        let relation =
            serde_json::from_str(relation).context(|| "could not read a table's description")?;
        table.parts.push(Part {
            holder: row.get(2).map(String::from),
            relation,
            condition: condition.into(),
        });
        table.users_rows = row
            .get(9)
            .map(|clause| format!("EXISTS (SELECT FROM (SELECT {alias}.*) AS {alias} {clause}\n)"));
        let (size, pages) = (&mut table.size, row.parse(6)?);
        (size.rows, size.pages) = (size.rows + row.parse::<u64>(7)?, size.pages + pages);
        size.most_pages_of_a_part = size.most_pages_of_a_part.max(pages);
    }
    let exists = |database: &mut Connection, name: &TableName| {
        database
            .query("SELECT WHERE to_regclass($1) IS NOT NULL", &[&name.sql()])
            .map(|rows| rows.one().is_ok())
    };
    let is_expected = !copy.settings().options.is("missing-names", "ignore");
    for name in tracked.iter().chain(named.iter().filter(|_| is_expected)) {
        if !tables.contains_key(name) && !exists(&mut copy.source, name)? {
            let verdict = match tracked.contains(name) {
                true if !exists(&mut copy.target, name)? => continue,
                true => {
                    Verdict::of_difference("the source has no table of this name any more".into())
                }
                false => Verdict::of_failure(
                    "the options name it, and the source has no such table".into(),
                ),
            };
            tables.entry(name.clone()).or_default().problem = Some(verdict);
        }
    }
    if copy.settings().options.is("partitions", "leaf") {
        for (name, parent) in surplus_partitions(copy, &tables)? {
            let problem = format!(
                "its rows are part of {parent} only in the target; detach or drop it there"
            );
            tables.entry(name).or_default().problem = Some(Verdict::of_difference(problem));
        }
    }
    Ok(tables)
}

/// Where partitions are compared one by one: those with rows that only the target has under a parent
/// of the selected ones. Each comes with that parent.
fn surplus_partitions(
    copy: &mut Copy,
    tables: &BTreeMap<TableName, Selected>,
) -> Result<Vec<(TableName, String)>> {
    let query = "
        SELECT nspname, relname, inhparent::regclass FROM pg_inherits
        JOIN pg_class c ON c.oid = inhrelid AND relispartition JOIN pg_namespace n ON n.oid = relnamespace
        WHERE inhparent IN (SELECT relid FROM json_array_elements_text($1) AS name, pg_partition_ancestors(to_regclass(name)))";
    let names = serde_json::json!(Vec::from_iter(tables.keys().map(TableName::sql))).to_string();
    let (theirs, ours) =
        (copy.source.query(query, &[&names])?, copy.target.query(query, &[&names])?);
    let links: HashSet<[&str; 3]> = theirs.iter().map(|row| row.texts()).collect();
    let (parents, mut surplus) =
        (HashSet::<&str>::from_iter(links.iter().map(|[.., parent]| *parent)), Vec::new());
    for row in ours.iter().filter(|row| !links.contains(&row.texts())) {
        let (name, [.., parent]) = (name_in(row), row.texts::<3>());
        if parents.contains(parent)
            && copy.target.execute(&format!("SELECT FROM {} LIMIT 1", name.sql()))?.one().is_ok()
        {
            surplus.push((name, parent.into()));
        }
    }
    Ok(surplus)
}

fn name_in(row: Row) -> TableName {
    let [schema, table] = row.texts();
    TableName::new(schema, table)
}
