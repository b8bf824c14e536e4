//! The value of `output_plugin_libraries`.

use crate::pq::literal;

pub const NAME: &str = "output_plugin_libraries";
pub const PLUGIN: &str = "walfeed";
pub const WAL2JSON_PLUGIN: &str = "walfeed_wal2json";

pub fn has_all(list: &str, plugins: &[&str]) -> bool {
    let names = names(list);
    plugins.iter().all(|plugin| names.iter().any(|name| name == plugin))
}

/// The list with the plugins added, as `ALTER SYSTEM` takes it. Each name is quoted by itself: one
/// string would become a single name, and lock out every plugin.
pub fn with_all(list: &str, plugins: &[&str]) -> String {
    let names = names(list);
    let missing = plugins.iter().copied().filter(|plugin| !has_all(list, &[plugin]));
    let all = names.iter().map(String::as_str).chain(missing);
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
        assert!(!has_all(r#""pgoutput, walfeed""#, &[PLUGIN]));
    }

    #[test]
    fn an_empty_list_gains_only_walfeed() {
        assert_eq!(with_all("", &[PLUGIN]), "'walfeed'");
        assert_eq!(with_all(r#""""#, &[PLUGIN]), "'walfeed'");
    }
}
