//! A value's text form as Debezium's JSON.

pub mod geometry;
mod literal;
mod number;
pub mod time;

use geometry::Shape;
use literal::Element;
use time::Unit;
use walfeed_client::event::unquote;
use walfeed_core::Buffer;
use walfeed_core::json::{self, Escapes};
use walfeed_core::value::binary;

use super::java::{self, Target};
use super::properties::{BinaryMode, DecimalMode};

pub enum Converter {
    Text,
    Integer,
    Boolean,
    Float,
    /// With its scale, if that is declared.
    Decimal(DecimalMode, Option<u16>),
    Money(DecimalMode),
    Bytea(BinaryMode),
    /// The bytes of the text form, for a type that Debezium does not know.
    Unknown(BinaryMode),
    Bits,
    Date {
        is_iso: bool,
    },
    Time(Unit),
    Timestamp(Unit),
    /// With its number of decimals.
    ZonedTimestamp(u32),
    ZonedTime,
    Interval {
        is_iso: bool,
    },
    Hstore {
        is_map: bool,
    },
    Shape(Shape),
    Vector,
    SparseVector,
    Array {
        element: Box<Self>,
        delimiter: char,
        takes_nulls: bool,
    },
    /// Debezium has a field for the type, and gives it this JSON whatever the value, or none.
    Lossy(Option<&'static str>),
}

/// Whether all of a value got into its JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Whole,
    Bent,
}

impl Converter {
    /// From the JSON string that the plugin sent. After `None`, `out` may hold a part.
    #[inline]
    pub fn write_json(&self, out: &mut Buffer, json: &[u8]) -> Option<Outcome> {
        match (self, json) {
            (Self::Text, _) => out.extend(json),
            (Self::Integer, [b'"', digits @ .., b'"']) => out.extend(digits),
            _ => return self.write(out, &unquote(json)?),
        }
        Some(Outcome::Whole)
    }

    /// `None` where Debezium has no value for it. `out` may then hold a part.
    pub fn write(&self, out: &mut Buffer, text: &str) -> Option<Outcome> {
        match *self {
            Self::Text => json::string(out, text, Escapes::LineBreaks),
            Self::Integer => out.extend(text.as_bytes()),
            Self::Boolean if matches!(text, "t" | "1" | "true") => out.extend(b"true"),
            Self::Boolean => out.extend(b"false"),
            Self::Float => java::float(out, text)?,
            Self::Decimal(mode, scale) => number::decimal(out, text, mode, scale)?,
            Self::Money(mode) => number::money(out, text, mode)?,
            Self::Bytea(mode) => bytes(out, &hex_simd::decode_to_vec(text.get(2..)?).ok()?, mode),
            Self::Unknown(mode) => bytes(out, text.as_bytes(), mode),
            Self::Bits => number::bits(out, text),
            Self::Date { is_iso } => time::date(out, text, is_iso)?,
            Self::Time(unit) => time::time(out, text, unit)?,
            Self::Timestamp(unit) => time::timestamp(out, text, unit)?,
            Self::ZonedTimestamp(decimals) => time::zoned_timestamp(out, text, Some(decimals))?,
            Self::ZonedTime => time::zoned_time(out, text)?,
            Self::Interval { is_iso } => time::interval(out, text, is_iso)?,
            Self::Hstore { is_map } => hstore(out, literal::pairs(text)?, is_map),
            Self::Shape(shape) => shape.write(out, text)?,
            Self::Vector => geometry::vector(out, text)?,
            Self::SparseVector => geometry::sparse_vector(out, text)?,
            Self::Array { ref element, delimiter, takes_nulls } => {
                return element.write_array(out, &literal::elements(text, delimiter)?, takes_nulls);
            }
            Self::Lossy(json) => {
                out.extend(json?.as_bytes());
                return Some(Outcome::Bent);
            }
        }
        Some(Outcome::Whole)
    }

    fn write_array(&self, out: &mut Buffer, all: &[Element], takes_nulls: bool) -> Option<Outcome> {
        let mut outcome = Outcome::Whole;
        out.push(b'[');
        for (index, element) in all.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            let start = out.len();
            let written = match element {
                // Debezium fails on the whole of an array that has one of these.
                Element::Value(text) if matches!(self, Self::Decimal(..)) => {
                    text.ends_with(|last: char| last.is_ascii_digit()).then_some(())?;
                    self.write(out, text)
                }
                Element::Value(text) => self.write(out, text),
                Element::Null | Element::Array => None,
            };
            if written.is_none() {
                out.truncate(start);
                out.extend(takes_nulls.then_some(b"null")?);
            }
            if written != Some(Outcome::Whole) && !matches!(element, Element::Null) {
                outcome = Outcome::Bent;
            }
        }
        out.push(b']');
        Some(outcome)
    }

    /// The text of what Debezium has for a value that is required and not in the log.
    pub fn stand_in(&self) -> &'static str {
        match self {
            Self::Text | Self::Unknown(_) | Self::Bits | Self::Hstore { .. } | Self::Lossy(_) => "",
            Self::Integer | Self::Boolean | Self::Float | Self::Decimal(..) => "0",
            Self::Money(_) => "0.00",
            Self::Bytea(_) => "\\x",
            Self::Date { .. } | Self::Timestamp(_) | Self::ZonedTimestamp(_) => "1970-01-01",
            Self::Time(_) | Self::Interval { .. } => "00:00:00",
            Self::ZonedTime => "00:00:00+00",
            Self::Shape(shape) => shape.stand_in(),
            Self::Vector | Self::Array { .. } => "{}",
            Self::SparseVector => "{}/0",
        }
    }
}

pub fn bytes(out: &mut Buffer, bytes: &[u8], mode: BinaryMode) {
    match mode {
        BinaryMode::Bytes | BinaryMode::Base64 => base64(out, bytes),
        BinaryMode::Base64UrlSafe => plain(out, &base64_simd::URL_SAFE.encode_to_string(bytes)),
        BinaryMode::Hex => {
            out.push(b'"');
            binary::hex(out, bytes);
            out.push(b'"');
        }
    }
}

pub fn hstore(out: &mut Buffer, mut pairs: Vec<(String, Option<String>)>, is_map: bool) {
    // As a string, the value is equal to Debezium's only if the order is.
    java::sort_as_hash_map(&mut pairs);
    let quoted = |text: &str| java::json_string(text, Target::String);
    let members = pairs.iter().map(|(key, value)| {
        format!("{}:{}", quoted(key), value.as_deref().map_or("null".into(), quoted))
    });
    let object = format!("{{{}}}", Vec::from_iter(members).join(","));
    match is_map {
        true => json::minify(out, &object, Escapes::LineBreaks),
        false => json::string(out, &object, Escapes::LineBreaks),
    }
}

fn base64(out: &mut Buffer, bytes: &[u8]) {
    out.push(b'"');
    binary::base64(out, bytes);
    out.push(b'"');
}

/// Text that needs no escape, as a JSON string.
fn plain(out: &mut Buffer, text: &str) {
    out.push(b'"');
    out.extend(text.as_bytes());
    out.push(b'"');
}
