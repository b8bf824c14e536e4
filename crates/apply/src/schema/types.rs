//! The statements that make a type of the target follow the source's. A domain's constraints and default
//! are left out: they are the source's SQL, and its values have already passed them.

use walfeed_client::event::{TypeDefinition, TypeKind};
use walfeed_client::pq::{identifier, literal};

/// Begins the name of a type whose own name another has taken, until no column needs it.
pub const REPLACED: &str = "walfeed_replaced_";

type Fields = [Option<(String, String)>];

pub fn create_statement(new: &TypeDefinition) -> String {
    let name = new.sql();
    match &new.kind {
        TypeKind::Domain(base) => format!("CREATE DOMAIN {name} AS {base}"),
        TypeKind::Range(subtype, schema, multirange) => format!(
            "CREATE TYPE {name} AS RANGE (subtype = {subtype}, multirange_type_name = {}.{})",
            identifier(schema),
            identifier(multirange)
        ),
        TypeKind::Enum(labels) => {
            let labels: Vec<_> = texts(labels).map(literal).collect();
            format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", "))
        }
        TypeKind::Composite(fields) => {
            let fields =
                fields.iter().flatten().map(|(name, of)| format!("{} {of}", identifier(name)));
            format!("CREATE TYPE {name} AS ({})", fields.collect::<Vec<_>>().join(", "))
        }
    }
}

/// The types that the target must have first.
pub fn parts(new: &TypeDefinition) -> Vec<&str> {
    match &new.kind {
        TypeKind::Domain(part) | TypeKind::Range(part, ..) => vec![part],
        TypeKind::Composite(fields) => fields.iter().flatten().map(|(_, part)| &**part).collect(),
        TypeKind::Enum(_) => Vec::new(),
    }
}

/// How to get from one definition of a type to the next.
#[derive(Debug, Default, PartialEq)]
pub struct Transition {
    /// Each follows `ALTER TYPE name`.
    pub actions: Vec<String>,
    /// Whether values that were stored before now read differently.
    pub changes_values: bool,
    /// Whether `actions` do to those values what the source did.
    pub is_faithful: bool,
}

/// `present` is the target's. `None` if `new` is older than `known`, in a way that cannot be undone.
pub fn transition(
    known: &TypeKind,
    new: &TypeKind,
    present: Option<&TypeKind>,
) -> Option<Transition> {
    match (known, new, present) {
        (TypeKind::Enum(known), TypeKind::Enum(new), Some(TypeKind::Enum(present))) => {
            Some(rename_labels(known, new, present))
        }
        (TypeKind::Enum(known), TypeKind::Enum(new), _) => Some(rename_labels(known, new, &[])),
        (TypeKind::Composite(known), TypeKind::Composite(new), present) => {
            let has = |fields| matches!(present, Some(TypeKind::Composite(it)) if names(it).eq(names(fields)));
            let transition = alter_fields(known, new)?;
            // What has been added by hand is as good. After a drop, the names do not tell what was done.
            let is_faithful =
                has(new) && known.iter().zip(new).all(|(old, new)| old.is_some() == new.is_some());
            Some(if has(known) {
                transition
            } else {
                Transition { actions: Vec::new(), is_faithful, ..transition }
            })
        }
        _ => Some(Transition::default()),
    }
}

fn rename_labels(
    known: &[(u32, String)],
    new: &[(u32, String)],
    present: &[(u32, String)],
) -> Transition {
    let renamed = |(id, to): &(u32, String)| {
        let (_, from) = known.iter().find(|(each, from)| each == id && from != to)?;
        Some((literal(from), literal(&format!("walfeed_renaming_{id}")), literal(to)))
    };
    let renames: Vec<_> = new.iter().filter_map(renamed).collect();
    let has = |label: &String| texts(present).any(|each| literal(each) == *label);
    let is_freed = |label: &String| renames.iter().any(|(from, ..)| from == label);
    let is_faithful = renames.iter().all(|(from, _, to)| has(from) && (!has(to) || is_freed(to)));
    // Two labels may have swapped their texts.
    let away = renames.iter().map(|(from, interim, _)| format!("RENAME VALUE {from} TO {interim}"));
    let back = renames.iter().map(|(_, interim, to)| format!("RENAME VALUE {interim} TO {to}"));
    let actions = away.chain(back).filter(|_| is_faithful).collect();
    Transition { actions, changes_values: !renames.is_empty(), is_faithful }
}

fn alter_fields(known: &Fields, new: &Fields) -> Option<Transition> {
    let (mut drops, mut away, mut back, mut additions) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    if new.len() < known.len() {
        return None;
    }
    for (number, field) in new.iter().enumerate() {
        match (known.get(number), field) {
            (Some(None), Some(_)) => return None,
            (Some(Some((name, _))), None) => {
                drops.push(format!("DROP ATTRIBUTE {}", identifier(name)))
            }
            (Some(Some((from, _))), Some((to, _))) if from != to => {
                away.push(format!(
                    "RENAME ATTRIBUTE {} TO walfeed_renaming_{number}",
                    identifier(from)
                ));
                back.push(format!(
                    "RENAME ATTRIBUTE walfeed_renaming_{number} TO {}",
                    identifier(to)
                ));
            }
            (None, Some((name, of))) => {
                additions.push(format!("ADD ATTRIBUTE {} {of}", identifier(name)))
            }
            _ => {}
        }
    }
    let changes_values = !(drops.is_empty() && additions.is_empty());
    Some(Transition {
        actions: [drops, away, back, additions].concat(),
        changes_values,
        is_faithful: true,
    })
}

