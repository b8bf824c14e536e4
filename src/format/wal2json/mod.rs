//! wal2json's two formats, byte for byte: an object for each transaction, or one for each row.

mod table;
mod text;
mod value;
pub mod version1;
pub mod version2;

use std::rc::Rc;

use table::Table;
pub use value::Encoders;

use crate::error::Result;
use crate::json::Buffer;
use crate::options::wal2json::{Style, Version};
use crate::pg::catalog::TableEntry;
use crate::pg::datum::Cell;
use crate::pg::decoding::Action;
use crate::pg::reader;
use crate::plan::Plan;
use crate::value::write_lsn;

/// A change that passed the filters, as what it is reported.
pub struct Row<'a> {
    pub action: Action,
    /// For an insert or an update.
    pub new: Option<&'a [Cell<'a>]>,
    /// For an update or a delete: the cells that hold the row's identity before it.
    pub old: Option<&'a [Cell<'a>]>,
}

/// A table with the constant parts of its records ready to copy.
pub enum Template {
    One(version1::Template),
    Two(version2::Template),
}

impl Template {
    pub fn new(plan: Rc<Plan>, reported: &TableEntry, style: &Style) -> Result<Self> {
        let table = Table::new(plan, reported, style)?;
        Ok(match style.version {
            Version::One => Self::One(version1::Template::new(table, style)),
            Version::Two => Self::Two(version2::Template::new(table, style)),
        })
    }
}

fn write_time(out: &mut Buffer, micros: i64) {
    text::string(out, &reader::timestamp_text(micros));
}

/// Content that is no text is written as a `bytea` literal. wal2json would cut it at its first zero
/// byte, and `\u0000` would stop a reader that casts each record to `jsonb`.
fn write_content(out: &mut Buffer, content: &[u8]) {
    if reader::is_text(content) {
        return text::string(out, content);
    }
    out.extend(br#""\\x"#);
    crate::value::hex(out, content);
    out.push(b'"');
}
