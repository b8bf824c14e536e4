//! Values as `to_json` gives them.

use walfeed_core::json::{self, Buffer, close_object};
use walfeed_core::options::Style;
use walfeed_core::value::number::{self, Numeric};
use walfeed_core::value::time::{self, Notation};
use walfeed_core::value::{binary, jsonb};

use super::{Values, Written, literal, text};
use crate::pg::guard;
use crate::pg::row::{
    Cell, Composite, Content, Scalar, Value, float4_text, float8_text, money_as_numeric,
};

impl Values {
    /// Writes `value` as JSON, in the reader's style.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Buffer, value: &Value) -> Written {
        if self.style == Style::Text {
            return self.write_quoted_literal(out, value);
        }
        // The common case is inlined into the loop over a row's columns.
        match value.scalar() {
            Some(scalar) => self.scalar(out, scalar, value),
            None => self.write_json(out, value),
        }
    }

    #[inline(never)]
    fn write_json(&mut self, out: &mut Buffer, value: &Value) -> Written {
        match value.content() {
            Content::Scalar(scalar) => self.nested_scalar(out, scalar, value),
            Content::Enum(oid) => text(out, self.labels.of(oid), &self.charset),
            Content::Money(amount) => {
                let quote = self.style == Style::Safe;
                money_as_numeric(amount, |bytes| {
                    quoted_if(quote, out, |out| Numeric(bytes).write(out))
                });
                Ok(())
            }
            Content::Jsonb(document) => {
                let string = |out: &mut _, bytes: &_| text(out, bytes, &self.charset);
                jsonb::write(out, document.bytes(), &mut self.open_containers, string)
            }
            Content::Array(mut array) if array.starts_at_one() => {
                literal::nest(out, &mut array, *b"[,]", |out, cell| self.cell(out, cell))
            }
            Content::Composite(composite) => self.composite(out, composite),
            Content::Array(_) | Content::Range(_) | Content::Multirange(_) => {
                self.write_quoted_literal(out, value)
            }
            Content::Other => text(out, value.text(), &self.charset),
        }
    }

    /// Writes the value's text form as a JSON string.
    #[inline(never)]
    fn write_quoted_literal(&mut self, out: &mut Buffer, value: &Value) -> Written {
        match value.scalar() {
            Some(Scalar::Text(bytes) | Scalar::Json(bytes)) => text(out, bytes, &self.charset),
            Some(bytea @ Scalar::Bytea(_)) => self.nested_scalar(out, bytea, value),
            Some(Scalar::Char(_)) | None => {
                self.with_literal(value, |bytes, charset| text(out, bytes, charset))
            }
            Some(plain) => {
                quoted_if(true, out, |out| literal::scalar(out, plain));
                Ok(())
            }
        }
    }

    /// Not inlined, so that its large frame is not on the stack once for each level of nesting.
    #[inline(never)]
    fn nested_scalar(&mut self, out: &mut Buffer, scalar: Scalar, value: &Value) -> Written {
        self.scalar(out, scalar, value)
    }

    #[inline(always)]
    fn scalar(&mut self, out: &mut Buffer, scalar: Scalar, value: &Value) -> Written {
        let safe = self.style == Style::Safe;
        match scalar {
            Scalar::Bool(false) => out.extend(b"false"),
            Scalar::Bool(true) => out.extend(b"true"),
            Scalar::Int4(n) => number::integer(out, n.into()),
            Scalar::Int8(n) => quoted_if(
                safe,
                out,
                #[inline(always)]
                |out| number::integer(out, n),
            ),
            Scalar::Float4(n) => {
                quoted_if(!n.is_finite(), out, |out| number::float4(out, n, float4_text))
            }
            Scalar::Float8(n) => {
                quoted_if(!n.is_finite(), out, |out| number::float8(out, n, float8_text))
            }
            Scalar::Numeric(bytes) => {
                let numeric = Numeric(bytes);
                quoted_if(safe || !numeric.is_finite(), out, |out| numeric.write(out));
            }
            Scalar::Text(bytes) => return text(out, bytes, &self.charset),
            Scalar::Char(_) => return self.write_quoted_literal(out, value),
            Scalar::Uuid(bytes) => out.quoted_window(|window| binary::uuid(window, bytes)),
            Scalar::Date(days) => out.quoted_window(|window| time::date(window, days)),
            Scalar::Time(micros) => out.quoted_window(|window| time::time(window, micros)),
            Scalar::Timestamp(micros) => {
                out.quoted_window(|window| time::timestamp(window, micros, Notation::JSON))
            }
            Scalar::TimestampTz(micros) => {
                out.quoted_window(|window| time::timestamp(window, micros, Notation::JSON_UTC))
            }
            Scalar::Bytea(bytes) => quoted_if(true, out, |out| {
                out.extend(br"\\x");
                binary::hex(out, bytes);
            }),
            Scalar::Json(bytes) => {
                json::minify(out, &self.charset.decode(bytes)?, self.charset.escapes())
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn composite(&mut self, out: &mut Buffer, composite: Composite) -> Written {
        guard::check_stack_depth();
        let start = out.len();
        for (name, cell) in composite.fields() {
            out.push(b',');
            text(out, name, &self.charset)?;
            out.push(b':');
            self.cell(out, cell)?;
        }
        close_object(out, start);
        Ok(())
    }

    /// The server stores no TOAST pointer inside an array or a composite.
    fn cell(&mut self, out: &mut Buffer, cell: Cell) -> Written {
        if let Cell::Value(value) = &cell {
            return self.write_json(out, value);
        }
        out.extend(b"null");
        Ok(())
    }
}

/// For text that needs no escape.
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
