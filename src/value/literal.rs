//! Values as their output functions give them, in the database's encoding.
//!
//! Containers are written here too, because `record_out` locks a composite's table.

use std::convert::Infallible;

use walfeed_core::Buffer;
use walfeed_core::value::binary::{hex, uuid};
use walfeed_core::value::number::{self, Numeric};
use walfeed_core::value::time::{self, Notation};

use super::Values;
use crate::pg::charset::Charset;
use crate::pg::guard;
use crate::pg::row::{
    Array, Cell, Composite, Content, Range, Scalar, Value, float4_text, float8_text,
};

impl Values {
    /// Lends the value's text form to `take`.
    pub fn with_literal<T>(&mut self, value: &Value, take: impl FnOnce(&[u8], &Charset) -> T) -> T {
        const KEEP: usize = 1 << 20;
        let mut literal = std::mem::take(&mut self.literal);
        self.write_literal(&mut literal, value);
        let result = take(literal.bytes(), &self.charset);
        literal.reset(KEEP);
        self.literal = literal;
        result
    }

    fn write_literal(&mut self, out: &mut Buffer, value: &Value) {
        match value.content() {
            Content::Scalar(plain) => scalar(out, plain),
            Content::Enum(oid) => out.extend(self.labels.of(oid)),
            Content::Money(_) | Content::Jsonb(_) | Content::Other => out.extend(value.text()),
            Content::Array(mut array) => self.array_literal(out, &mut array),
            Content::Composite(composite) => self.composite_literal(out, composite),
            Content::Range(range) => self.range_literal(out, range),
            Content::Multirange(multirange) => {
                out.push(b'{');
                for (index, range) in multirange.ranges().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    self.range_literal(out, range);
                }
                out.push(b'}');
            }
        }
    }

    fn range_literal(&mut self, out: &mut Buffer, range: Range<Value>) {
        guard::check_stack_depth();
        let Some([lower, upper]) = range else { return out.extend(b"empty") };
        let mut item = Buffer::default();
        for (before, bound) in
            [(if lower.is_inclusive { b'[' } else { b'(' }, &lower), (b',', &upper)]
        {
            out.push(before);
            if let Some(value) = &bound.value {
                item.truncate(0);
                self.write_literal(&mut item, value);
                member(out, item.bytes(), b"[(,)]", false, |byte| byte);
            }
        }
        out.push(if upper.is_inclusive { b']' } else { b')' });
    }

    fn array_literal(&mut self, out: &mut Buffer, array: &mut Array) {
        if !array.starts_at_one() {
            for dimension in array.dimensions() {
                let lower = i64::from(dimension.lower_bound);
                out.extend(format!("[{lower}:{}]", lower + dimension.len as i64 - 1).as_bytes());
            }
            out.push(b'=');
        }
        let special = [b'{', array.delimiter, b'}'];
        let mut item = Buffer::default();
        let Ok(()) = nest::<Infallible>(out, array, special, |out, cell| {
            if let Cell::Value(value) = &cell {
                item.truncate(0);
                self.write_literal(&mut item, value);
                let reads_as_null = item.bytes().eq_ignore_ascii_case(b"NULL");
                member(out, item.bytes(), &special, reads_as_null, |_| b'\\');
            } else {
                out.extend(b"NULL");
            }
            Ok(())
        });
    }

    fn composite_literal(&mut self, out: &mut Buffer, composite: Composite) {
        guard::check_stack_depth();
        let mut item = Buffer::default();
        out.push(b'(');
        for (index, (_, cell)) in composite.fields().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if let Cell::Value(value) = &cell {
                item.truncate(0);
                self.write_literal(&mut item, value);
                member(out, item.bytes(), b"(,)", false, |byte| byte);
            }
        }
        out.push(b')');
    }
}

/// Writes an element, a field or a bound, in quotes if it needs them. `escape` gives the byte that goes
/// before a quote or a backslash.
fn member(out: &mut Buffer, text: &[u8], special: &[u8], force_quotes: bool, escape: fn(u8) -> u8) {
    let needs_quotes = |byte: &u8| special.contains(byte) || b"\"\\ \t\n\x0B\x0C\r".contains(byte);
    if !force_quotes && !text.is_empty() && !text.iter().any(needs_quotes) {
        return out.extend(text);
    }
    out.push(b'"');
    for &byte in text {
        if byte == b'"' || byte == b'\\' {
            out.push(escape(byte));
        }
        out.push(byte);
    }
    out.push(b'"');
}

/// Writes an array's elements with a pair of brackets for each dimension.
#[inline]
pub(super) fn nest<'a, E>(
    out: &mut Buffer,
    array: &mut Array<'a>,
    [open, separator, close]: [u8; 3],
    mut element: impl FnMut(&mut Buffer, Cell<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let rank = array.dimensions().len();
    if rank == 0 {
        out.extend(&[open, close]);
        return Ok(());
    }
    let mut done = [0; 6];
    let mut depth = 0;
    loop {
        guard::check_for_interrupts();
        (depth..rank).for_each(|_| out.push(open));
        element(out, array.next().expect("the dimensions count the elements"))?;
        depth = rank;
        loop {
            done[depth - 1] += 1;
            if done[depth - 1] < array.dimensions()[depth - 1].len {
                break out.push(separator);
            }
            done[depth - 1] = 0;
            out.push(close);
            depth -= 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }
}

pub(super) fn scalar(out: &mut Buffer, scalar: Scalar) {
    match scalar {
        Scalar::Bool(value) => out.push(if value { b't' } else { b'f' }),
        Scalar::Int4(n) => number::integer(out, n.into()),
        Scalar::Int8(n) => number::integer(out, n),
        Scalar::Float4(n) => number::float4(out, n, float4_text),
        Scalar::Float8(n) => number::float8(out, n, float8_text),
        Scalar::Numeric(bytes) => Numeric(bytes).write(out),
        Scalar::Text(bytes) | Scalar::Json(bytes) => out.extend(bytes),
        Scalar::Char(0) => {}
        Scalar::Char(byte @ ..0x80) => out.push(byte),
        // As `charout` does from 15. In 14 it writes the byte itself, which is no text.
        Scalar::Char(byte) => out.extend(format!("\\{byte:o}").as_bytes()),
        Scalar::Uuid(bytes) => out.window(|window| uuid(window, bytes)),
        Scalar::Date(days) => out.window(|window| time::date(window, days)),
        Scalar::Time(micros) => out.window(|window| time::time(window, micros)),
        Scalar::Timestamp(micros) => {
            out.window(|window| time::timestamp(window, micros, Notation::TEXT))
        }
        Scalar::TimestampTz(micros) => {
            out.window(|window| time::timestamp(window, micros, Notation::TEXT_UTC))
        }
        Scalar::Bytea(bytes) => {
            out.extend(br"\x");
            hex(out, bytes);
        }
    }
}
