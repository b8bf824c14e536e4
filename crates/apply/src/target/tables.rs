//! Creates, renames, empties and drops target tables as the source's events require.

use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};

use super::catalog::{self, exists_or_reserve, has_table};
use super::state::Target;
use crate::schema::columns::Rows;
use crate::schema::description::{Entry, State, refuse_if_shared};
use crate::schema::tables::{self, Action, Found};

impl Target<'_> {
    /// Before the first row after a `relation` event. Returns whether to apply the table's rows.
    pub fn follow_relation(&mut self, relation: &Rc<Relation>) -> Result<bool> {
        self.follow_rename(relation, None)?;
        let action = match self.awaits_load(relation) || self.follow_types(relation)? {
            true => tables::on_relation(relation, self.find(relation)?, self.policy)?,
            false => Action::MarkStale,
        };
        self.perform(action, relation)?;
        let is_stale = self.metadata.is_stale(&relation.name);
        Ok(!is_stale || self.created_before_ddl == Some(relation.table_id))
    }

    /// For a table that a `ddl` event lists as selected.
    pub fn follow_ddl(
        &mut self,
        relation: &Rc<Relation>,
        previous: Option<&TableName>,
        tag: &str,
        needs_reload: bool,
    ) -> Result<()> {
        // A table that needs a reload may have entered the selection by this rename. A target table
        // with its old name is then not its copy.
        let previous = previous.filter(|name| !needs_reload || self.metadata.get(name).is_some());
        self.follow_rename(relation, previous)?;
        let action =
            match needs_reload || !(self.awaits_load(relation) || self.follow_types(relation)?) {
                true => Action::MarkStale,
                false => tables::on_ddl(relation, tag, self.find(relation)?, self.policy),
            };
        self.created_before_ddl.take_if(|id| *id == relation.table_id);
        self.perform(action, relation)
    }

    pub fn truncate(&mut self, names: &[TableName]) -> Result<()> {
        let (mut filters, mut whole) = (Vec::new(), Vec::new());
        for name in names {
            match self.metadata.get(name) {
                Some(entry) if entry.state.takes_changes() => {
                    filters.push((name, entry.row_filter.clone()))
                }
                Some(_) => self.mark_stale(name, None)?,
                None => filters.push((name, self.expected_filter(name)?)),
            }
        }
        // Tables that refer to each other can only be truncated together.
        for (name, filter) in filters.iter().filter(|_| names.len() > 1) {
            if let Some(table) = catalog::describe(&mut self.session, name)?
                && self.own_rows_condition(name, &table, filter.as_deref())?.is_none()
            {
                whole.push(table.only_name);
            }
        }
        if whole.len() == names.len()
            && self.session.attempt(&format!("TRUNCATE {}", whole.join(", ")))?.is_some()
        {
            return Ok(());
        }
        filters.iter().try_for_each(|(name, filter)| self.remove_own_rows(name, filter.as_deref()))
    }

    /// In one statement, since they may depend on each other. A table that has other sources, or is an
    /// extension's, only loses this source's rows.
    pub fn drop_tables(&mut self, relations: &[&Relation]) -> Result<()> {
        let mut dropped = Vec::new();
        for relation in relations {
            let Some(name) = self.name_in_target(relation, &relation.name) else { continue };
            self.session.last_table = Some(Rc::new((*relation).clone()));
            let stored = self.stored_filter(&name)?;
            self.metadata.remove(&mut self.session, &name)?;
            let Some(table) = catalog::describe(&mut self.session, &name)? else { continue };
            match stored {
                _ if !table.is_extension_member && self.other_sources(&name)?.is_empty() => {
                    dropped.push(name.sql())
                }
                Some(filter) => self.remove_own_rows(&name, filter.as_deref())?,
                None => {}
            }
        }
        if dropped.is_empty() {
            Ok(())
        } else {
            self.session.execute(&format!("DROP TABLE {}", dropped.join(", ")))
        }
    }

    /// For a table whose rows now come under its new parent's name. Returns its name if its copy is
    /// left empty, for [`Self::drop_unless_attached`].
    pub fn absorb(&mut self, relation: &Relation) -> Result<Option<TableName>> {
        let Some(name) = self.metadata.name_of(relation.table_id).cloned() else { return Ok(None) };
        let filter =
            self.metadata.remove(&mut self.session, &name)?.and_then(|entry| entry.row_filter);
        self.remove_own_rows(&name, filter.as_deref())?;
        Ok(self.other_sources(&name)?.is_empty().then_some(name))
    }

    /// No event will name it again. It may stay if the user's objects depend on it.
    pub fn drop_unless_attached(&mut self, name: &TableName) -> Result<()> {
        if !self
            .session
            .finds("SELECT FROM pg_inherits WHERE inhrelid = to_regclass($1)", &[&name.sql()])?
        {
            self.session.attempt(&format!("DROP TABLE IF EXISTS {}", name.sql()))?;
        }
        Ok(())
    }

    /// The table stays as it is, under the name that it had.
    pub fn unselect(&mut self, relation: &Relation, previous: Option<&TableName>) -> Result<()> {
        match self.name_in_target(relation, previous.unwrap_or(&relation.name)) {
            Some(name) => self.mark_unselected(&name),
            None => Ok(()),
        }
    }

    fn find(&mut self, relation: &Relation) -> Result<Found> {
        Ok(match self.metadata.get(&relation.name).cloned() {
            Some(_) if self.created_before_ddl == Some(relation.table_id) => {
                Found::CreatedBeforeDdl
            }
            Some(entry) => Found::Tracked(entry),
            None if self.exists(&relation.name)? => {
                Found::Untracked(self.describe(&relation.name)?)
            }
            None => Found::Nothing,
        })
    }

    fn perform(&mut self, action: Action, relation: &Rc<Relation>) -> Result<()> {
        match action {
            Action::None => return Ok(()),
            // A load is coming, and to ask for it again would start it over.
            Action::MarkStale if self.awaits_load(relation) => return Ok(()),
            Action::MarkStale => return self.mark_stale(&relation.name, Some(relation.table_id)),
            Action::CreateBeforeDdl => {
                self.create(relation)?;
                self.created_before_ddl = Some(relation.table_id);
                return self.record(relation, State::Stale);
            }
            Action::ConfirmCreation => {}
            Action::Create => self.create(relation)?,
            Action::Adopt => return self.record(relation, State::Following),
            Action::Alter(old) => self.alter(Some(&old), relation, Rows::Kept)?,
            Action::Tolerate(old) => {
                self.refuse_unfollowed(&old, relation)?;
                self.drop_outdated_key(&old, relation)?;
            }
        }
        let state = self.metadata.get(&relation.name).map(|entry| entry.state);
        self.record(
            relation,
            state.filter(|state| state.takes_changes()).unwrap_or(State::Following),
        )
    }

    fn awaits_load(&self, relation: &Relation) -> bool {
        let is_stale = |entry: &Entry| {
            (entry.state, entry.table_id) == (State::Stale, Some(relation.table_id))
        };
        self.created_before_ddl != Some(relation.table_id)
            && self.metadata.get(&relation.name).is_some_and(is_stale)
    }

    /// The name under which the metadata has this OID, or else `last_name`. `None` if that belongs
    /// to another of the source's tables.
    fn name_in_target(&self, relation: &Relation, last_name: &TableName) -> Option<TableName> {
        let is_free = || self.metadata.get(last_name).is_none_or(|entry| entry.table_id.is_none());
        self.metadata.name_of(relation.table_id).or(is_free().then_some(last_name)).cloned()
    }

    /// Gives the table's metadata, and under `ddl=on` the table, the name that it has at the
    /// source.
    pub(super) fn follow_rename(
        &mut self,
        relation: &Rc<Relation>,
        previous: Option<&TableName>,
    ) -> Result<()> {
        self.session.last_table = Some(relation.clone());
        let old = self.name_in_target(relation, previous.unwrap_or(&relation.name));
        let Some(old) = old.filter(|old| *old != relation.name) else { return Ok(()) };
        if self.policy.follows_ddl && has_table(&mut self.session, &old)? {
            self.rename(&old, &relation.name)?;
        }
        let Some(entry) = self.metadata.remove(&mut self.session, &old)? else { return Ok(()) };
        let is_unfinished = matches!(entry.state, State::Stale | State::Loading);
        self.metadata.put(&mut self.session, &relation.name, entry)?;
        // A load goes by the table's name.
        if is_unfinished { self.mark_stale(&relation.name, None) } else { Ok(()) }
    }

    fn rename(&mut self, old: &TableName, new: &TableName) -> Result<()> {
        refuse_if_shared(&self.other_sources(old)?, old, "rename it")?;
        if self.metadata.get(new).is_some() {
            // This is the copy of a table that gave up the name by leaving the selection.
            refuse_if_shared(&self.other_sources(new)?, new, "replace it")?;
            self.session.execute(&format!("DROP TABLE IF EXISTS {}", new.sql()))?;
        }
        self.move_table(old, new)
    }

    pub(super) fn move_table(&mut self, old: &TableName, new: &TableName) -> Result<()> {
        let mut from = old.clone();
        for to in tables::rename_path(old, new) {
            let action = self.rename_action(&from, &to)?;
            self.session.execute(&format!("ALTER TABLE {} {action}", from.sql()))?;
            from = to;
        }
        Ok(())
    }

    pub(super) fn exists(&mut self, name: &TableName) -> Result<bool> {
        exists_or_reserve(&mut self.session, |session| has_table(session, name))
    }
}
