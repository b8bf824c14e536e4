//! A value with its type. It can only be read as that type, and written by that type's function.

use walfeed_core::Oid;

use super::types::{Fields, Kind, ScalarType, Type};
use crate::pg::storage::array::{self, Dimension};
use crate::pg::storage::range::{self, Bound, Range};
use crate::pg::storage::{Form, Tuple};
use crate::pg::styles::{DEFAULT_PATH, with_default_styles, with_settings};
use crate::pg::until_nul;

/// One column of one row, or one member of an array or a composite.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that an update left alone. The log holds only a pointer to it, which cannot
    /// be followed: the value may have been vacuumed away.
    Unchanged,
    Value(Value<'a>),
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub(super) fn new(of_type: &'a Type, form: Option<Form<'a>>) -> Self {
        match form {
            None => Self::Null,
            Some(Form::OnDisk(_)) => Self::Unchanged,
            Some(form) => Self::Value(Value { form, of_type }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) form: Form<'a>,
    pub(super) of_type: &'a Type,
}

/// Text is in the database's encoding, and times count from 2000-01-01 as the server's do.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Bool(bool),
    /// `smallint` or `integer`.
    Int4(i32),
    Int8(i64),
    Float4(f32),
    Float8(f64),
    Numeric(&'a [u8]),
    /// `text`, `varchar`, `char(n)` or `name`.
    Text(&'a [u8]),
    Char(u8),
    Uuid([u8; 16]),
    Date(i32),
    Time(i64),
    Timestamp(i64),
    TimestampTz(i64),
    Bytea(&'a [u8]),
    Json(&'a [u8]),
}

pub enum Content<'a> {
    Scalar(Scalar<'a>),
    Enum(Oid),
    Money(i64),
    Jsonb(Jsonb<'a>),
    Array(Array<'a>),
    Range(Range<Value<'a>>),
    Multirange(Multirange<'a>),
    Composite(Composite<'a>),
    /// Only its output function can read it.
    Other,
}

impl<'a> Value<'a> {
    /// The quick way for the common types; `None` for the others.
    #[inline(always)]
    pub fn scalar(&self) -> Option<Scalar<'a>> {
        let form = &self.form;
        Some(match self.of_type.scalar? {
            ScalarType::Bool => Scalar::Bool(form.fixed() != [0]),
            ScalarType::Int2 => Scalar::Int4(i16::from_le_bytes(form.fixed()).into()),
            ScalarType::Int4 => Scalar::Int4(i32::from_le_bytes(form.fixed())),
            ScalarType::Int8 => Scalar::Int8(i64::from_le_bytes(form.fixed())),
            ScalarType::Float4 => Scalar::Float4(f32::from_le_bytes(form.fixed())),
            ScalarType::Float8 => Scalar::Float8(f64::from_le_bytes(form.fixed())),
            ScalarType::Numeric => Scalar::Numeric(form.bytes()),
            ScalarType::Text => Scalar::Text(form.bytes()),
            ScalarType::Name => Scalar::Text(until_nul(form.bytes())),
            ScalarType::Char => Scalar::Char(u8::from_le_bytes(form.fixed())),
            ScalarType::Uuid => Scalar::Uuid(form.fixed()),
            ScalarType::Date => Scalar::Date(i32::from_le_bytes(form.fixed())),
            ScalarType::Time => Scalar::Time(i64::from_le_bytes(form.fixed())),
            ScalarType::Timestamp => Scalar::Timestamp(i64::from_le_bytes(form.fixed())),
            ScalarType::TimestampTz => Scalar::TimestampTz(i64::from_le_bytes(form.fixed())),
            ScalarType::Bytea => Scalar::Bytea(form.bytes()),
            ScalarType::Json => Scalar::Json(form.bytes()),
        })
    }

    #[inline]
    pub fn content(&self) -> Content<'a> {
        let form = self.form;
        match self.of_type.kind() {
            Kind::Scalar(_) | Kind::Other => self.scalar().map_or(Content::Other, Content::Scalar),
            Kind::Enum => Content::Enum(Oid::from_le_bytes(form.fixed())),
            Kind::Money => Content::Money(i64::from_le_bytes(form.fixed())),
            Kind::Jsonb => Content::Jsonb(Jsonb(form)),
            &Kind::Array { ref element, delimiter } => {
                let elements = array::Array::new(form.bytes(), element.storage);
                Content::Array(Array { elements, element, delimiter })
            }
            Kind::Range(of) => Content::Range(typed(range::range(form.bytes(), of.storage), of)),
            Kind::Multirange(of) => Content::Multirange(Multirange(form.bytes(), of)),
            Kind::Composite(fields) => Content::Composite(Composite(Tuple(form.bytes()), fields)),
        }
    }

    /// Its length once it is detoasted, without doing so. `None` for a type of fixed length.
    pub fn variable_len(&self) -> Option<usize> {
        self.form.variable_len()
    }

    pub fn has_bytes_of(&self, other: &Value) -> bool {
        self.form.bytes() == other.form.bytes()
    }

    /// What its output function gives under the default settings.
    pub fn text(&self) -> &'a [u8] {
        let call = || with_default_styles(|| self.text_for_reader());
        if self.of_type.output().names_objects() {
            with_settings(&[DEFAULT_PATH], call)
        } else {
            call()
        }
    }

    /// What its output function gives under the reader's own settings.
    pub fn text_for_reader(&self) -> &'a [u8] {
        // SAFETY: the function is its type's, and `'a` ends before the scratch memory is reset.
        unsafe { self.of_type.output().call(self.form.datum(self.of_type.storage)) }
    }
}

/// It is detoasted only when asked for, since its text form comes from its output function.
pub struct Jsonb<'a>(Form<'a>);

impl<'a> Jsonb<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        self.0.bytes()
    }
}

/// Iterates over the elements in row-major order.
pub struct Array<'a> {
    elements: array::Array<'a>,
    element: &'a Type,
    /// What separates the elements in its literal.
    pub delimiter: u8,
}

impl Array<'_> {
    pub fn dimensions(&self) -> &[Dimension] {
        self.elements.dimensions()
    }

    pub fn starts_at_one(&self) -> bool {
        self.dimensions().iter().all(|dimension| dimension.lower_bound == 1)
    }
}

impl<'a> Iterator for Array<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        Some(Cell::new(self.element, self.elements.next()?))
    }
}

pub struct Multirange<'a>(&'a [u8], &'a Type);

impl<'a> Multirange<'a> {
    pub fn ranges(self) -> impl Iterator<Item = Range<Value<'a>>> {
        range::multirange(self.0, self.1.storage).map(|range| typed(range, self.1))
    }
}

fn typed<'a>(range: Range<Form<'a>>, of_type: &'a Type) -> Range<Value<'a>> {
    Some(range?.map(|Bound { value, is_inclusive }| Bound {
        value: value.map(|form| Value { form, of_type }),
        is_inclusive,
    }))
}

pub struct Composite<'a>(Tuple<'a>, &'a Fields);

impl<'a> Composite<'a> {
    /// Each field that has not been dropped, with its name.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], Cell<'a>)> {
        let mut live = self.1.live.iter().peekable();
        self.1.layout.deform(self.0).enumerate().filter_map(move |(index, (of_type, form))| {
            Some((
                &live.next_if(|field| field.index() == index)?.name[..],
                Cell::new(of_type, form),
            ))
        })
    }
}
