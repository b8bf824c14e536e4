//! Changes to the state that the metadata has for a table.

use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};

use super::state::Target;
use crate::schema::description::{Entry, State};

impl Target<'_> {
    /// Stores the description that the target's table now matches.
    pub(super) fn record(&mut self, relation: &Rc<Relation>, state: State) -> Result<()> {
        self.composites.take_if(|_| relation.user_types().next().is_some());
        let row_filter = match self.metadata.get(&relation.name) {
            Some(entry) => entry.row_filter.clone(),
            None => self.expected_filter(&relation.name)?,
        };
        let (table_id, stored) = (Some(relation.table_id), Some(relation.clone()));
        let entry = Entry { state, table_id, row_filter, relation: stored };
        self.metadata.put(&mut self.session, &relation.name, entry)
    }

    pub fn mark_stale(&mut self, name: &TableName, table_id: Option<u32>) -> Result<()> {
        let entry = match self.metadata.get(name) {
            Some(entry) => entry.clone(),
            None => {
                let row_filter = self.expected_filter(name)?;
                Entry { state: State::Stale, table_id, row_filter, relation: None }
            }
        };
        let table_id = table_id.or(entry.table_id);
        self.created_before_ddl.take_if(|id| Some(*id) == table_id);
        self.metadata.put(&mut self.session, name, Entry { state: State::Stale, table_id, ..entry })
    }

    /// Marks every selected table that has a column of a changed type. Returns whether any did.
    pub(super) fn mark_stale_by_type(
        &mut self,
        has_changed: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let mut tables = self.metadata.selected_relations();
        tables.retain(|(_, relation)| relation.user_types().any(&has_changed));
        tables.iter().try_for_each(|(name, _)| self.mark_stale(name, None))?;
        Ok(!tables.is_empty())
    }

    /// The tables that have hashed columns, with the key that they were last described with.
    pub fn hashed_tables(&self) -> Vec<(TableName, String)> {
        let tables = self.metadata.selected_relations().into_iter();
        tables.filter_map(|(name, relation)| Some((name, relation.mask_key()?.into()))).collect()
    }

    /// The table itself stays as it is.
    pub fn mark_unselected(&mut self, name: &TableName) -> Result<()> {
        match self.metadata.get(name).cloned() {
            Some(entry) if entry.relation.is_some() => {
                let entry = Entry { state: State::Unselected, ..entry };
                self.metadata.put(&mut self.session, name, entry)
            }
            _ => self.metadata.remove(&mut self.session, name).map(drop),
        }
    }
}
