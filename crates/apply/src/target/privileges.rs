//! Refuses what the target's role cannot do, or not without changing other tables. Unless it has
//! `session_replication_role = replica`, triggers fire and foreign keys act.

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::TableName;

use super::catalog;
use super::state::Target;
use crate::schema::description::{State, TargetTable};
use crate::session::Session;

/// The first privilege that a load of the tables in `$1` would lack, as a GRANT.
const MISSING_GRANT: &str = "
    SELECT format('GRANT %s TO %I;', missing, current_user)
    FROM json_to_recordset($1) AS listed (schema name, \"table\" name)
    LEFT JOIN pg_namespace n ON nspname = listed.schema
    LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = listed.table, LATERAL (SELECT CASE
        WHEN n.oid IS NULL THEN CASE WHEN NOT has_database_privilege(current_database(), 'CREATE')
                                     THEN format('CREATE ON DATABASE %I', current_database()) END
        WHEN NOT has_schema_privilege(n.oid, 'USAGE') THEN format('USAGE ON SCHEMA %I', nspname)
        WHEN c.oid IS NULL THEN CASE WHEN NOT has_schema_privilege(n.oid, 'CREATE')
                                     THEN format('CREATE ON SCHEMA %I', nspname) END
        WHEN NOT (has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
                  AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE'))
            THEN format('ALL ON %I.%I', nspname, relname) END) AS each (missing)
    WHERE missing IS NOT NULL LIMIT 1";

/// Each ordinary trigger of the table, and each of its foreign keys with the table that it points to.
const TRIGGERS: &str = "
    SELECT tgname, nspname, relname FROM pg_trigger
    LEFT JOIN pg_constraint k ON k.oid = tgconstraint AND contype = 'f' AND conrelid = tgrelid
    LEFT JOIN pg_class c ON c.oid = confrelid LEFT JOIN pg_namespace n ON n.oid = relnamespace
    WHERE tgenabled = 'O' AND (NOT tgisinternal OR k.oid IS NOT NULL) AND tgrelid = ANY (ARRAY(
        SELECT to_regclass($1) UNION SELECT relid FROM pg_partition_tree(to_regclass($1))))";

pub(super) fn require_grants(session: &mut Session, names: &[TableName]) -> Result<()> {
    let Some(grant) =
        session.column(MISSING_GRANT, &[&serde_json::json!(names).to_string()])?.pop()
    else {
        return Ok(());
    };
    Err(Error::new("the target's role lacks a privilege that the load needs")
        .hint(format!("Nothing has been loaded. In the target, run: {grant}")))
}

impl Target<'_> {
    /// For all the tables of a first load, before any of its rows.
    pub fn refuse_unsafe_first_load(&mut self, names: &[TableName]) -> Result<()> {
        self.require_grants(names)?;
        if self
            .session
            .finds("SELECT WHERE current_setting('session_replication_role') = 'replica'", &[])?
        {
            return Ok(());
        }
        for name in names {
            let Some(table) = catalog::describe(&mut self.session, name)? else { continue };
            let has_old_rows = self.metadata.get(name).is_some() && self.has_rows(name)?;
            let refused = self.refuse_side_effects(name, &table, has_old_rows, &|other| {
                other >= name && names.contains(other)
            });
            refused.map_err(|error| error.about(format_args!("could not load table {name}")))?;
        }
        Ok(())
    }

    /// For a load in chunks.
    pub fn refuse_unsafe_load(
        &mut self,
        name: &TableName,
        table: &TargetTable,
        has_old_rows: bool,
        is_first: bool,
    ) -> Result<()> {
        if table.is_replica {
            return Ok(());
        }
        let unloaded = self
            .metadata
            .entries()
            .filter(|(_, entry)| matches!(entry.state, State::Stale | State::Loading));
        let unloaded: Vec<_> =
            unloaded.filter(|_| is_first).map(|(name, _)| name.clone()).collect();
        self.refuse_side_effects(name, table, has_old_rows, &|other| unloaded.contains(other))
    }

    /// Before many of the table's rows are deleted.
    pub(super) fn refuse_cascade(&mut self, table: &TargetTable) -> Result<()> {
        table.cascades_to.first().map_or(Ok(()), |other| self.cascade_refusal(other))
    }

    /// Before a row is deleted or changes its key. The source sends what became of the rows that refer
    /// to it, which may be nothing, as when it has only left the filter.
    pub fn refuse_cascade_into_copy(
        &mut self,
        name: &TableName,
        table: &TargetTable,
    ) -> Result<()> {
        let copied = table.cascades_to.iter().find(|other| self.metadata.get(other).is_some());
        let refused = copied.map_or(Ok(()), |other| self.cascade_refusal(other));
        refused.map_err(|error| error.about(format_args!("could not change table {name}")))
    }

    pub(super) fn require_grants(&mut self, names: &[TableName]) -> Result<()> {
        require_grants(&mut self.session, names)
    }

    /// `is_unloaded` tells the tables whose rows may come after this one's.
    fn refuse_side_effects(
        &mut self,
        name: &TableName,
        table: &TargetTable,
        has_old_rows: bool,
        is_unloaded: &dyn Fn(&TableName) -> bool,
    ) -> Result<()> {
        if has_old_rows {
            self.refuse_cascade(table)?;
        }
        for row in self.session.sql()?.query(TRIGGERS, &[&name.sql()])?.iter() {
            let [trigger, schema, table] = row.texts();
            let other = TableName::new(schema, table);
            if table.is_empty() {
                return self.need_replica_role(&format!(
                    "its trigger \"{trigger}\" would fire in the target"
                ));
            } else if is_unloaded(&other) {
                return self.need_replica_role(&format!(
                    "its foreign key would be checked before {other} is loaded"
                ));
            }
        }
        Ok(())
    }

    fn cascade_refusal(&mut self, other: &TableName) -> Result<()> {
        self.need_replica_role(&format!(
            "a foreign key in the target would change table {other} too"
        ))
    }

    /// Always fails.
    pub(super) fn need_replica_role(&mut self, problem: &str) -> Result<()> {
        let cure = match self.session.sql()?.server_version() >= 150_000 {
            true => "SELECT format('GRANT SET ON PARAMETER session_replication_role TO %I;', session_user)",
            false => {
                "SELECT format('ALTER ROLE %I IN DATABASE %I SET session_replication_role = replica;',
                               session_user, current_database())"
            }
        };
        let cure = self.session.column(cure, &[])?.concat();
        Err(Error::new(one_line(problem)).hint(format!(
            "The role cannot switch off triggers and foreign keys. As a superuser of the target, run: {cure}"
        )))
    }
}
