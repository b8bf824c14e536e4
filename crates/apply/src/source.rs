//! Queries on the source, for what its events do not say. They see the source as it is now, which
//! may be later than the stream.

use std::collections::HashMap;

use walfeed_client::error::Result;
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::{Connection, Rows, identifier, literal_pairs, unless_refused};
use walfeed_client::{Client, Lsn};

pub struct SourceQueries<'a> {
    client: &'a Client,
    connection: Option<Connection>,
    filters: HashMap<TableName, Option<String>>,
}

impl<'a> SourceQueries<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, connection: None, filters: HashMap::new() }
    }

    pub fn client(&self) -> &Client {
        self.client
    }

    /// Its settings make it write type names and values as the plugin does.
    pub fn connection(&mut self) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.client.database.connect()?;
                connection.switch_off_timeouts()?;
                connection.execute(
                    "SET search_path = pg_catalog; SET quote_all_identifiers = off;
                     SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 1;
                     SET TimeZone = UTC",
                )?;
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// A feed may have been edited. All filters are read again when this one is next needed.
    pub fn outdate_filter(&mut self, name: &TableName) {
        self.filters.remove(name);
    }

    /// `None` if the table has no row filter, or the extension is not there to tell.
    pub fn row_filter(&mut self, name: &TableName) -> Result<Option<String>> {
        if !self.filters.contains_key(name) {
            self.selected_tables()?;
        }
        Ok(self.filters.entry(name.clone()).or_default().clone())
    }

    /// With their row filters. Empty if the extension is not installed.
    pub fn selected_tables(&mut self) -> Result<Vec<(TableName, Option<String>)>> {
        let mut tables = Vec::new();
        let sql = format!(
            "SELECT part[1], part[2], row_filter
             FROM walfeed.check_options({}), parse_ident(table_name) AS part",
            literal_pairs(self.client.settings.options.iter())
        );
        let rows = unless_refused(self.connection()?.execute(&sql))?;
        for row in rows.iter().flat_map(|rows| rows.iter()) {
            if let (Some(schema), Some(table)) = (row.get(0), row.get(1)) {
                tables.push((TableName::new(schema, table), row.get(2).map(String::from)));
            }
        }
        self.filters.extend(tables.iter().cloned());
        Ok(tables)
    }

    pub fn has_table(&mut self, name: &TableName) -> Result<bool> {
        let query = "SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                     WHERE nspname = $1 AND relname = $2 AND relkind IN ('r', 'p')";
        Ok(self.connection()?.query(query, &[&name.schema, &name.table])?.one().is_ok())
    }

    /// Whether the table is partitioned or inherited from.
    pub fn has_children(&mut self, table_id: u32) -> Result<bool> {
        let query = "SELECT FROM pg_inherits WHERE inhparent = $1";
        Ok(self.connection()?.query(query, &[&table_id.to_string()])?.one().is_ok())
    }

    /// Whether the table exists, and is neither a partition nor a child.
    pub fn stands_alone(&mut self, table_id: u32) -> Result<bool> {
        let query = "SELECT FROM pg_class WHERE oid = $1 AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = oid)";
        Ok(self.connection()?.query(query, &[&table_id.to_string()])?.one().is_ok())
    }

    /// `None` if the query would wait long for a lock, or meets a table that has just been dropped.
    pub fn unless_locked(&mut self, query: &str) -> Result<Option<Rows>> {
        unless_refused(
            self.connection()?.execute(&format!("SET LOCAL lock_timeout = '2s'; {query}")),
        )
    }

    /// How far the log is flushed, or on a standby replayed.
    pub fn position(&mut self) -> Result<Lsn> {
        let query = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
        self.connection()?.execute(query)?.one()?.parse(0)
    }

    /// Reads columns of the row with this key, for an event that lacks their TOASTed values. `None`
    /// if the row or the columns are no longer what they were, or if a mask may apply, which a
    /// query would bypass. A plugin of release 1.0.0 does not mark masked columns.
    pub fn fetch(
        &mut self,
        relation: &Relation,
        key: &[&str],
        wanted: &[&Column],
    ) -> Result<Option<Vec<Option<String>>>> {
        let used: Vec<_> = relation.key().chain(wanted.iter().copied()).collect();
        let is_text = |column: &&Column| column.type_name == "text";
        if key.is_empty()
            || used.iter().any(|column| column.mask.is_some())
            || used.iter().any(is_text) && !self.client.settings.options.is_on("apply-details")
            || !self.still_has(relation, &used)?
        {
            return Ok(None);
        }
        let names: Vec<_> = wanted.iter().map(|column| identifier(&column.name)).collect();
        let tests = relation
            .key()
            .zip(1..)
            .map(|(column, n)| format!("{} = ${n}", identifier(&column.name)));
        let sql = format!(
            "SELECT {} FROM {} WHERE {}",
            names.join(", "),
            relation.name.sql(),
            tests.collect::<Vec<_>>().join(" AND ")
        );
        let Some(rows) = unless_refused(self.connection()?.query(&sql, key))? else {
            return Ok(None);
        };
        let [row] = rows.iter().collect::<Vec<_>>()[..] else { return Ok(None) };
        Ok(Some((0..wanted.len()).map(|index| row.get(index).map(String::from)).collect()))
    }

    fn still_has(&mut self, relation: &Relation, columns: &[&Column]) -> Result<bool> {
        let rows = self.connection()?.query(
            "SELECT attnum, attname, format_type(atttypid, atttypmod)
             FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
             JOIN pg_namespace n ON n.oid = relnamespace
             WHERE attrelid = $1 AND nspname = $2 AND relname = $3",
            &[&relation.table_id.to_string(), &relation.name.schema, &relation.name.table],
        )?;
        Ok(columns.iter().all(|column| {
            let expected = [&column.attnum.to_string(), &column.name, &column.type_name];
            rows.iter().any(|row| (0..3).all(|index| row.get(index) == Some(expected[index])))
        }))
    }
}

/// The control file is installed with the library, so it tells the plugin's release.
pub fn is_after_1_0(source: &mut Connection) -> Result<bool> {
    let query = "SELECT FROM pg_catalog.pg_available_extensions WHERE name = $1 AND default_version <> '1.0.0'";
    Ok(source.query(query, &["walfeed"])?.one().is_ok())
}
