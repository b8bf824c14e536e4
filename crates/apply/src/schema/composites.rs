//! Composite types, whose attributes the source changes without sending any event. The text of a
//! value lists them by position, so the target would take them under the wrong names.

use std::collections::{BTreeSet, HashMap};

use walfeed_client::error::{Error, Result};

#[derive(PartialEq)]
pub struct Composite {
    /// The column type that is, or contains, the composite.
    pub column_type: String,
    pub name: String,
    pub oid: String,
    /// The names of its attributes in order, as an array literal.
    pub fields: String,
    pub dropped_fields: u32,
}

/// Refuses a type that both sides have, with different attributes.
pub fn refuse_other_fields(at_source: &[Composite], in_target: &[Composite]) -> Result<()> {
    for Composite { name, fields, .. } in at_source {
        let differs = |ours: &&Composite| ours.name == *name && ours.fields != *fields;
        if let Some(ours) = in_target.iter().find(differs) {
            return Err(Error::new(format!(
                "type {name} has the fields {fields} at the source, and {} in the target",
                ours.fields
            ))
            .hint("Alter it in the target, and run again."));
        }
    }
    Ok(())
}

/// The column types in which an attribute has been dropped. `known` has the earlier counts, by OID.
///
/// Only a drop moves the other attributes. After an addition, the target itself refuses an older
/// value for having too few.
pub fn types_with_dropped_fields<'a>(
    at_source: &'a [Composite],
    known: &HashMap<String, u32>,
) -> BTreeSet<&'a str> {
    let has_lost_one =
        |each: &&Composite| each.dropped_fields > known.get(&each.oid).copied().unwrap_or(0);
    at_source.iter().filter(has_lost_one).map(|each| &*each.column_type).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(fields: &str, dropped_fields: u32) -> [Composite; 1] {
        let [column_type, name, oid, fields] = ["s.p[]", "s.p", "7", fields].map(String::from);
        [Composite { column_type, name, oid, fields, dropped_fields }]
    }

    #[test]
    fn attributes_must_agree_in_name_and_order() {
        let at_source = point("{x,y}", 1);
        assert!(refuse_other_fields(&at_source, &point("{x,y}", 0)).is_ok());
        assert!(refuse_other_fields(&at_source, &[]).is_ok());
        assert_eq!(
            refuse_other_fields(&at_source, &point("{y,x}", 0)).unwrap_err().message,
            "type s.p has the fields {x,y} at the source, and {y,x} in the target"
        );
    }

    #[test]
    fn only_a_new_drop_counts() {
        let (at_source, known) = (point("{x}", 2), |count| HashMap::from([("7".into(), count)]));
        assert!(types_with_dropped_fields(&at_source, &known(2)).is_empty());
        assert_eq!(types_with_dropped_fields(&at_source, &known(1)), ["s.p[]"].into());
        assert_eq!(types_with_dropped_fields(&at_source, &HashMap::new()), ["s.p[]"].into());
    }
}
