//! Values as wal2json writes them: the text form under the reader's settings, in a string, except
//! for booleans, numbers and `bytea`.

use walfeed_core::value::binary::hex;
use walfeed_core::{Buffer, Oid};

use super::text::{spaced_document, string};
use crate::pg::catalog::types::OID_TYPE;
use crate::pg::reader::DefaultStyles;
use crate::pg::row::{Kind, Scalar, ScalarType, Value};
use crate::value::{Values, Written};

/// What writing values keeps from one row to the next.
pub(super) struct Encoders<'a> {
    /// In the style `json`.
    pub values: &'a mut Values,
    pub document: &'a mut Buffer,
}

/// How to write a column's values, for as long as the reader's settings stay as they are.
pub(super) enum ValueWriter {
    /// A boolean or a number, as the native format has it.
    Bare,
    /// A string that the native format has the same.
    Native,
    /// The stored bytes as they are, or for a `bytea` in hexadecimal.
    Stored,
    /// The text form, from walfeed's own encoder.
    Literal,
    Document,
    /// These two ask the server.
    Number,
    Text,
}

impl ValueWriter {
    /// `oid` is the type that wal2json goes by. A domain is none of the exceptions.
    pub fn new(oid: Oid, kind: &Kind, styles: DefaultStyles, numbers_as_strings: bool) -> Self {
        use ScalarType::*;
        let scalar = ScalarType::of(oid);
        let is_number = !numbers_as_strings
            && (oid == OID_TYPE
                || matches!(scalar, Some(Int2 | Int4 | Int8 | Float4 | Float8 | Numeric)));
        match (scalar, kind) {
            (Some(Bool), _) => Self::Bare,
            (Some(Bytea), _) => Self::Stored,
            _ if !agrees(kind, styles) && is_number => Self::Number,
            _ if !agrees(kind, styles) => Self::Text,
            _ if is_number => Self::Bare,
            (_, Kind::Scalar(Uuid | Date | Time)) => Self::Native,
            (_, Kind::Scalar(Text | Json)) => Self::Stored,
            (_, Kind::Jsonb) => Self::Document,
            _ => Self::Literal,
        }
    }

    #[inline]
    pub fn write(&self, out: &mut Buffer, value: &Value, encoders: &mut Encoders) -> Written {
        const KEEP: usize = 1 << 20;
        let Encoders { values, document } = encoders;
        match self {
            Self::Bare => {
                let start = out.len();
                values.write(out, value)?;
                // Only NaN and the infinities are in quotes.
                if out.bytes()[start] == b'"' {
                    out.truncate(start);
                    out.extend(b"null");
                }
            }
            Self::Native => values.write(out, value)?,
            Self::Stored => match value.scalar() {
                Some(Scalar::Text(bytes) | Scalar::Json(bytes)) => string(out, bytes),
                Some(Scalar::Bytea(bytes)) => {
                    out.push(b'"');
                    hex(out, bytes);
                    out.push(b'"');
                }
                _ => unreachable!("`new` chose by the column's type"),
            },
            Self::Literal => values.with_literal(value, |text, _| string(out, text)),
            Self::Document => {
                // The native escapes differ from the server's, so a document with any is left to it.
                let is_plain = value.variable_len().is_some_and(|len| len <= KEEP)
                    && values.write(document, value).is_ok()
                    && memchr::memchr(b'\\', document.bytes()).is_none();
                if is_plain {
                    spaced_document(out, document.bytes());
                } else {
                    string(out, value.text_for_reader());
                }
                document.reset(KEEP);
            }
            Self::Number => out.extend(match value.text_for_reader() {
                b"NaN" | b"Infinity" | b"-Infinity" => b"null",
                digits => digits,
            }),
            Self::Text => string(out, value.text_for_reader()),
        }
        Ok(())
    }
}

/// Whether walfeed's own text form is what the server would give this reader.
fn agrees(kind: &Kind, styles: DefaultStyles) -> bool {
    use ScalarType::*;
    match kind {
        Kind::Scalar(Float4 | Float8) => styles.floats,
        Kind::Scalar(Date | Timestamp) => styles.dates,
        Kind::Scalar(TimestampTz) => styles.dates && styles.zone,
        Kind::Scalar(Bytea) => styles.bytea,
        Kind::Scalar(Char) | Kind::Money | Kind::Other => false,
        Kind::Scalar(Bool | Int2 | Int4 | Int8 | Numeric | Text | Name | Uuid | Time | Json) => {
            true
        }
        Kind::Enum | Kind::Jsonb => true,
        Kind::Array { element: of, .. } | Kind::Range(of) | Kind::Multirange(of) => {
            agrees(of.kind(), styles)
        }
        Kind::Composite(fields) => fields.types().all(|field| agrees(field.kind(), styles)),
    }
}
