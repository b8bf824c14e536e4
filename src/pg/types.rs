//! What the catalogs say about a type. The type cache is avoided: it locks a composite's table.

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::catalog::{cached, name_bytes};
use super::datum::Storage;
use super::function::OutputFunction;
use super::invalidation::Dependency;
use super::styles::{BUILT_IN_PATH, with_default_styles, with_settings};
use super::{is_built_in, reader};
use crate::error::Result;

pub const OID_TYPE: Oid = pg_sys::OIDOID;
pub const TEXT_TYPE: Oid = pg_sys::TEXTOID;

/// The built-in types that are read directly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Name,
    Char,
    Uuid,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Bytea,
    Json,
}

impl Scalar {
    pub fn of(oid: Oid) -> Option<Self> {
        Some(match oid {
            pg_sys::BOOLOID => Self::Bool,
            pg_sys::INT2OID => Self::Int2,
            pg_sys::INT4OID => Self::Int4,
            pg_sys::INT8OID => Self::Int8,
            pg_sys::FLOAT4OID => Self::Float4,
            pg_sys::FLOAT8OID => Self::Float8,
            pg_sys::NUMERICOID => Self::Numeric,
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID => Self::Text,
            pg_sys::NAMEOID => Self::Name,
            pg_sys::CHAROID => Self::Char,
            pg_sys::UUIDOID => Self::Uuid,
            pg_sys::DATEOID => Self::Date,
            pg_sys::TIMEOID => Self::Time,
            pg_sys::TIMESTAMPOID => Self::Timestamp,
            pg_sys::TIMESTAMPTZOID => Self::TimestampTz,
            pg_sys::BYTEAOID => Self::Bytea,
            pg_sys::JSONOID => Self::Json,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Money,
    Jsonb,
    Enum,
    Domain { base: Oid },
    Array { element: Oid },
    Composite { relation: Oid },
    Range,
    Multirange,
    Other,
}

pub struct Type {
    oid: Oid,
    namespace: Oid,
    output: Oid,
    pub kind: Kind,
    pub storage: Storage,
    /// What separates values of this type in an array's literal.
    pub delimiter: u8,
}

impl Type {
    pub fn get(oid: Oid) -> Result<Self> {
        const ARRAY_OUT: Oid = Oid::from_u32(751);
        let read = |row: &pg_sys::FormData_pg_type| Self {
            oid,
            namespace: row.typnamespace,
            output: row.typoutput,
            storage: Storage::new(row.typlen, row.typalign, row.typbyval),
            delimiter: row.typdelim as u8,
            kind: match row.typtype as u8 {
                b'd' => Kind::Domain { base: row.typbasetype },
                b'e' => Kind::Enum,
                b'r' => Kind::Range,
                b'm' => Kind::Multirange,
                b'c' => Kind::Composite { relation: row.typrelid },
                // Not the two vector types: they start at 0, and have a literal of their own.
                _ if row.typoutput == ARRAY_OUT => Kind::Array { element: row.typelem },
                _ if oid == pg_sys::MONEYOID => Kind::Money,
                _ if oid == pg_sys::JSONBOID => Kind::Jsonb,
                _ => Kind::Other,
            },
        };
        // SAFETY: this cache holds rows of pg_type.
        unsafe { cached(SysCacheIdentifier::TYPEOID, oid, read) }
    }

    /// What can change this type or its name.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency> {
        let all = || [Dependency::on_type(self.oid), Dependency::on_schema(self.namespace)];
        (!is_built_in(self.oid)).then(all).into_iter().flatten()
    }

    /// The type of the bounds of a range or a multirange.
    pub fn subtype(&self) -> Oid {
        // SAFETY: these only read the catalogs.
        unsafe {
            let is_multi = matches!(self.kind, Kind::Multirange);
            pg_sys::get_range_subtype(if is_multi {
                pg_sys::get_multirange_range(self.oid)
            } else {
                self.oid
            })
        }
    }

    pub fn output_function(&self) -> OutputFunction {
        OutputFunction::new(self.output, self.storage, names_objects(self.oid))
    }
}

fn names_objects(oid: Oid) -> bool {
    matches!(
        oid,
        pg_sys::REGCLASSOID
            | pg_sys::REGCOLLATIONOID
            | pg_sys::REGCONFIGOID
            | pg_sys::REGDICTIONARYOID
            | pg_sys::REGOPEROID
            | pg_sys::REGOPERATOROID
            | pg_sys::REGPROCOID
            | pg_sys::REGPROCEDUREOID
            | pg_sys::REGTYPEOID
    )
}

/// The type under any number of domains, with its modifier.
pub fn base_type(oid: Oid, mut modifier: i32) -> (Oid, i32) {
    // SAFETY: only reads the catalogs.
    (unsafe { pg_sys::getBaseTypeAndTypmod(oid, &mut modifier) }, modifier)
}

/// A type's name as `format_type` spells it, with its schema unless it is built in.
pub fn type_name(oid: Oid, modifier: i32) -> Vec<u8> {
    let spell = || reader::type_name(oid, modifier);
    with_settings(&[BUILT_IN_PATH], || with_default_styles(spell))
}

pub fn enum_label(value: Oid) -> Result<Vec<u8>> {
    let read = |row: &pg_sys::FormData_pg_enum| name_bytes(&row.enumlabel).to_vec();
    // SAFETY: this cache holds rows of pg_enum.
    unsafe { cached(SysCacheIdentifier::ENUMOID, value, read) }
}
