//! Reads what a comparison needs of the source's catalogs. It does without the extension.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use walfeed_core::options::{Item, Items, Pattern, parse_tables};
use walfeed_core::{NamedTable, TableName};

use super::choice::Choice;
use super::compare::{Run, Table};
use crate::error::{Context, Error, Result};
use crate::options::clip;
use crate::pq::{Connection, unless_refused};

/// The tables that a stream can have, without the extension's own.
const TABLES: &str = "
    SELECT json_build_object(
        'oid', c.oid::bigint, 'schema', nspname, 'table', relname,
        'is_partitioned', relkind = 'p', 'is_partition', relispartition,
        'parent', (SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid
                   ORDER BY inhseqno LIMIT 1),
        'columns', ARRAY(SELECT attname FROM pg_attribute
                         WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND c.oid >= 16384
      AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'walfeed' AND c.oid = ANY (extconfig))";

/// A table of that name proves nothing: any role with `CREATE` could have made a view.
const HAS_EXTENSION: &str = "SELECT FROM pg_extension WHERE extname = $1";

/// Through JSON, since PostgreSQL 14 lacks the column lists and the filters.
const PUBLISHED: &str = "SELECT to_json(each) FROM pg_publication_tables each WHERE pubname = $1";

/// The tables, and the new run followed by the earlier ones.
pub fn read(
    connection: &mut Connection,
    new: &Choice,
    earlier: &[Choice],
) -> Result<(Vec<Table>, Vec<Run>)> {
    connection.execute("SET search_path = pg_catalog, pg_temp")?;
    let runs = [new].into_iter().chain(earlier).map(|choice| run(connection, choice));
    let runs = runs.collect::<Result<_>>()?;
    Ok((tables(connection)?, runs))
}

fn run(connection: &mut Connection, choice: &Choice) -> Result<Run> {
    let selection = choice.parse().ok_or_else(|| {
        Error::new("the stored selection has options that this walfeed does not know")
            .hint("Use the release that stored it, or a later one.")
    })?;
    let feed = selection.feed.as_ref().map(|name| feed(connection, name)).transpose()?.flatten();
    let names = selection.publications.as_ref();
    let published = names.map(|names| published(connection, names)).transpose()?.flatten();
    Ok(Run { selection, feed, published })
}

fn tables(connection: &mut Connection) -> Result<Vec<Table>> {
    #[derive(Deserialize)]
    struct Entry {
        oid: u32,
        schema: String,
        table: String,
        is_partitioned: bool,
        is_partition: bool,
        parent: Option<u32>,
        columns: Vec<String>,
    }
    let entries: Vec<Entry> = json_rows(connection, TABLES, &[])?;
    let by_oid: HashMap<_, _> = entries.iter().map(|entry| (entry.oid, entry)).collect();
    let named = |entry: &Entry| NamedTable {
        oid: entry.oid,
        name: TableName { schema: entry.schema.clone(), table: entry.table.clone() },
        is_partitioned: entry.is_partitioned,
        is_partition: entry.is_partition,
    };
    let table = |entry| {
        let lineage =
            std::iter::successors(Some(entry), |each: &&Entry| by_oid.get(&each.parent?).copied());
        Table { lineage: lineage.map(named).collect(), columns: entry.columns.clone() }
    };
    Ok(entries.iter().map(table).collect())
}

/// `None` if it is gone, or this role may not read it.
fn feed(connection: &mut Connection, name: &str) -> Result<Option<Items>> {
    if connection.query(HAS_EXTENSION, &["walfeed"])?.one().is_err() {
        return Ok(None);
    }
    let query = "SELECT tables FROM walfeed.feeds WHERE name = $1";
    let rows = unless_refused(connection.query(query, &[name]))?;
    let rules = rows.as_ref().and_then(|rows| rows.one().ok()?.get(0));
    Ok(rules.and_then(|rules| parse_tables(rules, &clip).ok()).map(Items::from))
}

/// What the publications send together, as items. `None` if one is gone.
fn published(connection: &mut Connection, names: &[String]) -> Result<Option<Items>> {
    #[derive(Deserialize)]
    struct Member {
        schemaname: String,
        tablename: String,
        attnames: Option<Vec<String>>,
        rowfilter: Option<String>,
    }
    let mut items = BTreeMap::<_, Item>::new();
    for name in names {
        if connection
            .query("SELECT FROM pg_publication WHERE pubname = $1", &[name])?
            .one()
            .is_err()
        {
            return Ok(None);
        }
        for member in json_rows::<Member>(connection, PUBLISHED, &[name])? {
            let name = TableName { schema: member.schemaname, table: member.tablename };
            let filter = match items.remove(&name) {
                None => member.rowfilter,
                Some(other) => other
                    .filter
                    .zip(member.rowfilter)
                    .map(|(one, other)| format!("{one} OR {other}")),
            };
            let (pattern, columns) = (Pattern::literal(&name), member.attnames);
            items.insert(
                name,
                Item { pattern, columns, except: Vec::new(), masks: Vec::new(), filter },
            );
        }
    }
    Ok(Some(Vec::from_iter(items.into_values()).into()))
}

fn json_rows<T: DeserializeOwned>(
    connection: &mut Connection,
    sql: &str,
    parameters: &[&str],
) -> Result<Vec<T>> {
    let rows = connection.query(sql, parameters)?;
    let parsed = rows.iter().map(|row| serde_json::from_str(row.get(0).unwrap_or_default()));
    parsed.map(|row| row.context(|| "unexpected answer from the source")).collect()
}
