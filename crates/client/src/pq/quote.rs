//! Quoting, for statements that cannot take parameters.

/// A name in SQL or in a replication command.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string in SQL, whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Names and values in turn, as the extension's variadic functions take options.
pub fn literal_pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let literals = pairs.flat_map(|(name, value)| [literal(name), literal(value)]);
    literals.collect::<Vec<_>>().join(", ")
}
