//! The fields of `insert`, `update`, `delete` and `read` events.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A row event under the option `values=text`, where every value is a string or null.
#[derive(Deserialize)]
pub struct TextRow<'a> {
    #[serde(borrow)]
    pub schema: Text<'a>,
    pub table: Text<'a>,
    pub key: Option<Fields<'a>>,
    pub old: Option<Fields<'a>>,
    #[serde(default)]
    pub new: Fields<'a>,
    /// The TOASTed columns that the update did not touch, whose values are not in the WAL.
    #[serde(default)]
    pub unchanged: Vec<String>,
}

/// Borrowed from the event, unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Column names and values, in the table's order.
#[derive(Default)]
pub struct Fields<'a>(pub Vec<(Text<'a>, Option<Text<'a>>)>);

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::with_capacity(16)))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a row")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
