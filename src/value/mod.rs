//! Values to bytes. Each family of types has a module that writes its text straight from the
//! stored form; [`json`] and [`literal`] put those together for the two kinds of output.

mod encoder;
mod json;
mod jsonb;
mod labels;
mod literal;
mod lsn;
mod number;
mod time;

pub use encoder::{Encoder, EncoderBuilder};
pub use labels::Labels;
pub use literal::hex;
pub use lsn::write_lsn;
pub use number::unsigned;
pub use time::event_time;

use crate::json::Buffer;
use crate::pg::charset::{Charset, InvalidText};
use crate::pg::datum::Value;

pub type Written = Result<(), InvalidText>;

/// The option `values`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    Json,
    /// As `Json`, with the numbers that a double cannot hold in quotes.
    Safe,
    Text,
}

/// Writes values, and holds what that needs from one row to the next.
pub struct Values {
    pub charset: Charset,
    pub labels: Labels,
    style: Style,
    literal: Buffer,
    open_containers: Vec<jsonb::Container>,
}

impl Values {
    pub fn new(charset: Charset, style: Style) -> Self {
        let (labels, literal, open_containers) = Default::default();
        Self { charset, labels, style, literal, open_containers }
    }

    /// Writes `value` as JSON, in the reader's style.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Buffer, encoder: &Encoder, value: &Value<'_>) -> Written {
        match (self.style, encoder) {
            (Style::Text, _) => self.write_quoted_literal(out, encoder, *value),
            // The common case is inlined into the loop over a row's columns.
            (_, Encoder::Scalar(scalar)) => self.scalar(out, *scalar, value),
            _ => self.write_json(out, encoder, *value),
        }
    }

    /// Lends the value's PostgreSQL text form, in the database's encoding, to `take`.
    pub fn with_literal<T>(
        &mut self,
        encoder: &Encoder,
        value: Value<'_>,
        take: impl FnOnce(&[u8], &Charset) -> T,
    ) -> T {
        const KEEP: usize = 1 << 20;
        let mut literal = std::mem::take(&mut self.literal);
        self.write_literal(&mut literal, encoder, value);
        let result = take(literal.bytes(), &self.charset);
        literal.reset(KEEP);
        self.literal = literal;
        result
    }
}

/// Writes text that is in the database's encoding as a JSON string.
#[inline(always)]
pub fn text(out: &mut Buffer, bytes: &[u8], charset: &Charset) -> Written {
    if crate::json::plain_string(out, bytes) { Ok(()) } else { escaped_text(out, bytes, charset) }
}

#[inline(never)]
fn escaped_text(out: &mut Buffer, bytes: &[u8], charset: &Charset) -> Written {
    crate::json::string(out, &charset.decode(bytes)?, charset.escapes());
    Ok(())
}

/// `"name":` after a comma, ready for any place in an object: the first comma becomes the brace.
pub fn label(name: &[u8], charset: &Charset) -> Result<crate::json::Snippet, InvalidText> {
    let mut out = Buffer::default();
    out.push(b',');
    text(&mut out, name, charset)?;
    out.push(b':');
    Ok(crate::json::Snippet::new(out.bytes()))
}

/// Ends the object whose members, each after a comma, were written from `start` on.
#[inline]
pub fn close_object(out: &mut Buffer, start: usize) {
    if out.len() == start {
        out.extend(b"{}");
    } else {
        out.set(start, b'{');
        out.push(b'}');
    }
}
