//! Creates, attaches, detaches, renames and drops partitions, in a target whose partitions mirror the
//! source's. In any other, their rows come and go by loads and by their bounds.

use walfeed_client::error::{Result, one_line};
use walfeed_client::event::{Partition, TableName};

use super::catalog::{self, create_schema_if_missing};
use super::state::Target;
use crate::schema::description::Entry;

/// The table that mirrors the source's `$2`, unless another source feeds it or an ancestor. With its
/// parent, and whether it has partitions but none that mirrors one.
const MIRROR: &str = "
    SELECT nspname, relname, (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = c.oid AND relispartition),
        relkind <> 'p' OR (SELECT count(*) > 0 AND count(m.origin) = 0 FROM pg_inherits
                           LEFT JOIN walfeed_apply.mirrors m ON (m.origin, m.kind, m.relation) = ($1, 'partition', inhrelid)
                           WHERE inhparent = c.oid)
    FROM walfeed_apply.mirrors JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
    WHERE origin = $1 AND kind = 'partition' AND source_id = $2 AND NOT EXISTS (
        SELECT FROM (SELECT c.oid UNION SELECT relid FROM pg_partition_ancestors(c.oid)) AS line
        JOIN pg_class a USING (oid) JOIN pg_namespace s ON s.oid = a.relnamespace
        JOIN walfeed_apply.tables t ON (schema_name, table_name) = (s.nspname, a.relname) WHERE t.origin <> $1)";

/// What `$1` lacks to become a partition of `$2`.
const PREPARATIONS: &str = "
    SELECT format('ALTER TABLE %s ALTER %I SET NOT NULL; ', $1::regclass, attname)
    FROM pg_attribute WHERE attrelid = $2::regclass AND attnum > 0 AND attnotnull
    UNION ALL
    SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s; ', $1::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint wanted WHERE conrelid = $2::regclass AND contype = 'c'
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1::regclass AND conname = wanted.conname)";

struct Mirror {
    name: TableName,
    /// As SQL.
    parent: Option<String>,
    has_own_partitions: bool,
}

impl Target<'_> {
    /// Whether [`Self::follow_partition`] may lock a table.
    pub fn mirrors_partition(&mut self, change: &Partition) -> Result<bool> {
        Ok(self.mirror(Some(change.table_id))?.is_some()
            || self.mirror(change.parent_id)?.is_some())
    }

    /// Comes after the statement's tables have been followed.
    pub fn follow_partition(&mut self, change: &Partition) -> Result<()> {
        let (name, mirror) = (&change.name, self.mirror(Some(change.table_id))?);
        if let Some(Mirror { name: present, parent, .. }) = &mirror {
            match parent {
                _ if change.dropped => {
                    return self.session.execute(&format!("DROP TABLE {}", present.sql()));
                }
                Some(parent) if change.parent_id.is_none() => self.detach(present, parent)?,
                _ => {}
            }
            // The copy of a selected table has followed by its own rules.
            if present != name && self.metadata.get(present).is_none() {
                self.move_table(present, name)?;
            }
            if parent.is_some() {
                return Ok(());
            }
        }
        let parent = self.mirror(change.parent_id)?.filter(|parent| !parent.has_own_partitions);
        let (Some(parent), Some(bound)) = (parent, &change.bound) else { return Ok(()) };
        if !self.attach(change, &parent.name, bound, mirror.is_some())? {
            let note =
                format!("could not make {name} a partition of {} in the target", parent.name);
            self.session.control().warn(one_line(&note));
            return Ok(());
        }
        let oid = self.describe(name)?.oid.to_string();
        self.store_mirrors(&[["partition", &oid, "0", "", &change.table_id.to_string()]])
    }

    /// Its load must start from the columns that it has. Those are its parent's, which may be stale.
    fn detach(&mut self, name: &TableName, parent: &str) -> Result<()> {
        let columns =
            self.copied_ancestor(name)?.and_then(|it| self.metadata.get(&it)?.relation.clone());
        if let Some(entry) = self.metadata.get(name).filter(|it| it.relation.is_none()).cloned() {
            self.metadata.put(&mut self.session, name, Entry { relation: columns, ..entry })?;
        }
        self.session.execute(&format!("ALTER TABLE {parent} DETACH PARTITION {}", name.sql()))
    }

    /// Returns false if the target refuses. A load brings the partition's rows, unless it is copied
    /// under its own name and so has them.
    fn attach(
        &mut self,
        Partition { name, key, .. }: &Partition,
        parent: &TableName,
        bound: &str,
        was_partition: bool,
    ) -> Result<bool> {
        let (own, parent) = (name.sql(), parent.sql());
        let key = key.as_ref().map(|key| format!("PARTITION BY {key}")).unwrap_or_default();
        let create = format!("CREATE TABLE {own} PARTITION OF {parent} {bound} {key}");
        let Some(table) = catalog::describe(&mut self.session, name)? else {
            create_schema_if_missing(&mut self.session, &name.schema)?;
            return Ok(self.session.attempt(&create)?.is_some());
        };
        if table.is_partition {
            let is_same = "SELECT FROM pg_class WHERE oid = $1::regclass AND pg_get_expr(relpartbound, 0) = $2";
            return catalog::with_plain_settings(&mut self.session, |it| {
                it.finds(is_same, &[&own, bound])
            });
        }
        let is_copied = self.metadata.get(name).is_some();
        if was_partition && !is_copied {
            self.remove_own_rows(name, None)?;
        }
        let is_empty = !self.has_rows(name)?;
        let preparations = self.session.column(PREPARATIONS, &[&own, &parent])?.concat();
        let attach = format!("{preparations}ALTER TABLE {parent} ATTACH PARTITION {own} {bound}");
        if (is_empty || is_copied) && self.session.attempt(&attach)?.is_some() {
            return Ok(true);
        }
        // Its columns may be plain where the parent's are generated.
        Ok(is_empty && self.session.attempt(&format!("DROP TABLE {own}; {create}"))?.is_some())
    }

    fn mirror(&mut self, source_id: Option<u32>) -> Result<Option<Mirror>> {
        let Some(id) = source_id.filter(|_| self.has_mirrors) else { return Ok(None) };
        let rows = self.session.sql()?.query(MIRROR, &[&self.metadata.origin, &id.to_string()])?;
        Ok(rows.iter().next().map(|row| {
            let [schema, table] = row.texts();
            let (name, parent) = (TableName::new(schema, table), row.get(2).map(String::from));
            Mirror { name, parent, has_own_partitions: row.is_true(3) }
        }))
    }
}
