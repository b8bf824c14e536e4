//! The built-in geometric types, PostGIS's and pgvector's.

use walfeed_core::Buffer;
use walfeed_core::value::number::integer;

use super::base64;
use crate::debezium::java;
use crate::debezium::schema::Schema;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Point,
    Line,
    Circle,
    Segment,
    Path,
    Box,
    Polygon,
    Geometry,
    Geography,
}

/// The codes of well-known binary (WKB).
const POINT: u32 = 1;
const LINE_STRING: u32 = 2;
const POLYGON: u32 = 3;

impl Shape {
    pub fn schema(self) -> Schema {
        let [double, bytes, int, string] = ["double", "bytes", "int32", "string"].map(Schema::of);
        let (wkb, srid) = (bytes.required("wkb"), int.optional("srid"));
        let extensions = Schema::map(&string, &string, false).optional("extensions");
        let (name, version, doc, fields) = match self {
            Self::Point => {
                let fields =
                    vec![double.required("x"), double.required("y"), bytes.optional("wkb"), srid];
                ("Point", 1, "Geometry (POINT)", fields)
            }
            Self::Line => (
                "Line",
                1,
                "Geometry (LINE)",
                ["a", "b", "c"].map(|name| double.required(name)).into(),
            ),
            Self::Circle => {
                let fields =
                    vec![Self::Point.schema().required("center"), double.required("radius")];
                ("Circle", 1, "Geometry (CIRCLE)", fields)
            }
            Self::Geography => ("Geography", 1, "Geography", vec![wkb, srid]),
            _ => ("Geometry", 2, "Geometry", vec![wkb, srid, extensions]),
        };
        let name = format!("io.debezium.data.geometry.{name}");
        Schema::structure(&fields).versioned(&name, version).doc(doc)
    }

    /// Whether its field is optional even for a column that is `NOT NULL`.
    pub fn is_always_optional(self) -> bool {
        !matches!(self, Self::Point | Self::Geography)
    }

