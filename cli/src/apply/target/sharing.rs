//! Tables that several sources feed. Their rows are told apart by the sources' row filters.

use super::ledger::parse_shape;
use super::{Layout, Target};
use crate::apply::events::{Name, Shape};
use crate::error::{Error, Result};

struct Sharer {
    origin: String,
    row_filter: Option<String>,
    shape: Option<Shape>,
}

impl Target<'_> {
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
        let test = |filter: &str| format!("(({filter}\n) IS TRUE)");
        let theirs: Option<Vec<_>> =
            sharers.iter().map(|sharer| sharer.row_filter.as_deref().map(test)).collect();
        let (Some(ours), Some(theirs)) = (filter.map(test), theirs) else {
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
