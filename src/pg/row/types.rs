//! A column's type, with all that it takes to read its values. It is looked up once.

use std::rc::Rc;

use pgrx::pg_sys;
use rustc_hash::FxHashMap;
use walfeed_core::{Attribute, Oid, Result};

use super::function::OutputFunction;
use crate::pg::catalog::relation::{self, Relation};
use crate::pg::catalog::types::{Class, TypeEntry};
use crate::pg::charset::Charset;
use crate::pg::invalidation::Dependency;
use crate::pg::storage::{Layout, Storage};
use crate::pg::{guard, is_built_in};

/// The built-in types that are read without their output functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScalarType {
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

impl ScalarType {
    pub fn of(oid: Oid) -> Option<Self> {
        Some(match oid.into() {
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

/// A domain has the kind of its base type.
pub enum Kind {
    Scalar(ScalarType),
    Enum,
    Money,
    Jsonb,
    Array { element: Type, delimiter: u8 },
    Range(Type),
    Multirange(Type),
    Composite(Fields),
    Other,
}

pub struct Fields {
    pub(super) layout: Layout<Type>,
    pub(super) live: Vec<Attribute>,
}

impl Fields {
    pub fn types(&self) -> impl Iterator<Item = &Type> {
        self.live.iter().map(|field| &self.layout.columns[field.index()])
    }
}

pub struct Type {
    pub(super) storage: Storage,
    /// Repeated from the kind, so that the common values are read without following a pointer.
    pub(super) scalar: Option<ScalarType>,
    /// `None` for a column that is dropped or not sent, whose type is never looked up.
    details: Option<Rc<(Kind, OutputFunction)>>,
}

impl Type {
    pub fn kind(&self) -> &Kind {
        self.details.as_ref().map_or(&Kind::Other, |details| &details.0)
    }

    pub(super) fn output(&self) -> &OutputFunction {
        &self.details.as_ref().expect("only the columns that are sent are written").1
    }
}

impl AsRef<Storage> for Type {
    fn as_ref(&self) -> &Storage {
        &self.storage
    }
}

/// Looks up the types of one table, and collects what they depend on.
pub(super) struct TypeLoader<'a> {
    charset: &'a Charset,
    pub dependencies: Vec<Dependency>,
    loaded: FxHashMap<Oid, Rc<(Kind, OutputFunction)>>,
}

impl<'a> TypeLoader<'a> {
    pub fn new(charset: &'a Charset) -> Self {
        Self { charset, dependencies: Vec::new(), loaded: FxHashMap::default() }
    }

    /// The relation's layout, with the types of the columns at these indexes.
    pub fn layout(
        &mut self,
        relation: &Relation,
        indexes: impl Iterator<Item = usize>,
    ) -> Result<Layout<Type>> {
        let mut layout =
            relation.layout().map(|storage| Type { storage, scalar: None, details: None });
        for index in indexes {
            let oid = relation.columns()[index].atttypid.into();
            layout.columns[index] = self.load(oid, layout.columns[index].storage)?;
        }
        Ok(layout)
    }

    fn load(&mut self, oid: Oid, storage: Storage) -> Result<Type> {
        let details = self.details(oid)?;
        let scalar = if let Kind::Scalar(scalar) = details.0 { Some(scalar) } else { None };
        Ok(Type { storage, scalar, details: Some(details) })
    }

    fn details(&mut self, oid: Oid) -> Result<Rc<(Kind, OutputFunction)>> {
        if let Some(details) = self.loaded.get(&oid) {
            return Ok(details.clone());
        }
        guard::check_stack_depth();
        let entry = ScalarType::of(oid).is_none().then(|| TypeEntry::get(oid)).transpose()?;
        if let Some(entry) = entry.as_ref().filter(|_| !is_built_in(oid)) {
            self.dependencies
                .extend([Dependency::on_type(oid), Dependency::on_schema(entry.schema)]);
        }
        let kind = match entry.map_or(Class::Base, |entry| entry.class) {
            Class::Domain { base } => return self.details(base),
            Class::Enum => Kind::Enum,
            Class::Array { element } => {
                let TypeEntry { storage, delimiter, .. } = TypeEntry::get(element)?;
                Kind::Array { element: self.load(element, storage)?, delimiter }
            }
            Class::Range => Kind::Range(self.subtype(oid.into())?),
            Class::Multirange => {
                // SAFETY: only reads the catalogs.
                Kind::Multirange(self.subtype(unsafe { pg_sys::get_multirange_range(oid.into()) })?)
            }
            Class::Composite { relation } => Kind::Composite(self.fields(relation)?),
            Class::Base => match oid.into() {
                pg_sys::MONEYOID => Kind::Money,
                pg_sys::JSONBOID => Kind::Jsonb,
                _ => ScalarType::of(oid).map_or(Kind::Other, Kind::Scalar),
            },
        };
        let details = Rc::new((kind, OutputFunction::new(oid.into())));
        self.loaded.insert(oid, details.clone());
        Ok(details)
    }

    fn subtype(&mut self, range: pg_sys::Oid) -> Result<Type> {
        // SAFETY: only reads the catalogs.
        let oid = unsafe { pg_sys::get_range_subtype(range) }.into();
        self.load(oid, TypeEntry::get(oid)?.storage)
    }

    fn fields(&mut self, oid: Oid) -> Result<Fields> {
        self.dependencies.push(Dependency::Relation(oid));
        let relation = Relation::open(oid)?;
        let live = relation.attributes();
        if live.iter().any(|field| self.charset.decode(&field.name).is_err()) {
            let name = self.charset.decode_lossy(&relation::name(oid)?);
            return Err(self
                .charset
                .invalid(format_args!("the name of a field of type \"{name}\"")));
        }
        Ok(Fields { layout: self.layout(&relation, live.iter().map(Attribute::index))?, live })
    }
}
