//! Follows the changes to types that no event has told of, by the source's catalogs. Those may be ahead of
//! the stream. The next event then takes the type back, or else has its table reloaded.

use walfeed_client::error::Result;
use walfeed_client::event::TypeDefinition;

use super::definitions;
use super::state::Target;
use super::types::type_of;
use crate::schema::types::REPLACED;

impl Target<'_> {
    /// Whether the source's catalogs have a change that [`Self::follow_current_types`] would follow.
    pub fn has_outdated_types(&mut self) -> Result<bool> {
        let current = self.current_types()?;
        let is_new =
            |each: &TypeDefinition| self.types.get(each.id).is_some_and(|known| known != each);
        if current.iter().any(is_new) {
            return Ok(true);
        }
        for id in self.dropped_types(&current) {
            if !self
                .types
                .get(id)
                .map(TypeDefinition::sql)
                .map_or(Ok(true), |name| self.is_in_use(&name))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn follow_current_types(&mut self) -> Result<()> {
        let current = self.current_types()?;
        for definition in &current {
            if self.types.get(definition.id) != Some(definition) {
                self.follow_type(definition, self.policy.has_definitions)?;
            }
        }
        // A type is made from older ones, and must go before them.
        let mut dropped = self.dropped_types(&current);
        dropped.sort_by_key(|&id| std::cmp::Reverse(id));
        for id in dropped {
            let Some(known) = self.types.get(id).cloned() else { continue };
            if !self.is_in_use(&known.sql())? {
                let is_ours = self.policy.follows_ddl || known.name[1].starts_with(REPLACED);
                if is_ours && !self.types.is_shared(&mut self.session, &known)? {
                    self.session.attempt(&format!("DROP TYPE IF EXISTS {}", known.sql()))?;
                }
                self.types.remove(&mut self.session, id)?;
            }
        }
        Ok(())
    }

    /// For the tables that were last described without definitions, as by release 1.0.0.
    pub fn follow_undefined_types(&mut self) -> Result<()> {
        let relations = self.metadata.selected_relations();
        let columns = relations.iter().flat_map(|(_, relation)| &relation.columns);
        let names: Vec<_> =
            columns.filter(|column| column.type_id.is_none()).filter_map(type_of).collect();
        for definition in definitions::read(self.source.connection()?, &names)? {
            if !self.policy.has_definitions || self.types.get(definition.id).is_none() {
                self.follow_type(&definition, false)?;
            }
        }
        Ok(())
    }

    fn current_types(&mut self) -> Result<Vec<TypeDefinition>> {
        let ids: Vec<_> = self.types.ids().map(|id| id.to_string()).collect();
        definitions::read(self.source.connection()?, &ids)
    }

    fn dropped_types(&self, current: &[TypeDefinition]) -> Vec<u32> {
        self.types.ids().filter(|id| current.iter().all(|each| each.id != *id)).collect()
    }
}
