//! Matches a table of the source with the target's: which rows, and which form of each value.

use std::collections::HashMap;

use walfeed_client::error::Result;
use walfeed_client::event::{Column, TableName};
use walfeed_client::pq::{identifier, literal, unless_refused};

use super::forms::common_forms;
use super::hasher::Hasher;
use super::query::{Side, SidePart};
use super::selection::{Part, Selected, Size};
use super::verdict::Verdict;
use crate::copy::Copy;
use crate::schema::values::element;

/// The types whose `=` is built in, and holds where the text is equal.
const SEARCHABLE: [&str; 9] = [
    "smallint",
    "integer",
    "bigint",
    "numeric",
    "uuid",
    "text",
    "character varying",
    "date",
    "timestamp with time zone",
];

/// Their values may be long, and are quicker to hash by themselves than to quote within a row's text.
const LONG: [&str; 3] = ["text", "json", "jsonb"];

/// Whether it is partitioned, and each column's type under any domains.
const TARGET_COLUMNS: &str = "
    WITH RECURSIVE types (name, type, modifier) AS (
        SELECT attname, atttypid, atttypmod FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT name, typbasetype, typtypmod FROM types JOIN pg_type ON oid = type AND typtype = 'd')
    SELECT name, format_type(type, modifier), relkind = 'p'
    FROM pg_class LEFT JOIN (types JOIN pg_type t ON t.oid = type AND typtype <> 'd') ON true
    WHERE pg_class.oid = to_regclass($1)";

/// One table, in both databases.
pub struct Pair {
    /// The source, and the target.
    pub sides: [Side; 2],
    pub size: Size,
    /// Empty for a table without a key, whose rows are told apart by their whole text.
    pub key: Vec<String>,
    /// The places in `key` of the columns that an index can be searched for, with their types.
    pub searchable: Vec<(usize, String)>,
    /// Or may have, behind a mask or a filter.
    pub has_user_types: bool,
    /// Whether the target's side may take in another source's rows.
    pub is_ambiguous: bool,
}

