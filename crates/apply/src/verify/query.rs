//! The SQL that turns a table's rows into hashes, on either side. A row is hashed by its text, which
//! depends on no collation, and is the same in every supported version.

use std::collections::HashMap;

use walfeed_client::error::Result;
use walfeed_client::event::{Column, TableName};
use walfeed_client::pq::{identifier, literal, unless_refused};

use super::forms::common_forms;
use super::hasher::Hasher;
use super::selection::{Selected, Size};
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
    pub has_user_types: bool,
    /// Whether the target's side may take in another source's rows.
    pub is_ambiguous: bool,
}

pub struct Side {
    parts: Vec<SidePart>,
    hash: String,
    utf8: String,
}

struct SidePart {
    /// With a WHERE clause.
    from: String,
    values: Vec<String>,
    /// Of `values`.
    key: Vec<usize>,
}

/// What a query is to give of each row, besides the hash of its key, `id`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// `digest`, the hash of the whole row.
    Digest,
    /// And `stamp`, which every write changes.
    Stamp,
    /// And `key`: its values in hex, between commas, with `-` for a null.
    Key,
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
        let first =
            match (&table.problem, table.parts.iter().max_by_key(|part| part.holder.is_some())) {
                (Some(problem), _) => return Ok(Err(Verdict::of_failure(problem.clone()))),
                (_, None) => return differs("the source no longer has it".into()),
                (_, Some(part)) => &part.relation,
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
            SidePart { from, values: first.columns.iter().map(value).collect(), key: key.clone() }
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
        let target = vec![SidePart {
            from: format!("{rows} WHERE {own} AND {users_rows}"),
            values,
            key: key.clone(),
        }];
        let is_bare = |name: &String| {
            holders()
                .flat_map(|(_, it)| &it.relation.columns)
                .all(|it| it.name != *name || it.mask.is_none())
        };
        let searchable =
            key.iter().map(|&at| &first.columns[at]).enumerate().filter_map(|(place, column)| {
                let (bare, is_array) = element(&column.base_type);
                let is_alike = types[&*column.name] == column.base_type && is_bare(&column.name);
                (is_alike && !is_array && SEARCHABLE.contains(&&*bare)).then_some((place, bare))
            });
        let side = |at: usize, parts| Side {
            parts,
            hash: hasher.hash[at].clone(),
            utf8: hasher.utf8[at].clone(),
        };
        Ok(Ok(Self {
            sides: [side(0, source), side(1, target)],
            size: table.size,
            searchable: searchable.collect(),
            key: key.iter().map(|&at| first.columns[at].name.clone()).collect(),
            has_user_types: first.user_types().next().is_some(),
            is_ambiguous,
        }))
    }
}

impl Side {
    /// A subquery. `id_test` follows the hash of a row's key, and `test` is any further condition.
    pub fn rows(&self, detail: Detail, id_test: Option<&str>, test: &str) -> String {
        let hash =
            |values: &[&str]| self.hash.replace('@', &format!("ROW({})::text", values.join(", ")));
        let part = |SidePart { from, values, key }: &SidePart| {
            let all: Vec<_> = values.iter().map(String::as_str).collect();
            let key: Vec<_> = key.iter().map(|&at| all[at]).collect();
            let id = hash(if key.is_empty() { &all } else { &key });
            let mut list = format!("{id} AS id");
            list.extend((!key.is_empty()).then(|| format!(", {} AS digest", hash(&all))));
            list.extend((detail >= Detail::Stamp).then_some(", xmin::text::bigint AS stamp"));
            list.extend(
                (detail == Detail::Key).then(|| format!(", {} AS key", self.key_text(&all, &key))),
            );
            let id_test = id_test.map(|id_test| format!("AND {id} {id_test}")).unwrap_or_default();
            format!("SELECT {list} FROM {from} AND {test} {id_test}")
        };
        match self.parts.first() {
            None => {
                "(SELECT 0::bigint AS id, 0 AS digest, 0 AS stamp, '' AS key WHERE false) AS each"
                    .into()
            }
            Some(first) => {
                let parts = self.parts.iter().map(part).collect::<Vec<_>>().join(" UNION ALL ");
                // Without the OFFSET, the planner would compute the hash once for each use.
                match first.key.is_empty() {
                    true => {
                        format!("(SELECT *, id AS digest FROM ({parts} OFFSET 0) AS parts) AS each")
                    }
                    false => format!("({parts}) AS each"),
                }
            }
        }
    }

    fn key_text(&self, all: &[&str], key: &[&str]) -> String {
        let hex = |text: String| format!("encode({}, 'hex')", self.utf8.replace('@', &text));
        let value = |it: &&str| {
            format!(
                "CASE num_nulls({it}) WHEN 0 THEN {} ELSE '-' END",
                hex(format!("format('%s', {it})"))
            )
        };
        match key {
            [] => hex(format!("left(ROW({})::text, 200)", all.join(", "))),
            key => key.iter().map(value).collect::<Vec<_>>().join(" || ',' || "),
        }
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
