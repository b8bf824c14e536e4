//! Topic names from templates such as `{schema}.{table}`.

use std::fmt::Write;

const MAX_NAME_BYTES: usize = 249;

#[derive(Clone)]
pub struct Template {
    parts: Vec<Part>,
    /// Whether a character that Kafka does not allow becomes a bare `_`, as in Debezium.
    is_lossy: bool,
}

#[derive(Clone)]
enum Part {
    Letter(char),
    /// An index into the names that the template may use.
    Placeholder(usize),
}

impl Template {
    /// It may use `{schema}` and `{table}`, which `fill` takes in that order.
    pub fn for_tables(text: &str) -> Result<Self, String> {
        Self::parse(text, &["schema", "table"])
    }

    /// It may use `{prefix}` and `{topic}`.
    pub fn for_messages(text: &str) -> Result<Self, String> {
        Self::parse(text, &["prefix", "topic"])
    }

    /// For a topic that is named outright.
    pub fn check_name(text: &str) -> Result<String, String> {
        let is_valid = Self::parse(text, &[]).is_ok_and(|template| template.fill(&[]) == text);
        is_valid.then(|| text.into()).ok_or_else(|| {
            format!("use up to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' and '-'")
        })
    }

    /// `prefix` has only the characters that Kafka allows.
    pub(crate) fn of_debezium(prefix: &str) -> Self {
        let names =
            [Part::Letter('.'), Part::Placeholder(0), Part::Letter('.'), Part::Placeholder(1)];
        Self { parts: prefix.chars().map(Part::Letter).chain(names).collect(), is_lossy: true }
    }

    pub(crate) fn uses(&self, placeholder: usize) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Placeholder(each) if *each == placeholder))
    }

    fn parse(text: &str, names: &[&str]) -> Result<Self, String> {
        let placeholders: Vec<_> = names.iter().map(|name| format!("{{{name}}}")).collect();
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some(first) = rest.bytes().next() {
            if let Some(index) = placeholders.iter().position(|each| rest.starts_with(each)) {
                parts.push(Part::Placeholder(index));
                rest = &rest[placeholders[index].len()..];
            } else if is_allowed(first) {
                parts.push(Part::Letter(first.into()));
                rest = &rest[1..];
            } else {
                break;
            }
        }
        if parts.is_empty() || !rest.is_empty() {
            let placeholders = placeholders.join(", ");
            return Err(format!("use {placeholders}, ASCII letters, digits, '.', '_' and '-'"));
        }
        Ok(Self { parts, is_lossy: false })
    }

    /// Always a name that Kafka accepts: each other byte of a value becomes `_` and its hex.
    pub(crate) fn fill(&self, values: &[&str]) -> String {
        let mut name = String::with_capacity(64);
        for part in &self.parts {
            match *part {
                Part::Letter(letter) => name.push(letter),
                Part::Placeholder(index) if self.is_lossy => {
                    let allowed = |unit| u8::try_from(unit).ok().filter(|&byte| is_allowed(byte));
                    let units = values[index].encode_utf16();
                    name.extend(units.map(|unit| allowed(unit).map_or('_', char::from)));
                }
                Part::Placeholder(index) => values[index].bytes().for_each(|byte| match byte {
                    _ if is_allowed(byte) => name.push(byte.into()),
                    _ => _ = write!(name, "_{byte:02X}"),
                }),
            }
        }
        if matches!(&*name, "" | "." | "..") {
            name.insert(0, '_');
        }
        name.truncate(MAX_NAME_BYTES);
        name
    }
}

/// Kafka refuses to have two topics for which this is equal.
pub fn collision_key(topic: &str) -> String {
    topic.replace('.', "_")
}

pub fn is_allowed(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_valid_topic() {
        let template = Template::parse("{a}", &["a"]).unwrap();
        for (value, topic) in [("{a} é\0", "_7Ba_7D_20_C3_A9_00"), ("", "_"), ("..", "_..")] {
            assert_eq!(template.fill(&[value]), topic);
        }
        assert_eq!(template.fill(&[&"é".repeat(100)]).len(), MAX_NAME_BYTES);
    }

    #[test]
    fn a_template_with_a_mistake_is_refused() {
        for text in ["", "{b}", "{a", "x y", "é"] {
            assert!(Template::parse(text, &["a"]).is_err(), "{text}");
        }
    }
}
