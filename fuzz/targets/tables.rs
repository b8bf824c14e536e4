//! The grammar of `tables`. What it accepts, written out again in one fixed style, must mean the
//! same; and a pattern must match what a naive matcher says.

#![no_main]

use walfeed_core::options::{Glob, Item, parse_tables};
use walfeed_fuzz::truncate_name;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let Ok(items) = parse_tables(text, &truncate_name) else { return };
    let globs = || items.iter().flat_map(|item| [&item.pattern.schema, &item.pattern.table]);
    // As it is displayed, a pattern does not tell a quoted star from a wildcard.
    if input.contains(&b'"') && globs().any(|glob| glob.exact().is_none()) {
        return;
    }
    let written = list(&items, item);
    let again = parse_tables(&written, &truncate_name);
    assert_eq!(again.expect(&written), items, "{written}");
    for pattern in globs().filter(|glob| glob.exact().is_none()).take(8) {
        for name in globs().filter_map(Glob::exact).take(8) {
            assert_eq!(pattern.matches(name), matches(&pattern.to_string(), name));
        }
    }
});

fn item(item: &Item) -> String {
    let mut text = format!("{}.{}", glob(&item.pattern.schema), glob(&item.pattern.table));
    if let Some(columns) = &item.columns {
        text += &format!(" ({})", list(columns, |name| quote(name)));
    }
    if let Some(filter) = &item.filter {
        text += &format!(" WHERE ({filter}\n)");
    }
    if !item.masks.is_empty() {
        let masks = list(&item.masks, |(name, method)| format!("{} {method:?}", quote(name)));
        text += &format!(" MASK ({masks})");
    }
    if !item.except.is_empty() {
        text += &format!(" EXCEPT ({})", list(&item.except, |name| quote(name)));
    }
    text
}

fn glob(glob: &Glob) -> String {
    let with_wildcards = || glob.to_string().split('*').map(quote).collect::<Vec<_>>().join("*");
    glob.exact().map_or_else(with_wildcards, quote)
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn list<T>(items: &[T], write: impl Fn(&T) -> String) -> String {
    items.iter().map(write).collect::<Vec<_>>().join(", ")
}

/// Keeps the set of the name's prefixes that the pattern so far can match.
fn matches(pattern: &str, name: &str) -> bool {
    let mut lengths = vec![0];
    for byte in pattern.bytes() {
        lengths = match (byte, lengths.first()) {
            (b'*', Some(&shortest)) => (shortest..=name.len()).collect(),
            _ => (lengths.iter().filter(|&&len| name.as_bytes().get(len) == Some(&byte)))
                .map(|len| len + 1)
                .collect(),
        };
    }
    lengths.contains(&name.len())
}
