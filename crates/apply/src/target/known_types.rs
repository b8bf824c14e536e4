//! `walfeed_apply.types`: the definition that each of the source's types had when it was last followed.
//! It goes by the type's OID, since another type can take a name.

use std::collections::{HashMap, HashSet};

use walfeed_client::error::Result;
use walfeed_client::event::{TypeDefinition, TypeKind};

use super::definitions;
use crate::session::Session;

#[derive(Default)]
pub struct KnownTypes {
    origin: String,
    stored: HashMap<u32, TypeDefinition>,
    /// Those that the target's were compared with on this connection.
    pub compared: HashMap<u32, TypeDefinition>,
    /// Those of which the target has a definition of its own.
    pub inexact: HashSet<u32>,
}

impl KnownTypes {
    pub fn read(session: &mut Session, origin: &str) -> Result<Self> {
        let mut types = Self { origin: origin.into(), ..Self::default() };
        for json in session
            .column("SELECT definition FROM walfeed_apply.types WHERE origin = $1", &[origin])?
        {
            let definition = definitions::parse(&json)?;
            types.stored.insert(definition.id, definition);
        }
        Ok(types)
    }

    pub fn get(&self, id: u32) -> Option<&TypeDefinition> {
        self.stored.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.stored.keys().copied()
    }

    pub fn is_compared(&self, definition: &TypeDefinition) -> bool {
        self.compared.get(&definition.id) == Some(definition)
    }

    /// Another type that has had this one's name.
    pub fn holder_of_name(&self, new: &TypeDefinition) -> Option<&TypeDefinition> {
        self.stored.values().find(|each| each.name == new.name && each.id != new.id)
    }

    pub fn put(&mut self, session: &mut Session, definition: TypeDefinition) -> Result<()> {
        self.compared.remove(&definition.id);
        if self.get(definition.id) != Some(&definition) {
            let store = "INSERT INTO walfeed_apply.types VALUES ($1, ($2::jsonb ->> 'id')::oid, $2)
                         ON CONFLICT (origin, type_id) DO UPDATE SET definition = excluded.definition";
            session
                .sql()?
                .query(store, &[&self.origin, &serde_json::json!(definition).to_string()])?;
            self.stored.insert(definition.id, definition);
        }
        Ok(())
    }

    pub fn remove(&mut self, session: &mut Session, id: u32) -> Result<()> {
        self.stored.remove(&id);
        self.compared.remove(&id);
        let delete = "DELETE FROM walfeed_apply.types WHERE origin = $1 AND type_id = $2";
        session.sql()?.query(delete, &[&self.origin, &id.to_string()]).map(drop)
    }

    /// Whether the target's type is not this source's to alter: it serves another too, or belongs to
    /// an extension.
    pub fn is_shared(&self, session: &mut Session, known: &TypeDefinition) -> Result<bool> {
        let query = "
            SELECT FROM walfeed_apply.types WHERE origin <> $1 AND definition -> 'name' = $2
            UNION ALL
            SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = to_regtype($3) AND deptype = 'e'";
        session
            .finds(query, &[&self.origin, &serde_json::json!(known.name).to_string(), &known.sql()])
    }

    /// Whether the type's values read differently than when release 1.0.0 last ran. That kept the texts
    /// of labels, and counted dropped attributes.
    pub fn has_changed_since_1_0(
        &self,
        session: &mut Session,
        new: &TypeDefinition,
    ) -> Result<bool> {
        match &new.kind {
            TypeKind::Enum(labels) => session.finds(
                "SELECT FROM walfeed_apply.labels, json_array_elements($2) AS now
                 WHERE origin = $1 AND label_id = (now ->> 0)::oid AND label <> now ->> 1",
                &[&self.origin, &serde_json::json!(labels).to_string()],
            ),
            TypeKind::Composite(fields) => {
                let dropped = fields.iter().filter(|field| field.is_none()).count();
                session.finds(
                    "SELECT FROM walfeed_apply.composites WHERE origin = $1 AND type_id = $2 AND dropped_fields < $3",
                    &[&self.origin, &new.id.to_string(), &dropped.to_string()],
                )
            }
            TypeKind::Domain(_) | TypeKind::Range(..) => Ok(false),
        }
    }
}
