//! Creates, renames, empties and drops target tables as the source's events require.

use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};
use walfeed_client::pq::identifier;

use super::catalog::{create_schema_if_missing, exists_or_reserve, has_table};
use super::state::Target;
use crate::schema::columns::Rows;
use crate::schema::description::{Entry, State, refuse_if_shared};
use crate::schema::tables::{self, Action, Found};

impl Target<'_> {
    /// Before the first row after a `relation` event. Returns whether to apply the table's rows.
    pub fn follow_relation(&mut self, relation: &Rc<Relation>) -> Result<bool> {
        self.follow_rename(relation, None)?;
        let action = tables::on_relation(relation, self.find(relation)?, self.policy)?;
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
        let action = match needs_reload {
            true => Action::MarkStale,
            false => tables::on_ddl(relation, tag, self.find(relation)?, self.policy),
        };
        self.created_before_ddl.take_if(|id| *id == relation.table_id);
        self.perform(action, relation)
    }

    pub fn truncate(&mut self, name: &TableName) -> Result<()> {
        let filter = match self.metadata.get(name) {
            Some(entry) if entry.state.takes_changes() => entry.row_filter.clone(),
            Some(_) => return self.mark_stale(name, None),
            None => self.expected_filter(name)?,
        };
        self.remove_own_rows(name, filter.as_deref())
    }

    /// A table that has other sources only loses this one's rows.
    pub fn drop_table(&mut self, relation: &Relation) -> Result<()> {
        let Some(name) = self.name_in_target(relation, &relation.name) else { return Ok(()) };
        let stored = self.stored_filter(&name)?;
        self.metadata.remove(&mut self.session, &name)?;
        match stored {
            _ if self.other_sources(&name)?.is_empty() => {
                self.session.execute(&format!("DROP TABLE IF EXISTS {}", name.sql()))
            }
            Some(filter) => self.remove_own_rows(&name, filter.as_deref()),
            None => Ok(()),
        }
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
            Action::Adopt => return self.adopt(relation, State::Following),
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

    /// Takes the table to fit this description, and the source's types as they are now.
    pub(super) fn adopt(&mut self, relation: &Rc<Relation>, state: State) -> Result<()> {
        self.remember_labels(relation)?;
        self.remember_composites(relation)?;
        self.record(relation, state)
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
        let mut from = old.clone();
        for to in tables::rename_path(old, new) {
            let action = if to.schema == from.schema {
                format!("RENAME TO {}", identifier(&to.table))
            } else {
                create_schema_if_missing(&mut self.session, &to.schema)?;
                format!("SET SCHEMA {}", identifier(&to.schema))
            };
            self.session.execute(&format!("ALTER TABLE {} {action}", from.sql()))?;
            from = to;
        }
        Ok(())
    }

    pub(super) fn exists(&mut self, name: &TableName) -> Result<bool> {
        exists_or_reserve(&mut self.session, |session| has_table(session, name))
    }
}
