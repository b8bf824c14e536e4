//! Queries on the source, for what its events do not say. They see the source as it is now, which
//! may be later than the stream.

use std::collections::HashMap;

use walfeed_client::Client;
use walfeed_client::error::Result;
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::{Connection, identifier, literal_pairs, unless_refused};

pub struct SourceQueries<'a> {
    client: &'a Client,
    connection: Option<Connection>,
    filters: HashMap<TableName, Option<String>>,
    marks_masks: Option<bool>,
}

impl<'a> SourceQueries<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, connection: None, filters: HashMap::new(), marks_masks: None }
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
                     SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 1",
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

    /// Reads columns of the row with this key, for an event that lacks their TOASTed values. `None`
    /// if the row or the columns are no longer what they were, or if a mask may apply, which a
    /// query would bypass.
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
            || used.iter().any(is_text) && !self.marks_masks()?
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

    /// Whether the plugin marks masked columns, as release 1.0.0 does not. The control file is
    /// installed with the library, so it tells the library's release.
    fn marks_masks(&mut self) -> Result<bool> {
        let query =
            "SELECT FROM pg_available_extensions WHERE name = $1 AND default_version <> '1.0.0'";
        if self.marks_masks.is_none() {
            self.marks_masks = Some(self.connection()?.query(query, &["walfeed"])?.one().is_ok());
        }
        Ok(self.marks_masks == Some(true))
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
