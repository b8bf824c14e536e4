//! Tables that several sources feed. Their rows are told apart by the sources' row filters.

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Relation, TableName};
use walfeed_client::pq::identifier;

use super::catalog;
use super::metadata::{EXPECTED, parse_relation};
use super::state::Target;
use crate::schema::description::{OtherSource, TargetTable};

impl Target<'_> {
    /// Records the selected tables before any is written. A target that was filled beforehand
    /// already has this source's rows, and the other sources must leave those alone.
    pub fn announce_tables(&mut self, tables: &[(TableName, Option<String>)]) -> Result<()> {
        let tables = tables.iter().map(|(name, filter)| (&name.schema, &name.table, filter));
        let tables = serde_json::json!(tables.collect::<Vec<_>>()).to_string();
        let announce = "
            INSERT INTO walfeed_apply.tables (origin, schema_name, table_name, state, row_filter)
            SELECT $1, nspname, relname, $2, listed ->> 2 FROM json_array_elements($3) AS listed
            JOIN pg_namespace n ON nspname = (listed ->> 0)::name
            JOIN pg_class ON relnamespace = n.oid AND relname = (listed ->> 1)::name
            ON CONFLICT DO NOTHING";
        self.session.sql()?.query(announce, &[&self.metadata.origin, EXPECTED, &tables]).map(drop)
    }

    /// This source's filter, if it has written to the table or announced it.
    pub(super) fn stored_filter(&mut self, name: &TableName) -> Result<Option<Option<String>>> {
        let rows = self.session.sql()?.query(
            "SELECT row_filter FROM walfeed_apply.tables
             WHERE schema_name = $1 AND table_name = $2 AND origin = $3",
            &[&name.schema, &name.table, &self.metadata.origin],
        )?;
        Ok(rows.iter().next().map(|row| row.get(0).map(String::from)))
    }

    /// For a table that this source has not yet written to.
    pub(super) fn expected_filter(&mut self, name: &TableName) -> Result<Option<String>> {
        match self.stored_filter(name)?.flatten() {
            Some(filter) => Ok(Some(filter)),
            None => self.source.row_filter(name),
        }
    }

    /// A condition for the rows that are clearly another source's, if the filters can tell.
    pub fn other_sources_rows(&mut self, name: &TableName) -> Result<Option<String>> {
        let Some(ours) = self.metadata.get(name).and_then(|entry| entry.row_filter.clone()) else {
            return Ok(None);
        };
        let sources = self.other_sources(name)?;
        let theirs: Vec<_> =
            sources.iter().filter_map(|other| other.row_filter.as_deref().map(satisfies)).collect();
        if theirs.is_empty() {
            return Ok(None);
        }
        let others = format!("NOT {} AND ({})", satisfies(&ours), theirs.join(" OR "));
        let probe = format!("SELECT FROM {} WHERE {others} LIMIT 0", name.sql());
        Ok(self.try_to_find(&probe)?.map(|_| others))
    }

    /// Before a first load into a table without a key, where rows that are already there would be
    /// duplicated without any conflict.
    pub(super) fn refuse_to_double_rows(&mut self, relation: &Relation) -> Result<()> {
        if relation.key().next().is_some() {
            return Ok(());
        }
        let rows = self.describe(&relation.name)?.only_name;
        let ours = satisfies(self.source.row_filter(&relation.name)?.as_deref().unwrap_or("true"));
        if !self.session.finds(&format!("SELECT FROM {rows} LIMIT 1"), &[])?
            || self.try_to_find(&format!("SELECT FROM {rows} WHERE {ours} LIMIT 1"))? == Some(false)
        {
            return Ok(());
        }
        Err(Error::new("it has no key, and has rows already that the load could double").hint(
            "Delete them in the target, or give this source a row filter that they do not satisfy.",
        ))
    }

    /// `None` if the target refuses the query, as when a filter reads a column that is not copied.
    fn try_to_find(&mut self, query: &str) -> Result<Option<bool>> {
        self.attempt(|target| target.session.finds(query, &[]))
    }

    pub(super) fn remove_own_rows(&mut self, name: &TableName, filter: Option<&str>) -> Result<()> {
        let Some(table) = catalog::describe(&mut self.session, name)? else { return Ok(()) };
        let rows = &table.only_name;
        let statement = match self.own_rows_condition(name, &table, filter)? {
            Some(own) => format!("DELETE FROM {rows} WHERE {own}"),
            // TRUNCATE refuses a table that a foreign key points to.
            None if table.is_referenced => format!("DELETE FROM {rows}"),
            None => format!("TRUNCATE {rows}"),
        };
        if !table.cascades_to.is_empty()
            && self.session.finds(&format!("SELECT FROM {rows} LIMIT 1"), &[])?
        {
            let refused = self.refuse_cascade(&table);
            refused.map_err(|error| error.about(format_args!("could not empty table {name}")))?;
        }
        self.session.sql()?.query(&statement, &[]).map(drop)
    }

    /// A condition for the rows that came from this source. `None` if all did.
    pub(super) fn own_rows_condition(
        &mut self,
        name: &TableName,
        table: &TargetTable,
        filter: Option<&str>,
    ) -> Result<Option<String>> {
        // This waits for a source that is writing its first rows, whose metadata then becomes
        // visible.
        self.session.execute(&format!("LOCK {} IN SHARE ROW EXCLUSIVE MODE", table.only_name))?;
        self.own_rows_among_visible(name, table, filter)
    }

    /// As [`Self::own_rows_condition`], without the lock. The caller must see to it afterwards that
    /// no other source has come.
    pub(super) fn own_rows_among_visible(
        &mut self,
        name: &TableName,
        table: &TargetTable,
        filter: Option<&str>,
    ) -> Result<Option<String>> {
        let rows = &table.only_name;
        let sources = self.other_sources(name)?;
        let Some(first) = sources.first() else {
            return Ok(table.is_users_row(name, &format!("{}.*", identifier(&name.table))));
        };
        if !self.session.finds(&format!("SELECT FROM {rows} LIMIT 1"), &[])? {
            return Ok(Some("false".into()));
        }
        let refuse = |reason: &str| {
            Error::new(format!(
                "cannot tell this source's rows in table {name} from those of {}: {reason}",
                first.origin
            ))
            .hint(
                "Give each source a row filter on copied columns that only its rows satisfy. For \
                 rows that are already there, set row_filter in walfeed_apply.tables.",
            )
        };
        let theirs: Option<Vec<_>> =
            sources.iter().map(|other| other.row_filter.as_deref().map(satisfies)).collect();
        let (Some(ours), Some(theirs)) = (filter.map(satisfies), theirs) else {
            return Err(refuse("a source has no row filter"));
        };
        let unclear =
            format!("SELECT FROM {rows} WHERE {ours} = ({}) LIMIT 1", theirs.join(" OR "));
        match self.session.finds(&unclear, &[]) {
            Ok(false) => Ok(Some(ours)),
            Ok(true) => Err(refuse("a row satisfies the filters of both, or of neither")),
            Err(error) if error.is_transient => Err(error),
            Err(error) => Err(refuse(&error.message)),
        }
    }

    pub fn count_other_sources(&mut self, name: &TableName) -> Result<usize> {
        self.other_sources(name).map(|others| others.len())
    }

    pub(super) fn other_sources(&mut self, name: &TableName) -> Result<Vec<OtherSource>> {
        let rows = self.session.sql()?.query(
            "SELECT origin, row_filter, shape FROM walfeed_apply.tables
             WHERE schema_name = $1 AND table_name = $2 AND origin <> $3",
            &[&name.schema, &name.table, &self.metadata.origin],
        )?;
        let sources = rows.iter().map(|row| {
            Ok(OtherSource {
                origin: row.parse(0)?,
                row_filter: row.get(1).map(String::from),
                relation: row.get(2).map(parse_relation).transpose()?,
            })
        });
        sources.collect()
    }
}

/// The line break ends a `--` comment in the filter.
fn satisfies(filter: &str) -> String {
    format!("(({filter}\n) IS TRUE)")
}
