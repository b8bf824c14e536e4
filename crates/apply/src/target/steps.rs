//! Carries out the steps that `schema::columns` gives for a table.

use walfeed_client::error::Result;
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::{identifier, literal};

use super::catalog::is_same_type;
use super::state::Target;
use crate::schema::columns::{Rows, Step};
use crate::schema::description::{TargetColumn, TargetTable, refuse_if_shared};
use crate::schema::values;

impl Target<'_> {
    pub(super) fn run(
        &mut self,
        new: &Relation,
        table: &TargetTable,
        steps: Vec<Step>,
        rows: Rows,
    ) -> Result<()> {
        if !steps.is_empty() {
            self.session.refuse_duplicates(Some(new.table_id))?;
        }
        steps.into_iter().try_for_each(|step| self.take_step(new, table, step, rows))
    }

    fn take_step(
        &mut self,
        new: &Relation,
        table: &TargetTable,
        step: Step,
        rows: Rows,
    ) -> Result<()> {
        let name = &new.name;
        let (owner, action) = match step {
            Step::DropPrimaryKey(constraint) => {
                let action =
                    format!("DROP CONSTRAINT {}, REPLICA IDENTITY FULL", identifier(constraint));
                return self.alter_table(name, &action);
            }
            Step::AddPrimaryKey(key) => {
                return self.alter_table(name, &format!("ADD {}", primary_key(&key)));
            }
            Step::DropNotNull(column) => return self.drop_not_null(new, table, column),
            Step::AddColumn(column) => return self.add_column(new, table, column),
            Step::Backfill { column, present } => {
                return self.backfill(new, table, column, present);
            }
            Step::ChangeType { column, present } => {
                return self.change_type(new, table, column, present, rows);
            }
            Step::DropExpression(column) => {
                let owner = self.owner(new, table, Some(column))?;
                return self.alter_table(
                    &owner,
                    &format!("ALTER {} DROP EXPRESSION IF EXISTS", identifier(column)),
                );
            }
            Step::DropColumn(column) => match table.column(column) {
                Some(_) if table.is_partition => {
                    (self.owner(new, table, Some(column))?, format!("DROP {}", identifier(column)))
                }
                // A child keeps the column until its own turn, which comes unless the source's has kept it.
                Some(present) if !present.is_inherited => {
                    return self.alter_named(
                        name,
                        &table.only_name,
                        &format!("DROP IF EXISTS {}", identifier(column)),
                    );
                }
                _ => return Ok(()),
            },
            Step::RenameColumn { from, to } => {
                let table = &self.describe(name)?;
                (
                    self.owner(new, table, Some(&from))?,
                    format!("RENAME {} TO {}", identifier(&from), identifier(&to)),
                )
            }
        };
        self.alter_table(&owner, &action)?;
        if rows == Rows::Reloaded { self.outdate_relatives(&owner, name) } else { Ok(()) }
    }

    /// The target may refuse, as for a column of a key of its own. A null then stops the command.
    fn drop_not_null(&mut self, new: &Relation, table: &TargetTable, column: &str) -> Result<()> {
        let quoted = identifier(column);
        let action =
            format!("ALTER {quoted} DROP IDENTITY IF EXISTS, ALTER {quoted} DROP NOT NULL");
        if self.attempt(|target| target.alter_table(&new.name, &action))?.is_none() {
            let owner = self.owner(new, table, Some(column))?;
            self.attempt(|target| target.alter_table(&owner, &action))?;
        }
        Ok(())
    }

    fn add_column(&mut self, new: &Relation, table: &TargetTable, column: &Column) -> Result<()> {
        let (name, quoted) = (&self.owner(new, table, None)?, identifier(&column.name));
        let add = format!("ADD {quoted} {}", self.provide_type(new, column)?);
        let Some(value) = &column.backfill else { return self.alter_table(name, &add) };
        // The default fills the existing rows. It is a literal because DDL takes no parameters.
        self.alter_table(name, &format!("{add} DEFAULT {}", literal(value)))?;
        self.alter_table(name, &format!("ALTER {quoted} DROP DEFAULT"))
    }

    fn backfill(
        &mut self,
        new: &Relation,
        table: &TargetTable,
        column: &Column,
        present: &TargetColumn,
    ) -> Result<()> {
        let (name, quoted, rows) = (&new.name, identifier(&column.name), &table.only_name);
        let parameters = Vec::from_iter(column.backfill.as_deref());
        if let Some(doubt) = present.doubt(column).filter(|_| !parameters.is_empty())
            && !self.has_type_of(new, present, column)?
        {
            let check = format!(
                "WITH texts (v) AS (SELECT $1::text) {}",
                values::changed_value(name, column, present, doubt)
            );
            let found = self.session.sql()?.query(&check, &parameters)?;
            found.iter().try_for_each(|row| Err(values::refusal(row.texts())))?;
        }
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
        new: &Relation,
        table: &TargetTable,
        column: &Column,
        present: &TargetColumn,
        rows: Rows,
    ) -> Result<()> {
        let (quoted, wanted) = (identifier(&column.name), self.provide_type(new, column)?);
        if is_same_type(&mut self.session, &present.type_name, wanted)? {
            return Ok(());
        }
        refuse_if_shared(
            &self.other_sources(&new.name)?,
            &new.name,
            "change the type of a column",
        )?;
        let name = &self.owner(new, table, Some(&column.name))?;
        // A default need not have a cast to the new type, so it is set again afterwards.
        let default = "SELECT pg_get_expr(adbin, adrelid) FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
                       WHERE attrelid = to_regclass($1) AND attname = $2 AND attgenerated = ''";
        let default = self.session.column(default, &[&name.sql(), &column.name])?.pop();
        if default.is_some() {
            self.alter_table(name, &format!("ALTER {quoted} DROP DEFAULT"))?;
        } else if present.is_identity && !matches!(wanted, "smallint" | "integer" | "bigint") {
            self.alter_table(name, &format!("ALTER {quoted} DROP IDENTITY IF EXISTS"))?;
        }
        let alter = |target: &mut Self, value: &str| {
            let using = if present.is_generated { String::new() } else { format!("USING {value}") };
            target.alter_table(name, &format!("ALTER {quoted} TYPE {wanted} {using}"))
        };
        let [cast, by_text] = ["", "::text"].map(|between| format!("{quoted}{between}::{wanted}"));
        // The source skips the rewrite between timestamp and timestamptz only in this zone.
        self.session.execute("SET LOCAL TimeZone = UTC")?;
        if rows == Rows::Kept {
            alter(self, &cast)?;
        } else {
            if self.attempt(|it| alter(it, &cast))?.is_none()
                && self.attempt(|it| alter(it, &by_text))?.is_none()
            {
                alter(self, "NULL")?;
            }
            self.outdate_relatives(name, &new.name)?;
        }
        self.session.execute("SET LOCAL TimeZone TO DEFAULT")?;
        let Some(default) = default else { return Ok(()) };
        let set =
            |value: &str| format!("ALTER TABLE {} ALTER {quoted} SET DEFAULT {value}", name.sql());
        // A constant of the old type is read again as one of the new.
        let constant = default.rsplit_once("'::").filter(|_| default.starts_with('\''));
        if self.session.attempt(&set(&default))?.is_none()
            && let Some((text, _)) = constant
        {
            self.session.attempt(&set(&format!("{text}'")))?;
        }
        Ok(())
    }

    pub(super) fn alter_table(&mut self, name: &TableName, action: &str) -> Result<()> {
        self.alter_named(name, &name.sql(), action)
    }

    fn alter_named(&mut self, name: &TableName, sql_name: &str, action: &str) -> Result<()> {
        let altered = self.session.execute(&format!("ALTER TABLE {sql_name} {action}"));
        altered.map_err(|error| error.about(format_args!("could not alter table {name}")))
    }
}

pub(super) fn primary_key(names: &[&str]) -> String {
    let names: Vec<_> = names.iter().map(|name| identifier(name)).collect();
    format!("PRIMARY KEY ({})", names.join(", "))
}
