//! A `resync` that concerns only a part of its table, so that a reader need not load all of it.

use serde::{Deserialize, Serialize};

use crate::Oid;
use crate::json::{self, Buffer, Escapes, list};
use crate::value::number::unsigned;

/// With both lists empty, no row reads differently than before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partial {
    /// The partitions whose rows have joined the table.
    pub added: Vec<Oid>,
    /// For each partition whose rows have left it, the bounds that all of those rows, and no others,
    /// satisfy.
    pub removed: Vec<Vec<Bound>>,
}

impl Partial {
    /// As JSON, in the form that it is deserialized from.
    pub fn write(&self, out: &mut Buffer, escapes: Escapes) {
        out.extend(b"{\"added\":");
        list(out, &self.added, |out, &oid| unsigned(out, oid.into()));
        out.extend(b",\"removed\":");
        list(out, &self.removed, |out, bounds| {
            list(out, bounds, |out, bound| bound.write(out, escapes))
        });
        out.push(b'}');
    }

    /// `None` stands for the whole table.
    pub fn merge(one: &mut Option<Self>, other: Option<Self>) {
        match (one.as_mut(), other) {
            (Some(one), Some(other)) => {
                one.added.extend(other.added);
                one.removed.extend(other.removed);
            }
            _ => *one = None,
        }
    }
}

/// A partition's bound in its parent. The values are in PostgreSQL's text form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// `from` is inclusive and `to` is not. `None` is `MINVALUE` or `MAXVALUE`.
    Range { column: String, from: Option<String>, to: Option<String> },
    /// `None` is NULL.
    List { column: String, values: Vec<Option<String>> },
}

impl Bound {
    fn write(&self, out: &mut Buffer, escapes: Escapes) {
        let value = |out: &mut Buffer, value: &Option<String>| match value {
            Some(text) => json::string(out, text, escapes),
            None => out.extend(b"null"),
        };
        let is_range = matches!(self, Self::Range { .. });
        out.extend(if is_range { br#"{"range":{"column":"# } else { br#"{"list":{"column":"# });
        json::string(out, self.column(), escapes);
        match self {
            Self::Range { from, to, .. } => {
                out.extend(b",\"from\":");
                value(out, from);
                out.extend(b",\"to\":");
                value(out, to);
            }
            Self::List { values, .. } => {
                out.extend(b",\"values\":");
                list(out, values, value);
            }
        }
        out.extend(b"}}");
    }

    pub fn column(&self) -> &str {
        let (Self::Range { column, .. } | Self::List { column, .. }) = self;
        column
    }
}

#[test]
fn what_is_written_reads_back() {
    let range = Bound::Range { column: "a\"b".into(), from: None, to: Some("5".into()) };
    let list = Bound::List { column: "c".into(), values: vec![Some("é\n".into()), None] };
    let partial = Partial { added: vec![7, 8], removed: vec![vec![range, list], Vec::new()] };
    let json = Buffer::collect(|out| partial.write(out, Escapes::LineBreaks));
    assert_eq!(serde_json::from_slice::<Partial>(&json).unwrap(), partial);
}
