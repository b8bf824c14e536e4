//! How to write a type's values, decided once from the catalogs.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Result;
use crate::json::Snippet;
use crate::pg::charset::Charset;
use crate::pg::datum::Storage;
use crate::pg::function::OutputFunction;
use crate::pg::invalidation::Dependency;
use crate::pg::relation::Relation;
use crate::pg::tuple::Layout;
use crate::pg::types::{Kind, Scalar, Type};
use crate::pg::{Oid, guard};

/// A domain has its base type's encoder.
#[derive(Clone)]
pub enum Encoder {
    Scalar(Scalar),
    Enum,
    /// These two have a text form that differs from their JSON.
    Money(Rc<OutputFunction>),
    Jsonb(Rc<OutputFunction>),
    Array(Rc<Elements>),
    Composite(Rc<Composite>),
    Range(Rc<Elements>),
    Multirange(Rc<Elements>),
    Other(Rc<OutputFunction>),
}

/// What an array or a range holds.
pub struct Elements {
    pub encoder: Encoder,
    pub storage: Storage,
    pub delimiter: u8,
}

pub struct Composite {
    pub layout: Layout,
    /// One for each of the layout's columns; `None` where it is dropped.
    pub fields: Vec<Option<Field>>,
}

pub struct Field {
    pub label: Snippet,
    pub encoder: Encoder,
}

/// Builds the encoders of one table, and notes what they were built from.
pub struct EncoderBuilder<'a> {
    charset: &'a Charset,
    dependencies: &'a mut FxHashSet<Dependency>,
    built: FxHashMap<Oid, Encoder>,
}

impl<'a> EncoderBuilder<'a> {
    pub fn new(charset: &'a Charset, dependencies: &'a mut FxHashSet<Dependency>) -> Self {
        Self { charset, dependencies, built: FxHashMap::default() }
    }

    pub fn build(&mut self, oid: Oid) -> Result<Encoder> {
        if let Some(encoder) =
            Scalar::of(oid).map(Encoder::Scalar).or(self.built.get(&oid).cloned())
        {
            return Ok(encoder);
        }
        guard::check_stack_depth();
        let described = Type::get(oid)?;
        self.dependencies.extend(described.dependencies());
        let output = || Rc::new(described.output_function());
        let encoder = match described.kind {
            Kind::Domain { base } => self.build(base)?,
            Kind::Enum => Encoder::Enum,
            Kind::Money => Encoder::Money(output()),
            Kind::Jsonb => Encoder::Jsonb(output()),
            Kind::Array { element } => Encoder::Array(self.elements(element)?),
            Kind::Range => Encoder::Range(self.elements(described.subtype())?),
            Kind::Multirange => Encoder::Multirange(self.elements(described.subtype())?),
            Kind::Composite { relation } => Encoder::Composite(Rc::new(self.composite(relation)?)),
            Kind::Other => Encoder::Other(output()),
        };
        self.built.insert(oid, encoder.clone());
        Ok(encoder)
    }

    fn elements(&mut self, oid: Oid) -> Result<Rc<Elements>> {
        let Type { storage, delimiter, .. } = Type::get(oid)?;
        Ok(Rc::new(Elements { encoder: self.build(oid)?, storage, delimiter }))
    }

    fn composite(&mut self, oid: Oid) -> Result<Composite> {
        self.dependencies.insert(Dependency::Relation(oid));
        let relation = Relation::open(oid)?;
        let mut fields = Vec::new();
        for attribute in relation.attributes() {
            let label = super::label(&attribute.name, self.charset).map_err(|_| {
                let name = self.charset.decode_lossy(&relation.name());
                self.charset.invalid(format_args!("the name of a field of type \"{name}\""))
            })?;
            fields.resize_with(attribute.index(), || None);
            fields.push(Some(Field { label, encoder: self.build(attribute.type_oid)? }));
        }
        Ok(Composite { layout: relation.layout(), fields })
    }
}
