//! Names in which `*` stands for any run of characters.

use std::fmt;

use crate::TableName;

/// The literal parts, between which stand the wildcards. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob(Vec<String>);

impl Glob {
    pub fn literal(name: &str) -> Self {
        Self(vec![name.into()])
    }

    pub fn anything() -> Self {
        Self(vec![String::new(); 2])
    }

    pub(super) fn push(&mut self, character: char) {
        if let Some(last) = self.0.last_mut() {
            last.push(character);
        }
    }

    pub(super) fn push_wildcard(&mut self) {
        // A run of them means the same as one.
        if self.0.len() == 1 || self.0.last().is_some_and(|last| !last.is_empty()) {
            self.0.push(String::new());
        }
    }

    /// The one name that this matches, if it has no wildcard.
    pub fn exact(&self) -> Option<&str> {
        match &self.0[..] {
            [name] => Some(name),
            _ => None,
        }
    }

    /// As an option would need it written.
    pub fn written(&self) -> String {
        let part = |part: &String| if part.is_empty() { String::new() } else { quoted(part) };
        self.0.iter().map(part).collect::<Vec<_>>().join("*")
    }

    pub fn matches(&self, name: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.exact() == Some(name) };
        let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        // The earliest match for each part leaves the most room for those after it.
        let after = |rest: Option<_>, part: &String| Some(str::split_once(rest?, part)?.1);
        middle.iter().fold(inner, after).is_some()
    }
}

/// A name as an option would need it written.
pub(super) fn quoted(name: &str) -> String {
    let is_plain = |character| matches!(character, 'a'..='z' | '0'..='9' | '_');
    match name.chars().all(is_plain) && !name.starts_with(|first: char| first.is_ascii_digit()) {
        true => name.into(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.join("*"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub schema: Glob,
    pub table: Glob,
}

impl Pattern {
    pub fn literal(name: &TableName) -> Self {
        Self { schema: Glob::literal(&name.schema), table: Glob::literal(&name.table) }
    }

    /// Whether it is `*.*`.
    pub fn is_everything(&self) -> bool {
        self.schema.matches("") && self.table.matches("")
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.table.matches(&name.table) && self.schema.matches(&name.schema)
    }

    pub fn exact(&self) -> Option<(&str, &str)> {
        self.schema.exact().zip(self.table.exact())
    }

    pub fn exact_name(&self) -> Option<TableName> {
        self.exact().map(|(schema, table)| TableName { schema: schema.into(), table: table.into() })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\"{}.{}\"", self.schema, self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_match_in_order_and_do_not_overlap() {
        let matches =
            |glob: &str, name| Glob(glob.split('*').map(Into::into).collect()).matches(name);
        for (glob, name) in [("*", ""), ("a*", "a"), ("a*b*c", "abbc"), ("*é*", "café"), ("a", "a")]
        {
            assert!(matches(glob, name), "{glob} {name}");
        }
        for (glob, name) in
            [("a*a", "a"), ("*b*a*", "ab"), ("a", "ab"), ("a*b*b", "ab"), ("a*", "A")]
        {
            assert!(!matches(glob, name), "{glob} {name}");
        }
    }
}
