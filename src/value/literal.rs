//! Values as their output functions give them, in the database's encoding.
//!
//! Containers are written here too, because the server's function for a composite locks
//! its table.

use std::convert::Infallible;

use hex_simd::{AsOut, AsciiCase};

use super::encoder::{Composite, Elements};
use super::number::{self, Numeric};
use super::time::{self, Notation};
use super::{Encoder, Values};
use crate::json::Buffer;
use crate::pg::array::Array;
use crate::pg::datum::{Cell, Value};
use crate::pg::range::{self, Range};
use crate::pg::tuple::Tuple;
use crate::pg::types::Scalar;
use crate::pg::{guard, until_nul};

impl Values {
    pub(super) fn write_literal(&mut self, out: &mut Buffer, encoder: &Encoder, value: Value<'_>) {
        match encoder {
            Encoder::Scalar(kind) => scalar(out, *kind, value),
            Encoder::Enum => out.extend(self.labels.of(value)),
            Encoder::Money(function) | Encoder::Jsonb(function) | Encoder::Other(function) => {
                function.call(value, |text| out.extend(text));
            }
            Encoder::Array(elements) => self.array_literal(out, elements, value),
            Encoder::Composite(composite) => self.composite_literal(out, composite, value),
            Encoder::Range(bounds) => {
                self.range_literal(out, bounds, range::range(value, bounds.storage))
            }
            Encoder::Multirange(bounds) => {
                out.push(b'{');
                for (index, range) in range::multirange(value, bounds.storage).enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    self.range_literal(out, bounds, range);
                }
                out.push(b'}');
            }
        }
    }

    fn range_literal(&mut self, out: &mut Buffer, bounds: &Elements, range: Range<'_>) {
        guard::check_stack_depth();
        let Some([lower, upper]) = range else { return out.extend(b"empty") };
        let mut item = Buffer::default();
        for (before, bound) in
            [(if lower.is_inclusive { b'[' } else { b'(' }, &lower), (b',', &upper)]
        {
            out.push(before);
            if let Cell::Value(value) = bound.value {
                item.truncate(0);
                self.write_literal(&mut item, &bounds.encoder, value);
                member(out, item.bytes(), b"[(,)]", false, |byte| byte);
            }
        }
        out.push(if upper.is_inclusive { b']' } else { b')' });
    }

    fn array_literal(&mut self, out: &mut Buffer, elements: &Elements, value: Value<'_>) {
        let mut array = Array::new(value, elements.storage);
        if !array.starts_at_one() {
            for dimension in array.dimensions() {
                let lower = i64::from(dimension.lower_bound);
                out.extend(format!("[{lower}:{}]", lower + dimension.len as i64 - 1).as_bytes());
            }
            out.push(b'=');
        }
        let special = [b'{', elements.delimiter, b'}'];
        let mut item = Buffer::default();
        let Ok(()) = nest::<Infallible>(out, &mut array, special, |out, cell| {
            if let Cell::Value(value) = cell {
                item.truncate(0);
                self.write_literal(&mut item, &elements.encoder, value);
                let reads_as_null = item.bytes().eq_ignore_ascii_case(b"NULL");
                member(out, item.bytes(), &special, reads_as_null, |_| b'\\');
            } else {
                out.extend(b"NULL");
            }
            Ok(())
        });
    }

    fn composite_literal(&mut self, out: &mut Buffer, composite: &Composite, value: Value<'_>) {
        guard::check_stack_depth();
        let cells =
            composite.fields.iter().zip(composite.layout.cells(Tuple::from_composite(value)));
        let live = cells.filter_map(|(field, cell)| Some((field.as_ref()?, cell)));
        let mut item = Buffer::default();
        out.push(b'(');
        for (index, (field, cell)) in live.enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if let Cell::Value(value) = cell {
                item.truncate(0);
                self.write_literal(&mut item, &field.encoder, value);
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
        element(out, array.next_element())?;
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

pub(super) fn scalar(out: &mut Buffer, scalar: Scalar, value: Value<'_>) {
    let int8 = || i64::from_le_bytes(value.fixed());
    match scalar {
        Scalar::Bool => out.push(if value.fixed() == [0] { b'f' } else { b't' }),
        Scalar::Int2 => number::integer(out, i16::from_le_bytes(value.fixed()).into()),
        Scalar::Int4 => number::integer(out, i32::from_le_bytes(value.fixed()).into()),
        Scalar::Int8 => number::integer(out, int8()),
        Scalar::Float4 => number::float4(out, f32::from_le_bytes(value.fixed())),
        Scalar::Float8 => number::float8(out, f64::from_le_bytes(value.fixed())),
        Scalar::Numeric => Numeric(value.bytes()).write(out),
        Scalar::Text | Scalar::Json => out.extend(value.bytes()),
        Scalar::Name => out.extend(until_nul(value.bytes())),
        // PostgreSQL 14 writes a byte above ASCII raw, which is no text; later versions in octal.
        Scalar::Char => match value.fixed() {
            [0] => {}
            [byte @ ..0x80] => out.push(byte),
            [byte] => out.extend(format!("\\{byte:o}").as_bytes()),
        },
        Scalar::Uuid => out.window(|window| uuid(window, value.fixed())),
        Scalar::Date => out.window(|window| time::date(window, i32::from_le_bytes(value.fixed()))),
        Scalar::Time => out.window(|window| time::time(window, int8())),
        Scalar::Timestamp => out.window(|window| time::timestamp(window, int8(), Notation::TEXT)),
        Scalar::TimestampTz => {
            out.window(|window| time::timestamp(window, int8(), Notation::TEXT_UTC))
        }
        Scalar::Bytea => {
            out.extend(br"\x");
            hex(out, value.bytes());
        }
    }
}

pub fn hex(out: &mut Buffer, bytes: &[u8]) {
    out.lend(bytes.len() * 2, |room| {
        hex_simd::encode(bytes, room.as_out(), AsciiCase::Lower).len()
    });
}

#[inline(always)]
pub(super) fn uuid(window: &mut [u8; 36], bytes: [u8; 16]) -> usize {
    let mut digits = [0; 32];
    let _ = hex_simd::encode(&bytes, digits[..].as_out(), AsciiCase::Lower);
    *window = [b'-'; 36];
    for (dashes, group) in [0..8, 8..12, 12..16, 16..20, 20..32].into_iter().enumerate() {
        window[group.start + dashes..group.end + dashes].copy_from_slice(&digits[group]);
    }
    window.len()
}
