//! Questions for the source that its events do not answer. The answers are as of now, which may be
//! later than the stream.

use std::collections::HashMap;

use super::events::{Column, Name, Shape};
use crate::error::Result;
use crate::pq::{Connection, identifier, literal_pairs, unless_refused};
use crate::reader;

pub struct Upstream<'a> {
    arguments: &'a reader::Arguments,
    connection: Option<Connection>,
    filters: HashMap<Name, Option<String>>,
}

impl<'a> Upstream<'a> {
    pub fn new(arguments: &'a reader::Arguments) -> Self {
        Self { arguments, connection: None, filters: HashMap::new() }
    }

    /// It spells types and values as the plugin does.
    pub fn connection(&mut self) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.arguments.database.connect()?;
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

    /// A feed's may have been edited.
    pub fn forget_filters(&mut self) {
        self.filters.clear();
    }

    /// `None` if the table has no row filter, or the extension is not there to tell.
    pub fn row_filter(&mut self, name: &Name) -> Result<Option<String>> {
        if !self.filters.contains_key(name) {
            self.selected_tables()?;
        }
        Ok(self.filters.entry(name.clone()).or_default().clone())
    }

    /// With their row filters. Empty if the extension is not there to tell.
    pub fn selected_tables(&mut self) -> Result<Vec<(Name, Option<String>)>> {
        let mut tables = Vec::new();
        let sql = format!(
            "SELECT part[1], part[2], row_filter
             FROM walfeed.check_options({}), parse_ident(table_name) AS part",
            literal_pairs(&self.arguments.options)
        );
        let rows = unless_refused(self.connection()?.execute(&sql))?;
        for row in rows.iter().flat_map(|rows| rows.iter()) {
            if let (Some(schema), Some(table)) = (row.get(0), row.get(1)) {
                tables.push((Name::new(schema, table), row.get(2).map(String::from)));
            }
        }
        self.filters.extend(tables.iter().cloned());
        Ok(tables)
    }

    /// Some columns of the row with this key. `None` if the row or the columns are no longer what
    /// they were, or if a mask may apply, which a query would bypass.
    pub fn fetch(
        &mut self,
        shape: &Shape,
        key: &[&str],
        wanted: &[&Column],
    ) -> Result<Option<Vec<Option<String>>>> {
        let used: Vec<_> = shape.key().chain(wanted.iter().copied()).collect();
        let is_text = |column: &&Column| column.type_name == "text";
        if key.is_empty()
            || used.iter().any(is_text) && self.may_mask()?
            || !self.still_has(shape, &used)?
        {
            return Ok(None);
        }
        let names: Vec<_> = wanted.iter().map(|column| identifier(&column.name)).collect();
        let tests =
            shape.key().zip(1..).map(|(column, n)| format!("{} = ${n}", identifier(&column.name)));
        let sql = format!(
            "SELECT {} FROM {} WHERE {}",
            names.join(", "),
            shape.name.sql(),
            tests.collect::<Vec<_>>().join(" AND ")
        );
        let Some(rows) = unless_refused(self.connection()?.query(&sql, key))? else {
            return Ok(None);
        };
        let [row] = rows.iter().collect::<Vec<_>>()[..] else { return Ok(None) };
        Ok(Some((0..wanted.len()).map(|place| row.get(place).map(String::from)).collect()))
    }

    /// Events do not say which columns are masked, only that such a column is of type text.
    fn may_mask(&mut self) -> Result<bool> {
        let arguments = self.arguments;
        if arguments.option("tables").is_some_and(|text| text.to_lowercase().contains("mask")) {
            return Ok(true);
        }
        let Some(feed) = arguments.option("feed") else { return Ok(false) };
        let unmasked = "SELECT FROM walfeed.feeds WHERE name = $1 AND tables !~* 'mask'";
        let rows = unless_refused(self.connection()?.query(unmasked, &[feed]))?;
        Ok(rows.is_none_or(|rows| rows.one().is_err()))
    }

    fn still_has(&mut self, shape: &Shape, columns: &[&Column]) -> Result<bool> {
        let rows = self.connection()?.query(
            "SELECT attnum, attname, format_type(atttypid, atttypmod)
             FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
             JOIN pg_namespace n ON n.oid = relnamespace
             WHERE attrelid = $1 AND nspname = $2 AND relname = $3",
            &[&shape.table_id.to_string(), &shape.name.schema, &shape.name.table],
        )?;
        Ok(columns.iter().all(|column| {
            let expected = [&column.attnum.to_string(), &column.name, &column.type_name];
            rows.iter().any(|row| (0..3).all(|place| row.get(place) == Some(expected[place])))
        }))
    }
}
