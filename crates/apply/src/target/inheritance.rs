//! A column of a partition or of a child can be altered only through the table that it comes from.

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};

use super::state::Target;
use crate::schema::description::{State, TargetTable};

/// Those that have the column `$2`, or all if that is empty, from the top down. Each comes with the
/// statement that makes the table `$1` leave it.
const ANCESTORS: &str = "
    WITH RECURSIVE line (oid, depth) AS (
        SELECT to_regclass($1)::oid, 0
        UNION ALL SELECT inhparent, depth + 1 FROM line JOIN pg_inherits ON inhrelid = line.oid)
    SELECT nspname, relname, CASE WHEN depth > 1 THEN ''
        WHEN relkind = 'p' THEN format('ALTER TABLE %s DETACH PARTITION %s;', c.oid::regclass, $1)
        ELSE format('ALTER TABLE %s NO INHERIT %s;', $1, c.oid::regclass) END
    FROM line JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    WHERE depth > 0 AND ($2 = '' OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = $2))
    ORDER BY depth DESC";

const DESCENDANTS: &str = "
    WITH RECURSIVE family (oid) AS (
        SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid)
    SELECT nspname, relname FROM family JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace";

impl Target<'_> {
    /// The table to alter for this column, or for a new one. If the source's table has left its parent,
    /// the target's leaves too, since the change is then for it alone.
    pub(super) fn owner(
        &mut self,
        relation: &Relation,
        table: &TargetTable,
        column: Option<&str>,
    ) -> Result<TableName> {
        let is_inherited =
            column.and_then(|name| table.column(name)).is_some_and(|it| it.is_inherited);
        if table.is_partition || is_inherited {
            let ancestors = self
                .session
                .sql()?
                .query(ANCESTORS, &[&relation.name.sql(), column.unwrap_or_default()])?;
            let ancestors: Vec<[&str; 3]> = ancestors.iter().map(|row| row.texts()).collect();
            if self.source.stands_alone(relation.table_id)? {
                self.session
                    .execute(&String::from_iter(ancestors.iter().map(|[.., leave]| *leave)))?;
            } else if let Some([schema, table, _]) = ancestors.first() {
                return Ok(TableName::new(schema, table));
            }
        }
        Ok(relation.name.clone())
    }

    /// A load has altered `owner` for the sake of one table. The others below it may have been loaded
    /// already, and have lost values by that.
    pub(super) fn outdate_relatives(
        &mut self,
        owner: &TableName,
        loaded: &TableName,
    ) -> Result<()> {
        for row in self.session.sql()?.query(DESCENDANTS, &[&owner.sql()])?.iter() {
            let [schema, table] = row.texts();
            let name = TableName::new(schema, table);
            let state = self.metadata.get(&name).map(|entry| entry.state);
            if name != *loaded && state.is_some_and(State::takes_changes) {
                self.mark_stale(&name, None)?;
            }
        }
        Ok(())
    }
}
