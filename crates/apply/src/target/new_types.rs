//! Creates the types that a new column needs.

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Column, Relation};

use super::catalog::{create_schema_if_missing, exists_or_reserve, has_type};
use super::state::Target;
use crate::schema::types;

impl Target<'_> {
    /// The type to give a column, which is created if need be. The source may since have dropped one
    /// that cannot be; then a type that can hold the values stands in until the stream gets that far.
    pub(super) fn provide_type<'c>(
        &mut self,
        relation: &Relation,
        column: &'c Column,
    ) -> Result<&'c str> {
        if exists_or_reserve(&mut self.session, |session| has_type(session, &column.type_name))? {
            return Ok(&column.type_name);
        }
        for definition in self.definitions(relation)?.iter() {
            let mut parts = types::parts(definition).into_iter();
            if !has_type(&mut self.session, &definition.sql())?
                && parts.try_fold(true, |has_all, part| {
                    self.require_type(part).map(|has| has && has_all)
                })?
            {
                create_schema_if_missing(&mut self.session, &definition.name[0])?;
                self.session.sql()?.query(&types::create_statement(definition), &[])?;
            }
        }
        for name in [&column.type_name, &column.base_type] {
            if self.require_type(name)? {
                return Ok(name);
            }
        }
        Ok("text")
    }

    /// Returns false if neither database has it.
    fn require_type(&mut self, name: &str) -> Result<bool> {
        if has_type(&mut self.session, name)? {
            return Ok(true);
        }
        let query = "
            SELECT 'CREATE SCHEMA IF NOT EXISTS ' || extnamespace::regnamespace || '; CREATE EXTENSION '
                   || quote_ident(extname) || ' SCHEMA ' || extnamespace::regnamespace || ' CASCADE;'
            FROM pg_type t LEFT JOIN pg_depend ON classid = 'pg_type'::regclass AND objid IN (t.oid, typelem) AND deptype = 'e'
            LEFT JOIN pg_extension e ON e.oid = refobjid WHERE t.oid = to_regtype($1)";
        let found = self.source.connection()?.query(query, &[name])?;
        let Some(found) = found.iter().next() else { return Ok(false) };
        Err(Error::new(format!("type {name} is not in the target")).hint(match found.get(0) {
            Some(statements) => {
                format!("It belongs to an extension. In the target, run: {statements}")
            }
            None => "Create it there, and run again.".into(),
        }))
    }
}
