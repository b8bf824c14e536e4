//! The option `strict`: a selection says what to send, so that nothing which comes later is sent.

use super::select::Selected;
use crate::options::{Item, Items, Pattern};
use crate::{Error, SqlState};

/// What keeps an item from being strict, if anything does.
pub fn flaw(item: &Item) -> Option<String> {
    match &item.columns {
        _ if item.pattern.exact().is_none() => Some("has a wildcard".into()),
        None => Some("does not list its columns".into()),
        // If the name is misspelt, the column that was meant goes bare.
        Some(listed) => item
            .guarded_columns()
            .find(|column| !listed.contains(column))
            .map(|column| format!("hides column \"{column}\", which is not in its list")),
    }
}

/// The index of the first item that `strict` refuses.
pub fn first_flawed(items: &Items) -> Option<usize> {
    items.iter().position(|item| flaw(item).is_some())
}

/// A strict item that sends what all the rules together send of a table with these columns.
pub fn rewritten(selected: &Selected, columns: &[String]) -> Item {
    let kept: Vec<_> = columns.iter().filter(|name| selected.keeps(name)).cloned().collect();
    let masks = kept.iter().filter_map(|name| Some((name.clone(), selected.mask(name)?))).collect();
    let filter = match &selected.filters()[..] {
        [] => None,
        [only] => Some((*only).into()),
        several => Some(format!("({}\n)", several.join("\n) AND ("))),
    };
    let pattern = Pattern::literal(&selected.reported().name);
    Item { pattern, columns: Some(kept), except: Vec::new(), masks, filter }
}

/// A warning for a list that hides columns, and yet would send them under another name.
pub fn fails_open(items: &Items) -> Option<Error> {
    let hides_by_name = |item: &&Item| item.guarded_columns().next().is_some();
    let hides_columns = |item: &Item| item.columns.is_some() || hides_by_name(&item);
    let unlisted = items.iter().filter(hides_by_name).find(|item| item.columns.is_none());
    let wildcard = items.iter().find(|item| item.pattern.exact().is_none());
    let message = match (unlisted, wildcard) {
        (Some(item), _) => format!("a new or renamed column of {} would be sent", item.pattern),
        (None, Some(item)) if items.iter().any(hides_columns) => {
            format!("a copy of a table would be sent whole if it matches {}", item.pattern)
        }
        _ => return None,
    };
    Some(Error::new(SqlState::WARNING, message).hint(
        "For private data use strict=on, which sends only what is named. With strict=off, this warning goes.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::parse_tables;

    fn parse(text: &str) -> Items {
        parse_tables(text, &str::to_owned).unwrap().into()
    }

    #[test]
    fn an_item_names_its_table_and_every_column_that_it_speaks_of() {
        for (text, expected) in [
            ("t (a, b) EXCEPT (b) MASK (a hash) WHERE (c)", None),
            (r#""t*" (a)"#, None),
            ("t* (a)", Some("wildcard")),
            ("*.t (a)", Some("wildcard")),
            ("t EXCEPT (a)", Some("does not list")),
            ("t (email) MASK (emial hash)", Some("\"emial\"")),
            ("t (a) EXCEPT (b)", Some("\"b\"")),
        ] {
            let found = flaw(&parse(text)[0]);
            assert_eq!(found.is_some(), expected.is_some(), "{text}");
            assert!(found.unwrap_or_default().contains(expected.unwrap_or_default()), "{text}");
        }
    }

    #[test]
    fn only_a_list_that_hides_columns_can_fail_open() {
        for (text, expected) in [
            ("*.*, t WHERE (a)", false),
            ("t (a) MASK (a hash), u", false),
            ("t MASK (a hash)", true),
            ("t (a), u EXCEPT (b)", true),
            ("t (a), public.*", true),
        ] {
            assert_eq!(fails_open(&parse(text)).is_some(), expected, "{text}");
        }
    }
}
