//! Enum labels, which the source adds and renames without sending any event.

use std::collections::{BTreeSet, HashMap};

/// A row of the source's `pg_enum`.
pub struct Label {
    /// The column type that is, or contains, the enum.
    pub column_type: String,
    pub enum_name: String,
    /// It survives `ALTER TYPE ... RENAME VALUE`.
    pub oid: String,
    pub text: String,
}

/// `ALTER TYPE ... ADD VALUE`
#[derive(Debug, PartialEq)]
pub struct AddValue<'a> {
    pub label: &'a str,
    pub position: Position<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position<'a> {
    Before(&'a str),
    After(&'a str),
    /// The enum is empty.
    Last,
}

/// Adds the labels of one enum that the target lacks, each in its place in the source's order.
pub fn missing_labels<'a>(at_source: &'a [Label], in_target: &'a [String]) -> Vec<AddValue<'a>> {
    let mut position = in_target.first().map_or(Position::Last, |first| Position::Before(first));
    let mut steps = Vec::new();
    for Label { text, .. } in at_source {
        if !in_target.contains(text) {
            steps.push(AddValue { label: text, position });
        }
        position = Position::After(text);
    }
    steps
}

/// The column types in which a label has been renamed. `known` has the earlier texts, by OID.
pub fn types_with_renamed_labels<'a>(
    at_source: &'a [Label],
    known: &HashMap<&str, &str>,
) -> BTreeSet<&'a str> {
    let is_renamed = |label: &&Label| known.get(&*label.oid).is_some_and(|&was| was != label.text);
    at_source.iter().filter(is_renamed).map(|label| &*label.column_type).collect()
}

#[cfg(test)]
mod tests {
    use super::Position::*;
    use super::*;

    /// Their OIDs count from 1.
    fn labels(texts: &[&str]) -> Vec<Label> {
        let label = |(&text, oid): (&&str, u32)| Label {
            column_type: "public.mood[]".into(),
            enum_name: "public.mood".into(),
            oid: oid.to_string(),
            text: text.into(),
        };
        texts.iter().zip(1..).map(label).collect()
    }

    #[test]
    fn missing_labels_keep_the_order_of_the_source() {
        let add = |label, position| AddValue { label, position };
        let at_source = labels(&["a", "b", "c", "d"]);
        assert_eq!(
            missing_labels(&at_source, &["c".into(), "local".into()]),
            [add("a", Before("c")), add("b", After("a")), add("d", After("c"))]
        );
        assert_eq!(missing_labels(&at_source[..2], &[]), [add("a", Last), add("b", After("a"))]);
        assert_eq!(missing_labels(&at_source[..1], &["a".into()]), []);
    }

    #[test]
    fn a_rename_is_told_from_an_addition_by_the_oid() {
        let known = HashMap::from([("1", "sad")]);
        assert!(types_with_renamed_labels(&labels(&["sad", "glad"]), &known).is_empty());
        let renamed = labels(&["glum", "sad"]);
        assert_eq!(types_with_renamed_labels(&renamed, &known), ["public.mood[]"].into());
    }
}
