//! Typed values to text: [`json`] as `to_json` gives them, and [`literal`] as their output functions
//! do. The encoders for each family of types are in `walfeed_core::value`.

mod json;
mod literal;

use walfeed_core::json::{Buffer, plain_string, string};
use walfeed_core::options::Style;
use walfeed_core::value::jsonb;

use crate::pg::catalog::types::Labels;
use crate::pg::charset::{Charset, InvalidText};

pub type Written = Result<(), InvalidText>;

/// Writes values, and holds what that needs from one row to the next.
pub struct Values {
    pub charset: Charset,
    pub labels: Labels,
    pub style: Style,
    literal: Buffer,
    open_containers: Vec<jsonb::Container>,
}

impl Values {
    pub fn new(charset: Charset, style: Style) -> Self {
        let (labels, literal, open_containers) = Default::default();
        Self { charset, labels, style, literal, open_containers }
    }
}

/// Writes text that is in the database's encoding as a JSON string.
#[inline(always)]
fn text(out: &mut Buffer, bytes: &[u8], charset: &Charset) -> Written {
    if plain_string(out, bytes) { Ok(()) } else { escaped_text(out, bytes, charset) }
}

#[inline(never)]
fn escaped_text(out: &mut Buffer, bytes: &[u8], charset: &Charset) -> Written {
    string(out, &charset.decode(bytes)?, charset.escapes());
    Ok(())
}