impl Pair {
    /// The inner error is for a table whose rows cannot be compared.
    pub fn new(
        copy: &mut Copy,
        hasher: &Hasher,
        name: &TableName,
        table: Selected,
    ) -> Result<std::result::Result<Self, Verdict>> {
        let differs = |problem: String| Ok(Err(Verdict::of_difference(problem)));
        let first = table.parts.iter().max_by_key(|part| part.holder.is_some());
        let (None, Some(Part { relation: first, .. })) = (&table.problem, first) else {
            return Ok(Err(table.problem.unwrap_or_default()));
        };
        let present = copy.target.query(TARGET_COLUMNS, &[&name.sql()])?;
        let Some(kind) = present.iter().next() else {
            return differs("it is not in the target".into());
        };
        let types: HashMap<&str, &str> = present.iter().map(|row| row.texts().into()).collect();
        if let Some(column) = first.columns.iter().find(|column| !types.contains_key(&*column.name))
        {
            return differs(format!("column \"{}\" is not in the target", column.name));
        }
        let holders = || table.parts.iter().filter_map(|part| Some((part.holder.as_ref()?, part)));
        let has_one_key = holders().all(|(_, part)| {
            part.relation.key().map(|it| &it.name).eq(first.key().map(|it| &it.name))
        });
        let key: Vec<_> =
            (0..first.columns.len()).filter(|&at| has_one_key && first.columns[at].key).collect();
        let forms = |column: &Column| {
            common_forms(&column.base_type, types[&*column.name], &copy.time_zone)
        };
        let (alias, users_rows) =
            (identifier(&name.table), table.users_rows.as_deref().unwrap_or("true"));
        let source = holders().map(|(holder, part)| {
            let value = |wanted: &Column| match part
                .relation
                .columns
                .iter()
                .find(|it| it.name == wanted.name)
            {
                Some(column) => forms(column)[0].replace('@', &masked(column, hasher)),
                None => "NULL".into(),
            };
            let from =
                format!("ONLY {holder} AS {alias} WHERE {} AND {users_rows}", part.condition);
            SidePart { from, values: first.columns.iter().map(value).collect() }
        });
        let source = source.collect();
        let values = first
            .columns
            .iter()
            .map(|it| forms(it)[1].replace('@', &identifier(&it.name)))
            .collect();
        let rows =
            format!("{}{} AS {alias}", if kind.is_true(2) { "" } else { "ONLY " }, name.sql());
        let (own, is_ambiguous) = own_rows(copy, name, &rows)?;
        let target =
            vec![SidePart { from: format!("{rows} WHERE {own} AND {users_rows}"), values }];
        let is_bare = |name: &String| {
            holders()
                .flat_map(|(_, it)| &it.relation.columns)
                .all(|it| it.name != *name || it.mask.is_none())
        };
        let searchable =
            key.iter().map(|&at| &first.columns[at]).enumerate().filter_map(|(place, column)| {
                let (bare, is_array) = element(&column.base_type);
                let is_alike = types[&*column.name] == column.base_type && is_bare(&column.name);
                // The key's text is UTF-8, which the source's bytes then are not.
                let is_alike = is_alike && hasher.declared_encoding.is_empty();
                (is_alike && !is_array && SEARCHABLE.contains(&&*bare)).then_some((place, bare))
            });
        let is_restricted = |part: &Part| {
            part.condition != "true" || part.relation.columns.iter().any(|it| it.mask.is_some())
        };
        let is_long = |column: &Column| {
            LONG.contains(&&*column.base_type) && types[&*column.name] == column.base_type
        };
        let side = |at: usize, parts| Side {
            parts,
            key: key.clone(),
            is_long: first.columns.iter().map(is_long).collect(),
            hash: hasher.hash[at].clone(),
            utf8: hasher.utf8[at].clone(),
        };
        Ok(Ok(Self {
            sides: [side(0, source), side(1, target)],
            size: table.size,
            searchable: searchable.collect(),
            key: key.iter().map(|&at| first.columns[at].name.clone()).collect(),
            has_user_types: first.user_types().next().is_some()
                || table.parts.iter().any(is_restricted),
            is_ambiguous,
        }))
    }
}

fn masked(column: &Column, hasher: &Hasher) -> String {
    let name = identifier(&column.name);
    match column.mask.as_deref() {
        None => name,
        Some("null") => format!("(CASE WHEN false THEN {name} END)"),
        Some(method) => format!(
            "(CASE num_nulls({name}) WHEN 0 THEN walfeed.mask(format('%s', {name}), {}, {}) END)",
            literal(method),
            literal(&hasher.declared_encoding)
        ),
    }
}

/// A condition for the target's rows that are this source's or nobody's, and whether it may let
/// another's through.
fn own_rows(copy: &mut Copy, name: &TableName, rows: &str) -> Result<(String, bool)> {
    let query =
        "SELECT origin = $3, '((' || row_filter || E'\\n) IS TRUE)' FROM walfeed_apply.tables
                 WHERE schema_name = $1 AND table_name = $2";
    let sources = copy.target.query(query, &[&name.schema, &name.table, &copy.origin])?;
    let own = sources.iter().find(|row| row.is_true(0)).and_then(|row| row.get(1));
    let others = sources.iter().filter(|row| !row.is_true(0)).map(|row| row.get(1));
    let (condition, is_ambiguous) = match others.collect::<Option<Vec<_>>>() {
        Some(others) if others.is_empty() => return Ok(("true".into(), false)),
        Some(others) => {
            (format!("({} OR NOT ({}))", own.unwrap_or("false"), others.join(" OR ")), false)
        }
        None => (own.unwrap_or("true").into(), true),
    };
    // A filter may read a column that is not copied.
    let probe = copy.target.query(&format!("SELECT FROM {rows} WHERE {condition} LIMIT 0"), &[]);
    Ok(unless_refused(probe)?.map_or(("true".into(), true), |_| (condition, is_ambiguous)))
}
