//! What a user's type is made of.

use pgrx::pg_sys;
use walfeed_core::{Attribute, Oid, Result};

use super::relation::Relation;
use super::scan::{Catalogs, Row};
use super::tables::CLASSES;
use super::types::{Class, TypeEntry, labels_with_oids, stored_type_name, under_domain, vanished};

pub enum Definition {
    Enum(Vec<(Oid, Vec<u8>)>),
    /// The type directly under it, with its modifier.
    Domain(Oid, i32),
    Range {
        subtype: Oid,
        multirange: [Vec<u8>; 2],
    },
    /// By attribute number, with `None` for one that was dropped.
    Composite(Vec<Option<Attribute>>),
    /// An array or a multirange, with the type that it comes with. Or a base type, or a table's.
    Other(Option<Oid>),
}

impl Definition {
    pub fn parts(&self) -> Vec<Oid> {
        match self {
            Self::Enum(_) => Vec::new(),
            &Self::Domain(part, _) | &Self::Range { subtype: part, .. } => vec![part],
            Self::Composite(fields) => fields.iter().flatten().map(|each| each.type_oid).collect(),
            Self::Other(part) => Vec::from_iter(*part),
        }
    }
}

pub fn definition(oid: Oid) -> Result<Definition> {
    let is_standalone = |relation| {
        Catalogs::NOW.find(CLASSES, [relation], |row: &Row| Some(row.byte("relkind"))) == *b"c"
    };
    Ok(match TypeEntry::get(oid)?.class {
        Class::Enum => Definition::Enum(labels_with_oids(oid)),
        Class::Domain { .. } => {
            let (base, modifier) = under_domain(oid)?.ok_or_else(|| vanished(oid))?;
            Definition::Domain(base, modifier)
        }
        Class::Range => {
            // SAFETY: these only read the catalogs.
            let (subtype, multirange) = unsafe {
                (pg_sys::get_range_subtype(oid.into()), pg_sys::get_range_multirange(oid.into()))
            };
            Definition::Range {
                subtype: subtype.into(),
                multirange: qualified_name(multirange.into())?,
            }
        }
        Class::Composite { relation } if is_standalone(relation) => {
            let relation = Relation::open(relation)?;
            let mut fields = Vec::from_iter(relation.columns().iter().map(|_| None));
            for field in relation.attributes() {
                let index = field.index();
                fields[index] = Some(field);
            }
            Definition::Composite(fields)
        }
        Class::Array { element } => Definition::Other(Some(element)),
        Class::Multirange => {
            // SAFETY: only reads the catalogs.
            let range = unsafe { pg_sys::get_multirange_range(oid.into()) };
            Definition::Other(Some(range.into()))
        }
        Class::Composite { .. } | Class::Base => Definition::Other(None),
    })
}

/// A type's schema and name.
pub fn qualified_name(oid: Oid) -> Result<[Vec<u8>; 2]> {
    let schema = Catalogs::NOW.schema_name(TypeEntry::get(oid)?.schema);
    Ok([schema.ok_or_else(|| vanished(oid))?, stored_type_name(oid)?])
}