/// What to remember: `new`, with the labels that only a later definition has.
pub fn merged(known: Option<&TypeDefinition>, new: &TypeDefinition) -> TypeDefinition {
    let mut merged = new.clone();
    if let (Some(TypeKind::Enum(known)), TypeKind::Enum(labels)) =
        (known.map(|it| &it.kind), &mut merged.kind)
    {
        let is_later = |(id, _): &&(u32, String)| labels.iter().all(|(each, _)| each != id);
        let later: Vec<_> = known.iter().filter(is_later).cloned().collect();
        labels.extend(later);
    }
    merged
}

/// How the target's type of the same name compares with the source's.
#[derive(Debug, PartialEq)]
pub enum Likeness {
    /// Once it has been given these labels, by actions for `ALTER TYPE`.
    Same(Vec<String>),
    /// It may keep the values or not, so each must be tried.
    Other,
    OtherOrder,
    /// A value lists its fields by position, so it would put them under the wrong names.
    OtherFields,
}

pub fn likeness(new: &TypeKind, present: &TypeKind) -> Likeness {
    match (new, present) {
        (TypeKind::Enum(new), TypeKind::Enum(present)) => {
            let common =
                |one, other| texts(one).filter(move |it| texts(other).any(|each| each == *it));
            match common(new, present).eq(common(present, new)) {
                true => Likeness::Same(add_labels(new, present)),
                false => Likeness::OtherOrder,
            }
        }
        (TypeKind::Composite(new), TypeKind::Composite(present))
            if names(new).ne(names(present)) =>
        {
            Likeness::OtherFields
        }
        (TypeKind::Composite(new), TypeKind::Composite(present))
            if new.iter().flatten().eq(present.iter().flatten()) =>
        {
            Likeness::Same(Vec::new())
        }
        (TypeKind::Domain(new), TypeKind::Domain(present))
        | (TypeKind::Range(new, ..), TypeKind::Range(present, ..))
            if new == present =>
        {
            Likeness::Same(Vec::new())
        }
        _ => Likeness::Other,
    }
}

/// Each goes to its place in the source's order.
fn add_labels(new: &[(u32, String)], present: &[(u32, String)]) -> Vec<String> {
    let mut place = texts(present).next().map(|first| format!("BEFORE {}", literal(first)));
    let mut actions = Vec::new();
    for label in texts(new) {
        if texts(present).all(|each| each != label) {
            actions.push(format!(
                "ADD VALUE IF NOT EXISTS {} {}",
                literal(label),
                place.unwrap_or_default()
            ));
        }
        place = Some(format!("AFTER {}", literal(label)));
    }
    actions
}

/// An enum's labels or a composite's fields, for a message.
pub fn members(kind: &TypeKind) -> String {
    let members: Vec<_> = match kind {
        TypeKind::Enum(labels) => texts(labels).collect(),
        TypeKind::Composite(fields) => names(fields).collect(),
        TypeKind::Domain(_) | TypeKind::Range(..) => Vec::new(),
    };
    format!("{{{}}}", members.join(","))
}

fn texts(labels: &[(u32, String)]) -> impl Iterator<Item = &str> {
    labels.iter().map(|(_, text)| &**text)
}

fn names(fields: &Fields) -> impl Iterator<Item = &str> {
    fields.iter().flatten().map(|(name, _)| &**name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The OIDs count from 1.
    fn labels(texts: &str) -> TypeKind {
        TypeKind::Enum((1..).zip(texts.split(' ').map(String::from)).collect())
    }

    /// `-` is a dropped one.
    fn fields(names: &str) -> TypeKind {
        let field = |name: &str| (name != "-").then(|| (name.into(), "integer".into()));
        TypeKind::Composite(names.split(' ').map(field).collect())
    }

    #[test]
    fn missing_labels_keep_the_order_of_the_source() {
        let added = ["E'a' BEFORE E'c'", "E'b' AFTER E'a'", "E'd' AFTER E'c'"];
        let added = added.map(|each| format!("ADD VALUE IF NOT EXISTS {each}"));
        assert_eq!(likeness(&labels("a b c d"), &labels("c local")), Likeness::Same(added.into()));
        assert_eq!(likeness(&labels("a b c"), &labels("c a")), Likeness::OtherOrder);
    }

    #[test]
    fn a_label_is_renamed_only_where_its_new_text_is_free() {
        let rename =
            |present| transition(&labels("a b"), &labels("b a"), Some(&labels(present))).unwrap();
        assert_eq!(rename("a b").actions.len(), 4);
        let blocked = transition(&labels("a"), &labels("b"), Some(&labels("a b"))).unwrap();
        assert_eq!(blocked, Transition { changes_values: true, ..Transition::default() });
        assert!(!rename("a").is_faithful);
    }

    #[test]
    fn fields_go_by_their_numbers() {
        let alter = |known, new| transition(&fields(known), &fields(new), Some(&fields(known)));
        assert_eq!(
            alter("a b", "a - b").unwrap().actions,
            ["DROP ATTRIBUTE \"b\"", "ADD ATTRIBUTE \"b\" integer"]
        );
        assert!(!alter("a b", "b a").unwrap().changes_values);
        assert_eq!((alter("a -", "a b"), alter("a b", "a")), (None, None));
    }
}
