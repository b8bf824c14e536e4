//! Values as `to_json` gives them.

use super::encoder::{Composite, Elements};
use super::literal::{self, hex};
use super::number::{self, Numeric};
use super::time::{self, Notation};
use super::{Encoder, Style, Values, Written, close_object, jsonb, text};
use crate::json::{self, Buffer};
use crate::pg::array::Array;
use crate::pg::datum::{Cell, Value};
use crate::pg::function::money_as_numeric;
use crate::pg::guard;
use crate::pg::tuple::Tuple;
use crate::pg::types::Scalar;

impl Values {
    #[inline(never)]
    pub(super) fn write_json(
        &mut self,
        out: &mut Buffer,
        encoder: &Encoder,
        value: Value<'_>,
    ) -> Written {
        match encoder {
            Encoder::Scalar(scalar) => self.nested_scalar(out, *scalar, &value),
            Encoder::Enum => text(out, self.labels.of(value), &self.charset),
            Encoder::Money(_) => {
                let quote = self.style == Style::Safe;
                let write = |bytes: &[u8]| quoted_if(quote, out, |out| Numeric(bytes).write(out));
                money_as_numeric(i64::from_le_bytes(value.fixed()), write);
                Ok(())
            }
            Encoder::Jsonb(_) => {
                jsonb::write(out, value.bytes(), &self.charset, &mut self.open_containers)
            }
            Encoder::Array(elements) => self.array(out, encoder, elements, value),
            Encoder::Composite(composite) => self.composite(out, composite, value),
            Encoder::Range(_) | Encoder::Multirange(_) => {
                self.write_quoted_literal(out, encoder, value)
            }
            Encoder::Other(function) => {
                function.call(value, |bytes| text(out, bytes, &self.charset))
            }
        }
    }

    /// Writes the value's text form as a JSON string.
    pub(super) fn write_quoted_literal(
        &mut self,
        out: &mut Buffer,
        encoder: &Encoder,
        value: Value<'_>,
    ) -> Written {
        match encoder {
            Encoder::Scalar(Scalar::Text | Scalar::Json) => text(out, value.bytes(), &self.charset),
            Encoder::Scalar(Scalar::Name | Scalar::Bytea) | Encoder::Enum | Encoder::Other(_) => {
                self.write_json(out, encoder, value)
            }
            Encoder::Scalar(Scalar::Char)
            | Encoder::Money(_)
            | Encoder::Jsonb(_)
            | Encoder::Array(_)
            | Encoder::Range(_)
            | Encoder::Multirange(_)
            | Encoder::Composite(_) => {
                self.with_literal(encoder, value, |bytes, charset| text(out, bytes, charset))
            }
            Encoder::Scalar(scalar) => {
                quoted(out, |out| literal::scalar(out, *scalar, value));
                Ok(())
            }
        }
    }

    /// Apart, so that its large frame is not on the stack once for each level of nesting.
    #[inline(never)]
    fn nested_scalar(&mut self, out: &mut Buffer, scalar: Scalar, value: &Value<'_>) -> Written {
        self.scalar(out, scalar, value)
    }

    #[inline(always)]
    pub(super) fn scalar(
        &mut self,
        out: &mut Buffer,
        scalar: Scalar,
        value: &Value<'_>,
    ) -> Written {
        let safe = self.style == Style::Safe;
        let int8 = || i64::from_le_bytes(value.fixed());
        match scalar {
            Scalar::Bool if value.fixed() == [0] => out.extend(b"false"),
            Scalar::Bool => out.extend(b"true"),
            Scalar::Int2 => number::integer(out, i16::from_le_bytes(value.fixed()).into()),
            Scalar::Int4 => number::integer(out, i32::from_le_bytes(value.fixed()).into()),
            Scalar::Int8 => quoted_if(
                safe,
                out,
                #[inline(always)]
                |out| number::integer(out, int8()),
            ),
            Scalar::Float4 => {
                let float = f32::from_le_bytes(value.fixed());
                quoted_if(!float.is_finite(), out, |out| number::float4(out, float));
            }
            Scalar::Float8 => {
                let float = f64::from_le_bytes(value.fixed());
                quoted_if(!float.is_finite(), out, |out| number::float8(out, float));
            }
            Scalar::Numeric => {
                let numeric = Numeric(value.bytes());
                quoted_if(safe || !numeric.is_finite(), out, |out| numeric.write(out));
            }
            Scalar::Text => return text(out, value.bytes(), &self.charset),
            Scalar::Name => return text(out, crate::pg::until_nul(value.bytes()), &self.charset),
            Scalar::Char => {
                return self.write_quoted_literal(out, &Encoder::Scalar(scalar), *value);
            }
            Scalar::Uuid => out.quoted_window(|window| literal::uuid(window, value.fixed())),
            Scalar::Date => {
                out.quoted_window(|window| time::date(window, i32::from_le_bytes(value.fixed())))
            }
            Scalar::Time => out.quoted_window(|window| time::time(window, int8())),
            Scalar::Timestamp => {
                out.quoted_window(|window| time::timestamp(window, int8(), Notation::JSON))
            }
            Scalar::TimestampTz => {
                out.quoted_window(|window| time::timestamp(window, int8(), Notation::JSON_UTC))
            }
            Scalar::Bytea => quoted(out, |out| {
                out.extend(br"\\x");
                hex(out, value.bytes());
            }),
            Scalar::Json => {
                json::minify(out, &self.charset.decode(value.bytes())?, self.charset.escapes())
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn array(
        &mut self,
        out: &mut Buffer,
        encoder: &Encoder,
        elements: &Elements,
        value: Value<'_>,
    ) -> Written {
        let mut array = Array::new(value, elements.storage);
        if !array.starts_at_one() {
            return self.write_quoted_literal(out, encoder, value);
        }
        literal::nest(out, &mut array, *b"[,]", |out, cell| self.cell(out, &elements.encoder, cell))
    }

    #[inline(never)]
    fn composite(&mut self, out: &mut Buffer, composite: &Composite, value: Value<'_>) -> Written {
        guard::check_stack_depth();
        let start = out.len();
        for (field, cell) in
            composite.fields.iter().zip(composite.layout.cells(Tuple::from_composite(value)))
        {
            if let Some(field) = field {
                out.snippet(&field.label);
                self.cell(out, &field.encoder, cell)?;
            }
        }
        close_object(out, start);
        Ok(())
    }

    /// The server stores no pointer to disk inside an array or a composite.
    fn cell(&mut self, out: &mut Buffer, encoder: &Encoder, cell: Cell<'_>) -> Written {
        match cell {
            Cell::Value(value) => self.write_json(out, encoder, value),
            Cell::Null | Cell::OnDisk(_) => {
                out.extend(b"null");
                Ok(())
            }
        }
    }
}

/// For text that needs no escape.
#[inline(always)]
fn quoted(out: &mut Buffer, write: impl FnOnce(&mut Buffer)) {
    quoted_if(true, out, write);
}

#[inline(always)]
fn quoted_if(quote: bool, out: &mut Buffer, write: impl FnOnce(&mut Buffer)) {
    if quote {
        out.push(b'"');
    }
    write(out);
    if quote {
        out.push(b'"');
    }
}
