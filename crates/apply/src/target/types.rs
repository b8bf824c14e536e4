//! Makes the target's enums, domains, ranges and composites follow the source's.
//!
//! Before a table's rows are written, its types are given the definitions in its `relation` event.

use std::borrow::Cow;

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::{Column, Relation, TableName, TypeDefinition, TypeKind};
use walfeed_client::pq::identifier;

use super::catalog::{create_schema_if_missing, has_type, is_same_type, with_plain_settings};
use super::definitions;
use super::state::Target;
use crate::schema::description::TargetColumn;
use crate::schema::tables::rename_path;
use crate::schema::types::{self, Likeness, REPLACED};
use crate::session::Session;

impl Target<'_> {
    /// Returns false if the table's rows are older than a type, so that it needs a load.
    pub fn follow_types(&mut self, relation: &Relation) -> Result<bool> {
        let mut fits = true;
        for definition in self.definitions(relation)?.iter() {
            fits &= self.follow_type(definition, relation.types.is_some())?;
        }
        Ok(fits)
    }

    /// Whether [`Self::follow_types`] could alter a type that has been in use.
    pub fn would_alter_types(&self, relation: &Relation) -> bool {
        relation.types.iter().flatten().any(|new| match self.types.get(new.id) {
            Some(known) => match (&known.kind, &new.kind) {
                (TypeKind::Enum(old), TypeKind::Enum(labels)) => {
                    known.name != new.name || old.iter().any(|label| !labels.contains(label))
                }
                _ => known != new,
            },
            None => self.types.holder_of_name(new).is_some(),
        })
    }

    /// A label can be used only after the commit that added it, so this comes before the transaction
    /// that needs it. Returns whether it added any.
    pub fn add_labels_early(&mut self, relation: &Relation) -> Result<bool> {
        let mut has_added = false;
        for new in self.definitions(relation)?.iter() {
            if !matches!(new.kind, TypeKind::Enum(_)) || self.types.is_compared(new) {
                continue;
            }
            let renames = |known: &TypeDefinition| {
                types::transition(&known.kind, &new.kind, None).is_none_or(|it| it.changes_values)
            };
            let name = match self.types.get(new.id) {
                Some(known) if !renames(known) => known.sql(),
                None if self.types.holder_of_name(new).is_none() => new.sql(),
                // A new label may take the text that a renamed one had.
                Some(_) if relation.types.is_some() => {
                    has_added |= self.follow_type(new, true)?;
                    continue;
                }
                _ => continue,
            };
            let likeness =
                self.read_type(&name)?.map(|present| types::likeness(&new.kind, &present.kind));
            if let Some(Likeness::Same(actions)) = likeness {
                has_added |= !actions.is_empty();
                self.alter_type(&name, &actions)?;
                // The label may be renamed before any row brings this definition.
                if let Some(known) = self.types.get(new.id) {
                    let grown = TypeDefinition {
                        name: known.name.clone(),
                        ..types::merged(Some(known), new)
                    };
                    self.types.put(&mut self.session, grown)?;
                }
            }
        }
        Ok(has_added)
    }

    /// Whether the target's column has the very type of the source's, under any domains.
    pub fn has_type_of(
        &mut self,
        relation: &Relation,
        present: &TargetColumn,
        column: &Column,
    ) -> Result<bool> {
        if !column.base_type.contains('.') {
            return Ok(present.base_type == column.base_type);
        }
        let is_inexact =
            |id: &u32| relation.types.as_ref().is_none_or(|all| all.iter().any(|it| it.id == *id));
        Ok(!self.types.inexact.iter().any(is_inexact)
            && is_same_type(&mut self.session, &present.base_type, &column.base_type)?)
    }

    /// `is_in_step` says that rows come with their definitions, so that none can be older than `new`
    /// without saying so. Returns false if `new` is too old to go back to.
    pub(super) fn follow_type(&mut self, new: &TypeDefinition, is_in_step: bool) -> Result<bool> {
        if self.types.is_compared(new) {
            return Ok(true);
        }
        self.free_name(new)?;
        let known = self.types.get(new.id).cloned();
        // Whether stored values read differently now, and whether the target's type has seen to that.
        let (mut changes_values, mut is_mended) = (false, false);
        match &known {
            Some(known) if known != new => {
                let is_ours = !self.types.is_shared(&mut self.session, known)?;
                let present = self.read_type(&known.sql())?.filter(|_| is_ours);
                let Some(transition) =
                    types::transition(&known.kind, &new.kind, present.as_ref().map(|it| &it.kind))
                else {
                    return Ok(false);
                };
                if let Some(present) = &present {
                    self.rename_type(present, new)?;
                    self.alter_type(&new.sql(), &transition.actions)?;
                }
                (changes_values, is_mended) =
                    (transition.changes_values, transition.is_faithful && is_in_step);
            }
            Some(_) => {}
            None => changes_values = self.types.has_changed_since_1_0(&mut self.session, new)?,
        }
        let later = self.compare_type(new)?;
        self.types.put(
            &mut self.session,
            later.clone().unwrap_or_else(|| types::merged(known.as_ref(), new)),
        )?;
        if later.is_none() {
            self.types.compared.insert(new.id, new.clone());
        }
        if changes_values || later.is_some() {
            self.outdate_users(new.id, is_mended && later.is_none())?;
        }
        Ok(later.is_none())
    }

    /// Gives an enum its missing labels, and refuses a type that would misread values. Returns the
    /// source's present definition if the target's has been given that one by hand.
    fn compare_type(&mut self, new: &TypeDefinition) -> Result<Option<TypeDefinition>> {
        let name = new.sql();
        self.types.inexact.remove(&new.id);
        let Some(present) = self.read_type(&name)? else {
            self.types.inexact.extend(has_type(&mut self.session, &name)?.then_some(new.id));
            return Ok(None);
        };
        let likeness = types::likeness(&new.kind, &present.kind);
        if let Likeness::Same(actions) = likeness {
            return self.alter_type(&name, &actions).map(|()| None);
        }
        // It is created again when a column needs it.
        if !self.is_in_use(&name)? && self.session.attempt(&format!("DROP TYPE {name}"))?.is_some()
        {
            return Ok(None);
        }
        let (shown, [theirs, ours]) =
            (new.name.join("."), [new, &present].map(|it| types::members(&it.kind)));
        match likeness {
            Likeness::OtherOrder => {
                let problem = format!(
                    "enum {shown} has the order {theirs} at the source, and {ours} in the target"
                );
                let cure = self.replacement_statements(new)?;
                Err(Error::new(one_line(&problem))
                    .hint(format!("To give it the source's order, run: {cure}")))
            }
            Likeness::OtherFields => {
                let later =
                    definitions::read(self.source.connection()?, &[new.id.to_string()])?.pop();
                let problem = format!(
                    "type {shown} has the fields {theirs} at the source, and {ours} in the target"
                );
                let later = later
                    .filter(|it| types::likeness(&it.kind, &present.kind) != Likeness::OtherFields);
                later.map(Some).ok_or_else(|| {
                    Error::new(one_line(&problem)).hint("Alter it in the target, and run again.")
                })
            }
            _ => {
                self.types.inexact.insert(new.id);
                Ok(None)
            }
        }
    }

    /// For the user to run, since the type may serve more than the copy.
    fn replacement_statements(&mut self, new: &TypeDefinition) -> Result<String> {
        let columns = "
            SELECT format('ALTER TABLE %s ALTER %I DROP DEFAULT, ALTER %2$I TYPE %s USING %2$I::text::%3$s%s; ',
                          attrelid::regclass, attname, format_type(atttypid, NULL),
                          ', ALTER ' || quote_ident(attname) || ' SET DEFAULT ' || pg_get_expr(adbin, adrelid))
            FROM pg_type t JOIN pg_attribute ON atttypid IN (t.oid, typarray) AND attinhcount = 0
            JOIN pg_class c ON c.oid = attrelid AND relkind IN ('r', 'p')
            LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE t.oid = to_regtype($1)";
        let name = new.sql();
        let columns =
            with_plain_settings(&mut self.session, |session| session.column(columns, &[&name]))?;
        let (create, schema) = (types::create_statement(new), identifier(&new.name[0]));
        Ok(format!(
            "ALTER TYPE {name} RENAME TO walfeed_old; {create}; {}DROP TYPE {schema}.walfeed_old;",
            columns.concat()
        ))
    }

    /// Moves aside the type that had the name before. Its columns keep it until they are reloaded.
    fn free_name(&mut self, new: &TypeDefinition) -> Result<()> {
        let Some(holder) = self.types.holder_of_name(new).cloned() else { return Ok(()) };
        if self.types.is_shared(&mut self.session, &holder)? {
            return self.types.remove(&mut self.session, holder.id);
        }
        let mut aside = holder.clone();
        aside.name[1] = format!("{REPLACED}{}", holder.id);
        if let TypeKind::Range(.., multirange) = &mut aside.kind {
            *multirange = format!("{REPLACED}{}_multirange", holder.id);
        }
        if let Some(present) = self.read_type(&holder.sql())? {
            self.rename_type(&present, &aside)?;
        }
        self.types.put(&mut self.session, aside)
    }

    fn rename_type(&mut self, present: &TypeDefinition, new: &TypeDefinition) -> Result<()> {
        let name = |[schema, name]: &[String; 2]| TableName::new(schema, name);
        let mut moves = vec![(name(&present.name), name(&new.name))];
        if let (TypeKind::Range(_, schema, old), TypeKind::Range(_, new_schema, new)) =
            (&present.kind, &new.kind)
        {
            moves.push((TableName::new(schema, old), TableName::new(new_schema, new)));
        }
        for (mut from, to) in moves.into_iter().filter(|(from, to)| from != to) {
            // One that `pg_dump` made, and that no selected column has needed, may be in the way.
            if has_type(&mut self.session, &to.sql())? && !self.is_in_use(&to.sql())? {
                self.session.attempt(&format!("DROP TYPE {}", to.sql()))?;
            }
            for to in rename_path(&from, &to) {
                let action = self.rename_action(&from, &to)?;
                self.alter_type(&from.sql(), &[action])?;
                from = to;
            }
        }
        Ok(())
    }

    /// What follows `ALTER TABLE` or `ALTER TYPE`, for one step of a [`rename_path`].
    pub(super) fn rename_action(&mut self, from: &TableName, to: &TableName) -> Result<String> {
        if to.schema == from.schema {
            return Ok(format!("RENAME TO {}", identifier(&to.table)));
        }
        create_schema_if_missing(&mut self.session, &to.schema)?;
        Ok(format!("SET SCHEMA {}", identifier(&to.schema)))
    }

    /// Asks for a load of the tables that have values of the type. `is_mended` spares those that have
    /// the type in the target too.
    fn outdate_users(&mut self, id: u32, is_mended: bool) -> Result<()> {
        let relations = self.metadata.selected_relations();
        let all = relations.iter().flat_map(|(_, relation)| &relation.columns).filter_map(type_of);
        let changed =
            definitions::containing(self.source.connection()?, &all.collect::<Vec<_>>(), id)?;
        let own = self.types.get(id).map(TypeDefinition::sql).unwrap_or_default();
        let own = self.read_type(&own)?.filter(|_| is_mended).map_or(0, |present| present.id);
        let column_type =
            "SELECT atttypid FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = $2";
        let is_changed = |column: &&Column| type_of(column).is_some_and(|it| changed.contains(&it));
        for (name, relation) in &relations {
            for column in relation.columns.iter().filter(is_changed) {
                let present = self.session.column(column_type, &[&name.sql(), &column.name])?;
                if definitions::containing(self.session.sql()?, &present, own)?.is_empty() {
                    self.mark_stale(name, None)?;
                }
            }
        }
        Ok(())
    }

    /// Those in the event. A plugin of release 1.0.0 sends none, and the present ones must do.
    pub(super) fn definitions<'r>(
        &mut self,
        relation: &'r Relation,
    ) -> Result<Cow<'r, [TypeDefinition]>> {
        let names: Vec<_> = relation.user_types().map(String::from).collect();
        match &relation.types {
            Some(types) => Ok(types.into()),
            None if names.is_empty() => Ok(Cow::default()),
            None => definitions::read(self.source.connection()?, &names).map(Cow::from),
        }
    }

    /// The target's.
    fn read_type(&mut self, name: &str) -> Result<Option<TypeDefinition>> {
        let read = |session: &mut Session| definitions::read(session.sql()?, &[name.into()]);
        Ok(with_plain_settings(&mut self.session, read)?.pop().filter(|found| found.sql() == name))
    }

    pub(super) fn is_in_use(&mut self, name: &str) -> Result<bool> {
        let query = "SELECT FROM pg_type t JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, typarray)
                     WHERE t.oid = to_regtype($1) AND deptype = 'n' AND classid <> 'pg_proc'::regclass LIMIT 1";
        Ok(self.session.peek(query, &[name])?.one().is_ok())
    }

    fn alter_type(&mut self, name: &str, actions: &[String]) -> Result<()> {
        actions.iter().try_for_each(|action| {
            let altered = self.session.sql()?.query(&format!("ALTER TYPE {name} {action}"), &[]);
            altered
                .map(drop)
                .map_err(|error| error.about(format_args!("could not alter type {name}")))
        })
    }
}

/// The OID of the column's type, or else its name, unless it is built in.
pub(super) fn type_of(column: &Column) -> Option<String> {
    let name = || column.type_name.contains('.').then(|| column.type_name.clone());
    column.type_id.map(|id| id.to_string()).or_else(name)
}
