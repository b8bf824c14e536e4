//! The errors of the option `strict`, which need the catalogs.

use walfeed_core::options::Item;
use walfeed_core::plan::select::Selected;
use walfeed_core::plan::strict::{flaw, rewritten};
use walfeed_core::{Error, Result, SqlState};

use crate::pg::catalog::{self, Catalogs, TableEntry, relation};
use crate::pg::charset::Charset;
use crate::pg::expression::Predicate;

/// More would not fit in a hint.
const SHOWN_TABLES: usize = 5;

/// `owner` is the option or the feed that has the item.
#[cold]
pub(super) fn refusal<'a>(
    item: &Item,
    owner: &str,
    select: impl Fn(&[TableEntry]) -> Option<Selected<'a>>,
    charset: &Charset,
) -> Error {
    let flaw = flaw(item).unwrap_or_default();
    let message = format!("option \"strict\" refuses {owner}: the item \"{item}\" {flaw}");
    let hint = catalog::in_transaction(|| advice(item, select, charset));
    match hint {
        Ok(hint) => Error::new(SqlState::INVALID_PARAMETER_VALUE, message).hint(hint),
        Err(error) => error,
    }
}

fn advice<'a>(
    item: &Item,
    select: impl Fn(&[TableEntry]) -> Option<Selected<'a>>,
    charset: &Charset,
) -> Result<String> {
    let (mut items, mut unseen) = (Vec::new(), Vec::from_iter(item.guarded_columns()));
    for table in Catalogs::NOW.logged_tables() {
        if !item.pattern.matches(&table.named(charset).name) {
            continue;
        }
        let attributes = relation::attributes(table.oid)?;
        let decode = |each: &walfeed_core::Attribute| charset.decode_lossy(&each.name);
        let columns: Vec<_> = attributes.iter().map(decode).collect();
        unseen.retain(|name| !columns.contains(name));
        let selected = select(&Catalogs::NOW.lineage(table.oid));
        if let Some(selected) = selected.filter(|each| each.reported().oid == table.oid) {
            items.push(rewritten(&selected, &columns).to_string());
        }
    }
    items.sort_unstable();
    let more = items.len().saturating_sub(SHOWN_TABLES);
    items.truncate(SHOWN_TABLES);
    Ok(match unseen.first() {
        _ if items.is_empty() => {
            "Name each table, and list its columns: orders (id, amount).".into()
        }
        // The rewritten item would send the column that was meant.
        Some(name) => {
            format!("Correct the name \"{name}\", which no such table has, and list the columns.")
        }
        None if more > 0 => {
            format!("With today's columns, these and {more} more: {}", items.join(", "))
        }
        None => format!("With today's columns: {}", items.join(", ")),
    })
}

/// After a label is renamed, `state <> 'private'` would let its rows through.
pub(super) fn check_labels(predicate: &Predicate, charset: &Charset) -> Result<()> {
    let Some((column, label)) = predicate.missing_label() else { return Ok(()) };
    let [column, label] = [&column.name[..], label].map(|name| charset.decode_lossy(name));
    let message = format!("the enum of column \"{column}\" has no label \"{label}\"");
    Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        .detail("Under the option \"strict\", each label must exist.")
        .hint("Correct the label.")
        .of_rule())
}
