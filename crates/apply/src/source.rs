//! Queries on the source, for what its events do not say. They see the source as it is now, which
//! may be later than the stream.

use std::collections::HashMap;

use walfeed_client::Client;
use walfeed_client::error::Result;
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::{Connection, identifier, literal_pairs, unless_refused};
use walfeed_core::options::parse_tables;

pub struct SourceQueries<'a> {
    client: &'a Client,
    connection: Option<Connection>,
    filters: HashMap<TableName, Option<String>>,
}

impl<'a> SourceQueries<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, connection: None, filters: HashMap::new() }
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

    /// Drops the cached row filters, since a feed may have been edited.
    pub fn forget_filters(&mut self) {
        self.filters.clear();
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
            || used.iter().any(is_text) && self.may_mask()?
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

    /// Whether the selection has any mask, or has a feed that this role cannot read. Events do not
    /// say which columns are masked, only that such a column is of type text.
    fn may_mask(&mut self) -> Result<bool> {
        let options = &self.client.settings.options;
        if options.get("tables").is_some_and(may_have_mask) {
            return Ok(true);
        }
        let Some(feed) = options.get("feed") else { return Ok(false) };
        let query = "SELECT tables FROM walfeed.feeds WHERE name = $1";
        let rows = unless_refused(self.connection()?.query(query, &[feed]))?;
        Ok(rows.as_ref().and_then(|rows| rows.one().ok()?.get(0)).is_none_or(may_have_mask))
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

/// For a list in the grammar of the option `tables`. One that does not parse may be for a later
/// plugin, which could mask anything.
fn may_have_mask(tables: &str) -> bool {
    let items = parse_tables(tables, &str::to_owned).ok();
    items.is_none_or(|items| items.iter().any(|item| !item.masks.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mask_clause_is_a_mask() {
        assert!(may_have_mask("a, b WHERE (id > 1) mask(card LAST4)"));
        assert!(!may_have_mask("masks (netmask) WHERE (note <> 'MASK (a hash)') -- MASK"));
    }

    #[test]
    fn a_list_that_does_not_parse_may_have_one() {
        assert!(may_have_mask("t REDACT (card)"));
    }
}
