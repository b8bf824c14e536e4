//! Changes to the state that the metadata has for a table.

use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};

use super::state::Target;
use crate::schema::description::{Entry, State};

impl Target<'_> {
    /// Stores the description that the target's table now matches.
    pub(super) fn record(&mut self, relation: &Rc<Relation>, state: State) -> Result<()> {
        let (row_filter, written_keys) = match self.metadata.get(&relation.name) {
            Some(entry) => (
                entry.row_filter.clone(),
                entry.written_keys.clone().filter(|_| state == State::Loading),
            ),
            None => (self.expected_filter(&relation.name)?, None),
        };
        let (table_id, stored) = (Some(relation.table_id), Some(relation.clone()));
        let entry = Entry { state, table_id, row_filter, relation: stored, written_keys };
        self.metadata.put(&mut self.session, &relation.name, entry)
    }

    /// Also asks for a load from the start, even if one is under way.
    pub fn mark_stale(&mut self, name: &TableName, table_id: Option<u32>) -> Result<()> {
        self.requests.insert(name.clone());
        let known = self.metadata.get(name).map(|entry| (entry.state, entry.table_id));
        let entry = match self.metadata.get(name) {
            Some(entry) => entry.clone(),
            None => {
                let row_filter = self.expected_filter(name)?;
                Entry {
                    state: State::Stale,
                    table_id,
                    row_filter,
                    relation: None,
                    written_keys: None,
                }
            }
        };
        let table_id = table_id.or(entry.table_id);
        self.created_before_ddl.take_if(|id| Some(*id) == table_id);
        if known == Some((State::Stale, table_id)) {
            return Ok(());
        }
        let entry = Entry { state: State::Stale, table_id, written_keys: None, ..entry };
        self.metadata.put(&mut self.session, name, entry)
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
                let entry = Entry { state: State::Unselected, written_keys: None, ..entry };
                self.metadata.put(&mut self.session, name, entry)
            }
            _ => self.metadata.remove(&mut self.session, name).map(drop),
        }
    }
}
