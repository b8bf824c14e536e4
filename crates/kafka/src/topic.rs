//! Topic names from templates such as `{schema}.{table}`.

use std::fmt::Write;

const MAX_NAME_BYTES: usize = 249;

#[derive(Clone)]
pub struct Template(Vec<Part>);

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

    /// It may use `{prefix}`.
    pub fn for_messages(text: &str) -> Result<Self, String> {
        Self::parse(text, &["prefix"])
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
        Ok(Self(parts))
    }

    /// Always a name that Kafka accepts: each other byte of a value becomes `_` and its hex.
    pub(crate) fn fill(&self, values: &[&str]) -> String {
        let mut name = String::with_capacity(64);
        for part in &self.0 {
            match *part {
                Part::Letter(letter) => name.push(letter),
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

fn is_allowed(byte: u8) -> bool {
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
