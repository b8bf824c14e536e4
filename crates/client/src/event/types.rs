//! The definitions of users' types, as the option `apply-details` gives them.

use serde::{Deserialize, Serialize};

use crate::pq::identifier;

/// `apply` stores this as JSON in the target, so a new field needs a default. The types that it is
/// made from are named as by `format_type`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeDefinition {
    /// Its OID.
    pub id: u32,
    /// Its schema, and its name there.
    pub name: [String; 2],
    #[serde(flatten)]
    pub kind: TypeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TypeKind {
    /// Each label's OID, which survives a rename, and its text, in the enum's order.
    Enum(Vec<(u32, String)>),
    Domain(String),
    /// The subtype, and the schema and the name of the multirange type.
    Range(String, String, String),
    /// Each attribute's name and type by its number, with `None` for one that was dropped.
    Composite(Vec<Option<(String, String)>>),
}

impl TypeDefinition {
    /// Quoted and qualified.
    pub fn sql(&self) -> String {
        self.name.each_ref().map(|part| identifier(part)).join(".")
    }
}
