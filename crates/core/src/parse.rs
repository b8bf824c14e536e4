//! Booleans, sizes and durations, written as in postgresql.conf. The plugin's options and the
//! command's flags both go through these.

use std::time::Duration;

/// Takes what the server's `parse_bool` takes: a word in any case, or a prefix that only it has.
pub fn boolean(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let abbreviates = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    let is_true = abbreviates(["true", "yes", "on", "1"]);
    (is_true != abbreviates(["false", "no", "off", "0"])).then_some(is_true)
}

/// In bytes, which is also the unit of a bare number.
pub fn size(text: &str) -> Option<u64> {
    let units =
        [("", 1), ("B", 1), ("kB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30), ("TB", 1 << 40)];
    quantity(text, &units)
}

/// A bare number counts seconds.
pub fn duration(text: &str) -> Option<Duration> {
    let units =
        [("", 1000), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    quantity(text, &units).map(Duration::from_millis)
}

/// A whole number and a unit in any case. `None` also if their product overflows.
/// With the variable's name.
#[derive(Debug, PartialEq)]
pub enum BadVariable<'a> {
    Unset(&'a str),
    /// As a shell's `${NAME:-default}`.
    HasModifier(&'a str),
}

/// Replaces each `${NAME}` with its value, which is not searched again. Any other dollar sign stays,
/// since SQL quotes with them.
pub fn substitute(
    text: &str,
    value: impl Fn(&str) -> Option<String>,
) -> Result<String, BadVariable<'_>> {
    let mut parts = text.split("${");
    let mut out = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &part[..part.len() - rest.len()];
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit());
        match rest.strip_prefix('}') {
            Some(rest) if is_name => {
                out.extend([&*value(name).ok_or(BadVariable::Unset(name))?, rest])
            }
            _ if is_name && rest.starts_with(':') => return Err(BadVariable::HasModifier(name)),
            _ => out.extend(["${", part]),
        }
    }
    Ok(out)
}

fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim_ascii();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let (_, factor) =
        units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_ascii()))?;
    number.parse::<u64>().ok()?.checked_mul(*factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unambiguous_prefix_is_a_boolean() {
        assert_eq!(["T", "ye", "oN", "1"].map(boolean), [Some(true); 4]);
        assert_eq!(["fal", "N", "of", "0"].map(boolean), [Some(false); 4]);
        assert_eq!(["", "o", "10", "truth", " on"].map(boolean), [None; 5]);
    }

    #[test]
    fn only_a_name_in_braces_is_a_variable() {
        let with_a = |text| substitute(text, |name| (name == "A").then(|| "${B}".into()));
        assert_eq!(
            with_a("$A ${A} $$${A}$$ $${1,2}$$ ${} ${A"),
            Ok("$A ${B} $$${B}$$ $${1,2}$$ ${} ${A".into())
        );
        assert_eq!(with_a("${B}"), Err(BadVariable::Unset("B")));
        assert_eq!(with_a("${A:-b}"), Err(BadVariable::HasModifier("A")));
    }

    #[test]
    fn a_quantity_is_whole_and_does_not_overflow() {
        assert_eq!([" 2 Kb ", "2048"].map(size), [Some(2048); 2]);
        assert_eq!(["", "kB", "-1", "1.5MB", "1s", "16777216TB"].map(size), [None; 6]);
        assert_eq!(["120", "2min"].map(duration), [Some(Duration::from_secs(120)); 2]);
    }
}
