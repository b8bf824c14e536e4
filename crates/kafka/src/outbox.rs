//! The outbox: messages, or a table's new rows, that say which record they are to become.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use walfeed_client::error::Result;
use walfeed_client::event::{Event, Members, Relation, unquote};

use crate::output::{Emit, Output, RowParts, Subject};

/// Why an entry is no record.
pub type Malformed = &'static str;

const NAMES: [&str; 4] = ["topic", "key", "payload", "headers"];

/// An entry's values, in the order of [`NAMES`]. The outer `None` is one that is missing.
#[derive(Default)]
pub struct Entry<'a>([Option<Option<Cow<'a, [u8]>>>; 4]);

impl<'a> Entry<'a> {
    /// `content` is `None` if `max-value-bytes` left it out.
    pub fn of_message(content: Option<&'a [u8]>) -> std::result::Result<Self, Malformed> {
        let content = content.ok_or("it is longer than max-value-bytes")?;
        let mut entry = Self::default();
        for (name, json) in pairs(content).ok_or("it is not a JSON object")? {
            if let Some(at) = NAMES.iter().position(|each| *each == name) {
                entry.0[at] = Some(bare(json.get().as_bytes())?);
            }
        }
        Ok(entry)
    }

    /// The outer error is the sink's own.
    pub fn send(&self, prefix: &str, emit: Emit) -> Result<std::result::Result<(), Malformed>> {
        let [topic, key, payload, headers] =
            self.0.each_ref().map(|value| Some(value.as_ref()?.as_deref()));
        let topic = topic.flatten().and_then(|topic| str::from_utf8(topic).ok());
        let Some(topic) = topic.filter(|topic| !topic.is_empty()) else {
            return Ok(Err("it has no topic"));
        };
        let Some(value) = payload else { return Ok(Err("it has no payload")) };
        let Some(headers) = headers.flatten().map_or(Some(Vec::new()), pairs) else {
            return Ok(Err("its headers are not a JSON object"));
        };
        if headers.iter().any(|(name, _)| name.contains('\0')) {
            return Ok(Err("the name of a header has a NUL"));
        }
        let values: std::result::Result<Vec<_>, _> =
            headers.iter().map(|(_, json)| bare(json.get().as_bytes())).collect();
        let values = match values {
            Ok(values) => values,
            Err(cause) => return Ok(Err(cause)),
        };
        let names = headers.iter().map(|(name, _)| &**name);
        let headers: Vec<_> = names.zip(values.iter().map(Option::as_deref)).collect();
        let subject = Subject::Outbox { prefix, topic };
        emit(&Output { key: key.flatten(), value, headers: &headers, ..Output::new(subject, &[]) })
            .map(Ok)
    }
}

/// The types of an outbox table's columns, by which its rows are read under any option `values`.
pub struct Columns {
    base_types: HashMap<String, String>,
    are_texts: bool,
}

impl Columns {
    pub fn new(relation: Event, are_texts: bool) -> Result<Self> {
        let columns = relation.parse::<Relation>()?.columns.into_iter();
        Ok(Self {
            base_types: columns.map(|each| (each.name, each.base_type)).collect(),
            are_texts,
        })
    }

    pub fn entry<'a>(&self, insert: Event<'a>) -> std::result::Result<Entry<'a>, Malformed> {
        let (mut entry, row) =
            (Entry::default(), Members::of(RowParts::of(insert).new.unwrap_or_default()));
        for (value, name) in entry.0.iter_mut().zip(NAMES) {
            let Some(base_type) = self.base_types.get(name) else { continue };
            let json = row.clone().get(format!("\"{name}\"").as_bytes());
            let text = bare(json.ok_or("a value of it is longer than max-value-bytes")?)?;
            *value = Some(match (text, &**base_type) {
                (Some(text), "bytea") => {
                    text.get(2..).and_then(|hex| hex_simd::decode_to_vec(hex).ok()).map(Cow::Owned)
                }
                (Some(text), "json" | "jsonb") if self.are_texts => {
                    bare(text.trim_ascii())?.map(|json| json.into_owned().into())
                }
                (text, _) => text,
            });
        }
        Ok(entry)
    }
}

/// A string without its quotes, nothing for a null, and any other value as it was written.
fn bare(json: &[u8]) -> std::result::Result<Option<Cow<'_, [u8]>>, Malformed> {
    Ok(match json {
        b"null" => None,
        [b'"', ..] => Some(
            unquote(json)
                .ok_or("it has half of a surrogate pair")?
                .into_owned()
                .into_bytes()
                .into(),
        ),
        _ => Some(json.into()),
    })
}

/// The members of an object that anyone may have written, in their order and with any repeats.
fn pairs(json: &[u8]) -> Option<Vec<(String, &RawValue)>> {
    struct Pairs;
    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(
            self,
            mut map: M,
        ) -> std::result::Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    let pairs = reader.deserialize_map(Pairs).ok()?;
    reader.end().ok().map(|()| pairs)
}
