//! wal2json's lists: items between commas, in which a backslash protects the next byte.

/// The offset of the first byte that `is_wanted` and is not protected.
fn find(text: &[u8], is_wanted: impl Fn(u8) -> bool) -> Option<usize> {
    let mut is_protected = false;
    text.iter().position(|&byte| {
        let found = !is_protected && is_wanted(byte);
        is_protected = !is_protected && byte == b'\\';
        found
    })
}

/// The items, with their backslashes. `None` if a space stands within one.
fn split(text: &[u8]) -> Option<Vec<&[u8]>> {
    let mut items = Vec::new();
    let mut rest = text.trim_ascii_start();
    if rest.is_empty() {
        return Some(items);
    }
    loop {
        let end = find(rest, |byte| byte == b',' || byte.is_ascii_whitespace());
        let (item, after) = rest.split_at(end.unwrap_or(rest.len()));
        items.push(item);
        match after.trim_ascii_start() {
            [] => return Some(items),
            [b',', next @ ..] => rest = next.trim_ascii_start(),
            _ => return None,
        }
    }
}

/// `None` also if an item is empty.
pub(super) fn words(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    split(text)?.into_iter().map(|item| (!item.is_empty()).then(|| item.to_vec())).collect()
}

/// An item counts for the number that it starts with, and for nothing if it starts with none.
pub(super) fn origins(text: &[u8]) -> Option<Vec<u16>> {
    let number = |item: &[u8]| {
        let digits = item.strip_prefix(b"+").unwrap_or(item);
        let len = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
        str::from_utf8(&digits[..len]).ok()?.parse().ok()
    };
    Some(split(text)?.into_iter().filter_map(number).collect())
}

pub(super) fn tables(text: &[u8]) -> Option<Vec<TablePattern>> {
    let pattern = |item: &Vec<u8>| {
        let dot = find(item, |byte| byte == b'.')?;
        Some(TablePattern([&item[..dot], &item[dot + 1..]].map(name)))
    };
    words(text)?.iter().map(pattern).collect()
}

/// `None` for a lone `*`, the only wildcard.
fn name(written: &[u8]) -> Option<Vec<u8>> {
    if written == b"*" {
        return None;
    }
    let mut name = Vec::new();
    let mut bytes = written.iter();
    while let Some(byte) = bytes.next() {
        name.extend(if *byte == b'\\' { bytes.next() } else { Some(byte) });
    }
    Some(name)
}

/// A schema and a table, in the database's encoding. `None` matches any.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TablePattern([Option<Vec<u8>>; 2]);

impl TablePattern {
    pub(super) const ANY: Self = Self([None, None]);

    /// Every pattern that matches this table.
    pub(super) fn matching([schema, table]: [&[u8]; 2]) -> [Self; 4] {
        let (schema, table) = (Some(schema), Some(table));
        [[schema, table], [schema, None], [None, table], [None, None]]
            .map(|parts| Self(parts.map(|part| part.map(Into::into))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backslash_protects_what_would_be_special() {
        let list = tables(br" a\.b.c\,\ \\d , \*.* ").unwrap();
        let matches = |index: usize, name| TablePattern::matching(name).contains(&list[index]);
        assert!(matches(0, [b"a.b", br"c, \d"]));
        assert!(matches(1, [b"*", b"any"]) && !matches(1, [b"any", b"any"]));
    }

    #[test]
    fn a_table_needs_its_schema_and_no_item_is_empty() {
        for text in ["t", r"s\.t", "s.t,", ",s.t", "s.t u"] {
            assert_eq!(tables(text.as_bytes()), None, "{text}");
        }
        assert_eq!(tables(b" "), Some(Vec::new()));
    }
}