    /// The text of what Debezium has for a value that is required and not in the log.
    pub fn stand_in(self) -> &'static str {
        match self {
            Self::Point => "(0,0)",
            Self::Line => "{0,1,0}",
            Self::Circle => "<(0,0),0>",
            Self::Segment | Self::Path => "0,0,1,0",
            Self::Box => "(0,0),(1,1)",
            Self::Polygon => "((0,0),(1,0),(0,1))",
            Self::Geometry | Self::Geography => "010700000000000000",
        }
    }

    pub fn write(self, out: &mut Buffer, text: &str) -> Option<()> {
        if matches!(self, Self::Geometry | Self::Geography) {
            return extended_wkb(out, text, self == Self::Geometry);
        }
        let mut numbers = numbers(text)?;
        let (code, extensions) = match (self, &numbers[..]) {
            (Self::Point, &[x, y]) => return point(out, x, y),
            (Self::Line, &[a, b, c]) => {
                return members(out, [(r#"{"a":"#, a), (r#","b":"#, b), (r#","c":"#, c)], "}");
            }
            (Self::Circle, &[x, y, radius]) => {
                out.extend(br#"{"center":"#);
                point(out, x, y)?;
                return members(out, [(r#","radius":"#, radius)], "}");
            }
            (Self::Segment, _) => (LINE_STRING, r#""lseg""#),
            (Self::Path, _) if text.starts_with('[') => (LINE_STRING, r#""path","closed":"false""#),
            (Self::Path, _) if text.starts_with('(') => (LINE_STRING, r#""path","closed":"true""#),
            (Self::Path, _) => (LINE_STRING, r#""path""#),
            (Self::Box, &[x1, y1, x2, y2]) => {
                numbers = vec![x1, y1, x1, y2, x2, y2, x2, y1, x1, y1];
                (POLYGON, r#""box""#)
            }
            (Self::Polygon, &[x, y, ..]) => {
                if numbers.len() > 2 && !numbers.ends_with(&[x, y]) {
                    numbers.extend([x, y]);
                }
                (POLYGON, r#""polygon""#)
            }
            _ => return None,
        };
        out.extend(br#"{"wkb":"#);
        base64(out, &wkb(code, &numbers));
        out.extend(format!(r#","srid":null,"extensions":{{"type":{extensions}}}}}"#).as_bytes());
        Some(())
    }
}

/// pgvector's `vector` and `halfvec`.
pub fn vector(out: &mut Buffer, text: &str) -> Option<()> {
    out.push(b'[');
    for (index, number) in numbers(text)?.into_iter().enumerate() {
        members(out, [(if index > 0 { "," } else { "" }, number)], "")?;
    }
    out.push(b']');
    Some(())
}

/// pgvector's `sparsevec`. A map whose keys are not strings is written as a list of pairs.
pub fn sparse_vector(out: &mut Buffer, text: &str) -> Option<()> {
    let numbers = numbers(text)?;
    let (dimensions, pairs) = numbers.split_last().filter(|(all, _)| **all <= i16::MAX.into())?;
    out.extend(format!(r#"{{"dimensions":{dimensions},"vector":["#).as_bytes());
    for (index, pair) in pairs.chunks_exact(2).enumerate() {
        let before = format!("{}[{},", if index > 0 { "," } else { "" }, pair[0]);
        members(out, [(&*before, pair[1])], "]")?;
    }
    out.extend(b"]}");
    Some(())
}

fn numbers(text: &str) -> Option<Vec<f64>> {
    let parts = text.split(['(', ')', '[', ']', '{', '}', '<', '>', ',', ':', '/']);
    parts.filter(|part| !part.is_empty()).map(|part| part.parse().ok()).collect()
}

/// Each number after its own text, and then `end`.
fn members<const N: usize>(out: &mut Buffer, pairs: [(&str, f64); N], end: &str) -> Option<()> {
    for (before, number) in pairs {
        out.extend(before.as_bytes());
        java::double(out, number)?;
    }
    out.extend(end.as_bytes());
    Some(())
}

fn point(out: &mut Buffer, x: f64, y: f64) -> Option<()> {
    members(out, [(r#"{"x":"#, x), (r#","y":"#, y)], r#","wkb":"#)?;
    base64(out, &wkb(POINT, &[x, y]));
    out.extend(br#","srid":null}"#);
    Some(())
}

fn wkb(code: u32, coordinates: &[f64]) -> Vec<u8> {
    const LITTLE_ENDIAN: u8 = 1;
    let (rings, points) = (1, coordinates.len() as u32 / 2);
    let header = match code {
        POINT => &[code][..],
        LINE_STRING => &[code, points],
        _ => &[code, rings, points],
    };
    let header = header.iter().flat_map(|word| word.to_le_bytes());
    let coordinates = coordinates.iter().flat_map(|number| number.to_le_bytes());
    [LITTLE_ENDIAN].into_iter().chain(header).chain(coordinates).collect()
}

/// PostGIS's text is the hex of its extended WKB, in which a flag says that an SRID follows the code.
fn extended_wkb(out: &mut Buffer, text: &str, has_extensions: bool) -> Option<()> {
    const HAS_SRID: i32 = 0x2000_0000;
    let bytes = hex_simd::decode_to_vec(text).ok()?;
    let read = if bytes.first()? == &0 { i32::from_be_bytes } else { i32::from_le_bytes };
    let word = |at: usize| Some(read(*bytes.get(at..)?.first_chunk()?));
    out.extend(br#"{"wkb":"#);
    base64(out, &bytes);
    out.extend(br#","srid":"#);
    if word(1)? & HAS_SRID == 0 {
        out.extend(b"null")
    } else {
        integer(out, word(5)?.into())
    }
    out.extend(if has_extensions { br#","extensions":null}"# } else { b"}" });
    Some(())
}
