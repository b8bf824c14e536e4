//! Creates and alters target tables, by the steps that `schema::columns` gives.

use walfeed_client::error::Result;
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::{identifier, literal};

use super::catalog::{create_schema_if_missing, is_same_type};
use super::state::Target;
use crate::schema::columns::{self, Rows, Step, Unfollowed};
use crate::schema::description::{TargetColumn, TargetTable, refuse_if_shared};

impl Target<'_> {
    pub(super) fn create(&mut self, relation: &Relation) -> Result<()> {
        let name = &relation.name;
        create_schema_if_missing(&mut self.session, &name.schema)?;
        let mut parts = Vec::new();
        for column in &relation.columns {
            parts.push(format!("{} {}", identifier(&column.name), self.provide_type(column)?));
        }
        let key = columns::key_names(relation);
        if !key.is_empty() {
            parts.push(primary_key(&key));
        }
        self.session.execute(&format!("CREATE TABLE {} ({})", name.sql(), parts.join(", ")))?;
        if key.is_empty() {
            // So that the copy can be the source of another.
            self.alter_table(name, "REPLICA IDENTITY FULL")?;
        }
        self.remember_labels(relation)
    }

    /// Without `old`, this only adds the columns that are missing.
    pub(super) fn alter(
        &mut self,
        old: Option<&Relation>,
        new: &Relation,
        rows: Rows,
    ) -> Result<()> {
        let (name, mut others) = (&new.name, Vec::new());
        if let Some(old) = old {
            let table = self.describe(name)?;
            others = self.other_sources(name)?;
            self.run(name, &table, columns::removals_and_renames(old, new, &table, &others)?)?;
        }
        let table = self.describe(name)?;
        self.run(name, &table, columns::additions(old, new, &table, &others, rows))?;
        self.remember_labels(new)
    }

    pub(super) fn change_types_for_load(&mut self, old: &Relation, new: &Relation) -> Result<()> {
        let table = self.describe(&new.name)?;
        self.run(&new.name, &table, columns::type_changes_for_load(old, new, &table))
    }

    /// For a key that differs without a `ddl` event, as it can between partitions. Rows may follow
    /// that the old key would refuse.
    pub fn drop_outdated_key(&mut self, old: &Relation, new: &Relation) -> Result<()> {
        if !self.has_outdated_key(old, new)? {
            return Ok(());
        }
        let (table, others) = (self.describe(&new.name)?, self.other_sources(&new.name)?);
        self.run(&new.name, &table, columns::drop_outdated_key(old, new, &table, &others))
    }

    /// Whether [`Self::drop_outdated_key`] would alter the table.
    pub fn has_outdated_key(&mut self, old: &Relation, new: &Relation) -> Result<bool> {
        if !(self.policy.follows_ddl && columns::has_another_key(old, new)) {
            return Ok(false);
        }
        let (table, others) = (self.describe(&new.name)?, self.other_sources(&new.name)?);
        Ok(!columns::drop_outdated_key(old, new, &table, &others).is_empty())
    }

    pub(super) fn refuse_unfollowed(&mut self, old: &Relation, new: &Relation) -> Result<()> {
        for change in columns::unfollowed_changes(old, new) {
            let is_harmless = match change {
                Unfollowed::TypeChanged(column) => self.fits(&new.name, column)?,
                _ => false,
            };
            if !is_harmless {
                return Err(change.refusal(new));
            }
        }
        Ok(())
    }

    /// Also true if the target lacks the column, which is reported when the table is opened.
    fn fits(&mut self, name: &TableName, column: &Column) -> Result<bool> {
        match self.describe(name)?.column(&column.name) {
            Some(present) => is_same_type(&mut self.session, &present.type_name, &column.type_name),
            None => Ok(true),
        }
    }

    fn run(&mut self, name: &TableName, table: &TargetTable, steps: Vec<Step>) -> Result<()> {
        steps.into_iter().try_for_each(|step| {
            let action = match step {
                Step::DropPrimaryKey(constraint) => {
                    format!("DROP CONSTRAINT {}, REPLICA IDENTITY FULL", identifier(constraint))
                }
                Step::DropNotNull(column) => format!("ALTER {} DROP NOT NULL", identifier(column)),
                Step::DropColumn(column) => format!("DROP IF EXISTS {}", identifier(column)),
                Step::RenameColumn { from, to } => {
                    format!("RENAME {} TO {}", identifier(&from), identifier(&to))
                }
                Step::AddPrimaryKey(key) => format!("ADD {}", primary_key(&key)),
                Step::AddColumn(column) => return self.add_column(name, column),
                Step::Backfill { column, present } => {
                    return self.backfill(name, table, column, present);
                }
                Step::ChangeType { column, present, rows } => {
                    return self.change_type(name, column, present, rows);
                }
            };
            self.alter_table(name, &action)
        })
    }

    fn add_column(&mut self, name: &TableName, column: &Column) -> Result<()> {
        let quoted = identifier(&column.name);
        let add = format!("ADD {quoted} {}", self.provide_type(column)?);
        let Some(value) = &column.backfill else { return self.alter_table(name, &add) };
        // The default fills the existing rows. It is a literal because DDL takes no parameters.
        self.alter_table(name, &format!("{add} DEFAULT {}", literal(value)))?;
        self.alter_table(name, &format!("ALTER {quoted} DROP DEFAULT"))
    }

    fn backfill(
        &mut self,
        name: &TableName,
        table: &TargetTable,
        column: &Column,
        present: &TargetColumn,
    ) -> Result<()> {
        let (quoted, rows) = (identifier(&column.name), &table.only_name);
        let parameters = Vec::from_iter(column.backfill.as_deref());
        let value = if parameters.is_empty() { "NULL" } else { "$1" };
        let value = format!("{value}::{}", present.bare_type);
        let differs =
            format!("{quoted}::text IS DISTINCT FROM {value}::{}::text", present.type_name);
        let any_differs = format!("SELECT FROM {rows} WHERE {differs} LIMIT 1");
        if self.session.finds(&any_differs, &parameters)? {
            let filter = self.metadata.get(name).and_then(|entry| entry.row_filter.clone());
            let own = self.own_rows_condition(name, table, filter.as_deref())?;
            let own = own.as_deref().unwrap_or("true");
            let update = format!("UPDATE {rows} SET {quoted} = {value} WHERE {differs} AND {own}");
            self.session.sql()?.query(&update, &parameters)?;
        }
        Ok(())
    }

    /// If the source rewrote its values, a `resync` has made the table stale. So when the rows are
    /// kept, a cast gives the source's values.
    fn change_type(
        &mut self,
        name: &TableName,
        column: &Column,
        present: &TargetColumn,
        rows: Rows,
    ) -> Result<()> {
        let (quoted, wanted) = (identifier(&column.name), self.provide_type(column)?);
        if is_same_type(&mut self.session, &present.type_name, wanted)? {
            return Ok(());
        }
        refuse_if_shared(&self.other_sources(name)?, name, "change the type of a column")?;
        let alter = |target: &mut Self, value: &str| {
            target.alter_table(name, &format!("ALTER {quoted} TYPE {wanted} USING {value}"))
        };
        let cast = format!("{quoted}::{wanted}");
        // The source skips the rewrite between timestamp and timestamptz only in this zone.
        self.session.execute("SET LOCAL TimeZone = UTC")?;
        if rows == Rows::Kept {
            alter(self, &cast)?;
        } else if self.attempt(|target| alter(target, &cast))?.is_none() {
            alter(self, "NULL")?;
        }
        self.session.execute("SET LOCAL TimeZone TO DEFAULT")
    }

    fn alter_table(&mut self, name: &TableName, action: &str) -> Result<()> {
        let altered = self.session.execute(&format!("ALTER TABLE {} {action}", name.sql()));
        altered.map_err(|error| error.about(format_args!("could not alter table {name}")))
    }
}

fn primary_key(names: &[&str]) -> String {
    let names: Vec<_> = names.iter().map(|name| identifier(name)).collect();
    format!("PRIMARY KEY ({})", names.join(", "))
}
