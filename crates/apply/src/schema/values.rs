//! Whether a column of the target keeps the source's values. PostgreSQL rounds, cuts and pads without an
//! error, so where the two types differ, each value is tried before it is written.

use walfeed_client::error::Error;
use walfeed_client::event::{Column, TableName};
use walfeed_client::pq::{identifier, literal};

use super::description::TargetColumn;

/// What must stay the same when a value is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// What it is equal to, as a number or a `char(n)` is whatever its trailing zeros or spaces.
    Value,
    /// Its text in the same type without a modifier.
    Precision,
    Number,
    /// Its date and time of day.
    Moment,
    Text,
}

impl TargetColumn {
    /// For a source column whose type is not the same. An enum refuses a label that it lacks.
    pub fn doubt(&self, source: &Column) -> Option<Doubt> {
        doubt(&source.base_type, &self.base_type).filter(|_| !self.is_enum && !self.is_generated)
    }
}

/// For types that are not the same. `None` if the target's keeps each value, or else refuses it.
fn doubt(source: &str, target: &str) -> Option<Doubt> {
    const INTEGERS: [&str; 3] = ["smallint", "integer", "bigint"];
    let is_limited = target.contains('(');
    let ((source, is_array), (target, are_arrays)) = (element(source), element(target));
    let both = |names: &[&str]| names.contains(&&*source) && names.contains(&&*target);
    let is_same = source == target && !source.contains('.');
    match &*target {
        "text" | "character varying" if !is_limited && (is_array || !are_arrays) => None,
        "json" => None,
        "jsonb" if source.starts_with("json") => None,
        _ if is_array != are_arrays => Some(Doubt::Text),
        _ if both(&INTEGERS) => None,
        "numeric" | "character" if is_same => Some(Doubt::Value),
        _ if is_same => Some(Doubt::Precision),
        _ if both(&[&INTEGERS[..], &["numeric", "real", "double precision"]].concat()) => {
            Some(Doubt::Number)
        }
        _ if both(&["date", "timestamp without time zone", "timestamp with time zone"]) => {
            Some(Doubt::Moment)
        }
        _ => Some(Doubt::Text),
    }
}

/// The name without its modifier, and whether it was an array's.
pub fn element(name: &str) -> (String, bool) {
    let (name, is_array) = name.strip_suffix("[]").map_or((name, false), |name| (name, true));
    let parts =
        name.split_once('(').and_then(|(start, rest)| Some((start, rest.split_once(')')?.1)));
    let bare = parts.map_or(name.into(), |(start, end)| [start, end].concat());
    (if bare.starts_with("interval ") { "interval".into() } else { bare }, is_array)
}

/// A query on `texts (v)` for a value that the column would not keep. See [`refusal`].
pub fn changed_value(
    table: &TableName,
    source: &Column,
    target: &TargetColumn,
    doubt: Doubt,
) -> String {
    let (stored, bare) = (format!("v::{}", target.type_name), &target.bare_type);
    let array = if bare.ends_with("[]") { "[]" } else { "" };
    let differs = match doubt {
        Doubt::Value => format!("{stored} <> v::{bare}"),
        Doubt::Precision => format!("format('%s', {stored}) <> format('%s', v::{bare})"),
        Doubt::Number => format!("{stored}::text::numeric{array} <> v::numeric{array}"),
        Doubt::Moment => format!("{stored}::timestamp{array} <> v::timestamp{array}"),
        Doubt::Text => format!("format('%s', {stored}) <> v"),
    };
    let (column, wider) = (identifier(&target.name), &source.base_type);
    let cure = format!(
        "ALTER TABLE {} ALTER {column} TYPE {wider} USING {column}::text::{wider};",
        table.sql()
    );
    format!(
        "SELECT {}, {}, {} FROM texts WHERE v IS NOT NULL AND {differs} LIMIT 1",
        literal(&target.name),
        literal(&target.type_name),
        literal(&cure),
    )
}

/// For the row that [`changed_value`] found.
pub fn refusal([column, of_type, cure]: [&str; 3]) -> Error {
    Error::new(format!(
        "column \"{column}\" is {of_type} in the target, where a value would be stored as another"
    ))
    .hint(format!("Nothing is lost. To give the column the source's type, run: {cure}"))
}

#[test]
fn only_what_could_change_a_value_is_doubted() {
    for (source, target, expected) in [
        ("integer", "bigint", None),
        ("uuid", "text", None),
        ("text", "character varying(3)", Some(Doubt::Text)),
        ("text", "character(3)", Some(Doubt::Text)),
        ("numeric(12,4)[]", "numeric(10,2)[]", Some(Doubt::Value)),
        ("double precision", "real", Some(Doubt::Number)),
        ("timestamp with time zone", "timestamp(0) with time zone", Some(Doubt::Precision)),
        ("timestamp(3) without time zone", "date", Some(Doubt::Moment)),
        ("public.pair", "public.pair", Some(Doubt::Text)),
    ] {
        assert_eq!(doubt(source, target), expected, "{source} as {target}");
    }
}
