//! Values as wal2json writes them: the text form under the reader's settings, in a string, except
//! for booleans, numbers and `bytea`.

use super::text::{spaced_document, string};
use crate::error::Result;
use crate::json::Buffer;
use crate::pg::Oid;
use crate::pg::charset::Charset;
use crate::pg::datum::Value;
use crate::pg::function::OutputFunction;
use crate::pg::reader::DefaultStyles;
use crate::pg::types::{OID_TYPE, Scalar, Type};
use crate::value::{self, Encoder, Values, Written};

/// How to write a column's values, for as long as the reader's settings stay as they are.
pub(super) enum ValueWriter {
    /// A boolean or a number, as the native format has it.
    Bare,
    /// A string that the native format has the same.
    Native,
    Hex,
    /// The stored bytes are the text form.
    Stored,
    /// The text form, from walfeed's own encoder.
    Literal,
    Document(OutputFunction),
    /// These two ask the server.
    Number(OutputFunction),
    Text(OutputFunction),
}

impl ValueWriter {
    /// `oid` is the type that wal2json goes by. A domain is none of the exceptions.
    pub fn new(
        oid: Oid,
        encoder: &Encoder,
        styles: DefaultStyles,
        numbers_as_strings: bool,
    ) -> Result<Self> {
        use Scalar::*;
        let output = || Type::get(oid).map(|described| described.output_function());
        let scalar = Scalar::of(oid);
        let is_number = !numbers_as_strings
            && (oid == OID_TYPE
                || matches!(scalar, Some(Int2 | Int4 | Int8 | Float4 | Float8 | Numeric)));
        Ok(match (scalar, encoder) {
            (Some(Bool), _) => Self::Bare,
            (Some(Bytea), _) => Self::Hex,
            _ if !agrees(encoder, styles) && is_number => Self::Number(output()?),
            _ if !agrees(encoder, styles) => Self::Text(output()?),
            _ if is_number => Self::Bare,
            (_, Encoder::Scalar(Uuid | Date | Time)) => Self::Native,
            (_, Encoder::Scalar(Text | Json)) => Self::Stored,
            (_, Encoder::Jsonb(_)) => Self::Document(output()?),
            _ => Self::Literal,
        })
    }

    #[inline]
    pub fn write(
        &self,
        out: &mut Buffer,
        encoder: &Encoder,
        value: Value<'_>,
        encoders: &mut Encoders,
    ) -> Written {
        let Encoders { values, document } = encoders;
        match self {
            Self::Bare => {
                let start = out.len();
                values.write(out, encoder, &value)?;
                // Only NaN and the infinities are in quotes.
                if out.bytes()[start] == b'"' {
                    out.truncate(start);
                    out.extend(b"null");
                }
            }
            Self::Native => values.write(out, encoder, &value)?,
            Self::Hex => {
                out.push(b'"');
                value::hex(out, value.bytes());
                out.push(b'"');
            }
            Self::Stored => string(out, value.bytes()),
            Self::Literal => values.with_literal(encoder, value, |text, _| string(out, text)),
            Self::Document(output) => {
                // The native escapes differ from the server's, so a document with any is left to it.
                let is_plain = value.variable_len().is_some_and(|len| len <= Encoders::KEEP)
                    && values.write(document, encoder, &value).is_ok()
                    && memchr::memchr(b'\\', document.bytes()).is_none();
                if is_plain {
                    spaced_document(out, document.bytes());
                } else {
                    string(out, output.call_as_reader(value));
                }
                document.reset(Encoders::KEEP);
            }
            Self::Number(output) => out.extend(match output.call_as_reader(value) {
                b"NaN" | b"Infinity" | b"-Infinity" => b"null",
                digits => digits,
            }),
            Self::Text(output) => string(out, output.call_as_reader(value)),
        }
        Ok(())
    }
}

/// Whether walfeed's own text form is what the server would give this reader.
fn agrees(encoder: &Encoder, styles: DefaultStyles) -> bool {
    match encoder {
        Encoder::Scalar(Scalar::Float4 | Scalar::Float8) => styles.floats,
        Encoder::Scalar(Scalar::Date | Scalar::Timestamp) => styles.dates,
        Encoder::Scalar(Scalar::TimestampTz) => styles.dates && styles.zone,
        Encoder::Scalar(Scalar::Bytea) => styles.bytea,
        Encoder::Scalar(Scalar::Char) | Encoder::Money(_) | Encoder::Other(_) => false,
        Encoder::Scalar(_) | Encoder::Enum | Encoder::Jsonb(_) => true,
        Encoder::Array(elements) | Encoder::Range(elements) | Encoder::Multirange(elements) => {
            agrees(&elements.encoder, styles)
        }
        Encoder::Composite(composite) => {
            composite.fields.iter().flatten().all(|field| agrees(&field.encoder, styles))
        }
    }
}

/// What writing values keeps from one row to the next.
pub struct Encoders {
    /// In the style `json`.
    pub values: Values,
    document: Buffer,
}

impl Encoders {
    const KEEP: usize = 1 << 20;

    pub fn new(charset: Charset) -> Self {
        Self { values: Values::new(charset, value::Style::Json), document: Buffer::default() }
    }
}
