//! Tables that several sources feed. Their rows are told apart by the sources' row filters.

use super::ledger::{EXPECTED, parse_shape};
use super::{Layout, Target};
use crate::apply::events::{Name, Shape};
use crate::error::{Error, Result};

struct Sharer {
    origin: String,
    row_filter: Option<String>,
    shape: Option<Shape>,
}

impl Target<'_> {
    /// A target that was filled beforehand has this source's rows before it writes any, and the
    /// other sources must spare them.
    pub fn announce_tables(&mut self) -> Result<()> {
        let tables = self.upstream.selected_tables()?;
        let tables = tables.iter().map(|(name, filter)| (&name.schema, &name.table, filter));
        let tables = serde_json::json!(tables.collect::<Vec<_>>()).to_string();
        let announce = "
            INSERT INTO walfeed_apply.tables (origin, schema_name, table_name, state, row_filter)
            SELECT $1, nspname, relname, $2, listed ->> 2 FROM json_array_elements($3) AS listed
            JOIN pg_namespace n ON nspname = (listed ->> 0)::name
            JOIN pg_class ON relnamespace = n.oid AND relname = (listed ->> 1)::name
            ON CONFLICT DO NOTHING";
        self.link.sql()?.query(announce, &[&self.ledger.origin, EXPECTED, &tables]).map(drop)
    }

    /// This source's filter, if it has written to the table or announced it.
    pub(super) fn stored_filter(&mut self, name: &Name) -> Result<Option<Option<String>>> {
        let rows = self.link.sql()?.query(
            "SELECT row_filter FROM walfeed_apply.tables
             WHERE schema_name = $1 AND table_name = $2 AND origin = $3",
            &[&name.schema, &name.table, &self.ledger.origin],
        )?;
        Ok(rows.iter().next().map(|row| row.get(0).map(String::from)))
    }

    /// For a table that this source has not yet written to.
    pub(super) fn expected_filter(&mut self, name: &Name) -> Result<Option<String>> {
        match self.stored_filter(name)?.flatten() {
            Some(filter) => Ok(Some(filter)),
            None => self.upstream.row_filter(name),
        }
    }

    /// A condition for the rows that are clearly another source's, if the filters can tell.
    pub fn others_rows(&mut self, name: &Name) -> Result<Option<String>> {
        let Some(ours) = self.ledger.get(name).and_then(|entry| entry.row_filter.clone()) else {
            return Ok(None);
        };
        let sharers = self.sharers(name)?;
        let theirs: Vec<_> = sharers
            .iter()
            .filter_map(|sharer| sharer.row_filter.as_deref().map(satisfies))
            .collect();
        if theirs.is_empty() {
            return Ok(None);
        }
        let others = format!("NOT {} AND ({})", satisfies(&ours), theirs.join(" OR "));
        let probe = format!("SELECT FROM {} WHERE {others} LIMIT 0", name.sql());
        Ok(self.try_to_find(&probe)?.map(|_| others))
    }

    /// Before a first load. With a key, a row that came twice would be a conflict.
    pub(super) fn refuse_to_double_rows(&mut self, shape: &Shape) -> Result<()> {
        if shape.key().next().is_some() {
            return Ok(());
        }
        let rows = self.layout(&shape.name)?.own_rows;
        let ours = satisfies(self.upstream.row_filter(&shape.name)?.as_deref().unwrap_or("true"));
        if !self.link.finds(&format!("SELECT FROM {rows} LIMIT 1"), &[])?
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
        self.link.execute("SAVEPOINT trial")?;
        let found = match self.link.finds(query, &[]) {
            Err(error) if error.is_transient => return Err(error),
            outcome => outcome.ok(),
        };
        self.link.execute("ROLLBACK TO trial; RELEASE trial").map(|()| found)
    }

    pub(super) fn remove_own_rows(&mut self, name: &Name, filter: Option<&str>) -> Result<()> {
        let Some(layout) = Layout::read(&mut self.link, name)? else { return Ok(()) };
        let rows = &layout.own_rows;
        let statement = match self.own_rows(name, &layout, filter)? {
            Some(own) => format!("DELETE FROM {rows} WHERE {own}"),
            // TRUNCATE refuses a table that a foreign key points to.
            None if layout.is_referenced => format!("DELETE FROM {rows}"),
            None => format!("TRUNCATE {rows}"),
        };
        self.link.sql()?.query(&statement, &[]).map(drop)
    }

    /// A condition for the rows that came from this source, unless it is the only one.
    pub(super) fn own_rows(
        &mut self,
        name: &Name,
        layout: &Layout,
        filter: Option<&str>,
    ) -> Result<Option<String>> {
        let rows = &layout.own_rows;
        // A source that is writing its first rows shows in the ledger once this is granted.
        self.link.execute(&format!("LOCK {rows} IN SHARE ROW EXCLUSIVE MODE"))?;
        let sharers = self.sharers(name)?;
        let Some(first) = sharers.first() else { return Ok(None) };
        if !self.link.finds(&format!("SELECT FROM {rows} LIMIT 1"), &[])? {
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
            sharers.iter().map(|sharer| sharer.row_filter.as_deref().map(satisfies)).collect();
        let (Some(ours), Some(theirs)) = (filter.map(satisfies), theirs) else {
            return Err(refuse("a source has no row filter"));
        };
        let unclear =
            format!("SELECT FROM {rows} WHERE {ours} = ({}) LIMIT 1", theirs.join(" OR "));
        match self.link.finds(&unclear, &[]) {
            Ok(false) => Ok(Some(ours)),
            Ok(true) => Err(refuse("a row satisfies the filters of both, or of neither")),
            Err(error) if error.is_transient => Err(error),
            Err(error) => Err(refuse(&error.message)),
        }
    }

    pub(super) fn is_shared(&mut self, name: &Name) -> Result<bool> {
        Ok(!self.sharers(name)?.is_empty())
    }

    pub(super) fn is_shared_column(&mut self, name: &Name, column: &str) -> Result<bool> {
        let mut shapes = self.sharers(name)?.into_iter().filter_map(|sharer| sharer.shape);
        Ok(shapes.any(|shape| shape.columns.iter().any(|each| each.name == column)))
    }

    pub(super) fn refuse_if_shared(&mut self, name: &Name, action: &str) -> Result<()> {
        let Some(Sharer { origin, .. }) = self.sharers(name)?.pop() else { return Ok(()) };
        Err(Error::new(format!("table {name} is also fed by {origin}, so apply will not {action}"))
            .hint("Make the change in the target once every source has reached it, and run again."))
    }

    fn sharers(&mut self, name: &Name) -> Result<Vec<Sharer>> {
        let rows = self.link.sql()?.query(
            "SELECT origin, row_filter, shape FROM walfeed_apply.tables
             WHERE schema_name = $1 AND table_name = $2 AND origin <> $3",
            &[&name.schema, &name.table, &self.ledger.origin],
        )?;
        let sharers = rows.iter().map(|row| {
            Ok(Sharer {
                origin: row.parse(0)?,
                row_filter: row.get(1).map(String::from),
                shape: row.get(2).map(parse_shape).transpose()?,
            })
        });
        sharers.collect()
    }
}

fn satisfies(filter: &str) -> String {
    format!("(({filter}\n) IS TRUE)")
}
