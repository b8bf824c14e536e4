//! The value of `output_plugin_libraries`.

use crate::pq::literal;

pub const NAME: &str = "output_plugin_libraries";
const PLUGIN: &str = "walfeed";

pub fn has_walfeed(list: &str) -> bool {
    names(list).iter().any(|name| name == PLUGIN)
}

/// For ALTER SYSTEM, each name by itself: one string would become a single name, and lock out
/// every plugin.
pub fn with_walfeed(list: &str) -> String {
    let names = names(list);
    let all = names.iter().map(String::as_str).chain([PLUGIN]);
    all.map(item).collect::<Vec<_>>().join(", ")
}

fn item(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { format!("'{name}'") } else { literal(name) }
}

/// Commas divide the names, except within double quotes. Case is kept.
fn names(list: &str) -> Vec<String> {
    let mut is_quoted = false;
    let divides = |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    let unquote = |name: &str| match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inside) => inside.replace("\"\"", "\""),
        None => name.to_owned(),
    };
    list.split(divides).map(str::trim).map(unquote).filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_a_name_whole() {
        assert_eq!(names(r#" a ,"b, ""c""",D"#), ["a", r#"b, "c""#, "D"]);
        assert!(!has_walfeed(r#""pgoutput, walfeed""#));
    }

    #[test]
    fn an_empty_list_gains_only_walfeed() {
        assert_eq!(with_walfeed(""), "'walfeed'");
        assert_eq!(with_walfeed(r#""""#), "'walfeed'");
    }
}
