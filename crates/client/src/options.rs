//! The options for the output plugin, as the user wrote them. The plugin validates them; the client
//! only reads and overrides a few.

use sha2::{Digest, Sha256};
use walfeed_core::value::binary::hex;
use walfeed_core::{Buffer, parse};

use crate::pq::literal_pairs;

/// The methods take a name in lower case with hyphens, and match every spelling of it that the
/// plugin accepts.
#[derive(Clone, Default)]
pub struct PluginOptions(Vec<(String, String)>);

impl PluginOptions {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(given, _)| is_spelling(given, name)).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.remove(name);
        self.0.push((name.into(), value.into()));
    }

    /// Leaves a value that is no boolean, for the plugin to refuse.
    pub fn switch_on(&mut self, name: &str) {
        if self.get(name).is_none() || self.is_off(name) {
            self.set(name, "on");
        }
    }

    /// Removes only the first, so that the plugin still refuses an option that was given twice.
    pub fn remove(&mut self, name: &str) {
        if let Some(index) = self.0.iter().position(|(given, _)| is_spelling(given, name)) {
            self.0.remove(index);
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.boolean(name) == Some(true)
    }

    pub fn is_off(&self, name: &str) -> bool {
        self.boolean(name) == Some(false)
    }

    fn boolean(&self, name: &str) -> Option<bool> {
        parse::boolean(self.get(name)?.trim())
    }

    /// Whether the option is given with this keyword as its value.
    pub fn is(&self, name: &str, keyword: &str) -> bool {
        self.get(name).is_some_and(|given| given.trim().eq_ignore_ascii_case(keyword))
    }

    /// The fields that the option `include` lists, apart from these.
    pub fn included_but(&self, unwanted: &[&str]) -> Vec<&str> {
        let fields = self.get("include").unwrap_or_default().split(',').map(str::trim);
        let is_wanted = |field: &&str| !unwanted.iter().any(|name| is_spelling(field, name));
        fields.filter(|field| !field.is_empty()).filter(is_wanted).collect()
    }

    /// Whether the option `include` lists the field.
    pub fn includes(&self, field: &str) -> bool {
        self.included_but(&[]).iter().any(|given| is_spelling(given, field))
    }

    /// As SQL, for a function's `VARIADIC options`, which may follow other arguments.
    pub fn as_arguments(&self) -> String {
        format!("VARIADIC ARRAY[{}]::text[]", literal_pairs(self.iter()))
    }

    /// Equal for equal options, in any order.
    pub fn digest(&self) -> String {
        let mut pairs = self.0.clone();
        pairs.sort();
        short_digest(&serde_json::json!(pairs))
    }

    /// Adds items to the option `exclude-tables`.
    pub fn exclude_tables(&mut self, items: &str) {
        // The user's list goes last, because it may end with a comma.
        let list = format!("{items}, {}", self.get("exclude-tables").unwrap_or_default());
        self.set("exclude-tables", list);
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for PluginOptions {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

pub(crate) fn short_digest(json: &serde_json::Value) -> String {
    let digest = Sha256::digest(json.to_string());
    String::from_utf8_lossy(&Buffer::collect(|out| hex(out, &digest[..8]))).into()
}

/// Shortens a name as the server does.
pub(crate) fn clip(name: &str) -> String {
    /// `NAMEDATALEN`, less the terminator.
    const MAX_NAME_LEN: usize = 63;
    name[..name.floor_char_boundary(MAX_NAME_LEN)].into()
}

fn is_spelling(given: &str, name: &str) -> bool {
    given.trim().replace('_', "-").eq_ignore_ascii_case(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_found_in_any_spelling() {
        let options =
            PluginOptions::from_iter([(" Two_Phase", " Ye "), ("DDL", "of"), ("streaming", "o")]);
        assert!(options.is_on("two-phase") && options.is_off("ddl"));
        assert!(!options.is_on("streaming") && !options.is_off("streaming"));
    }

    #[test]
    fn overriding_an_option_keeps_a_repeat_of_it() {
        let mut options = PluginOptions::from_iter([("values", "json"), ("VALUES", "safe")]);
        options.set("values", "text");
        assert_eq!(Vec::from_iter(options.iter()), [("VALUES", "safe"), ("values", "text")]);
    }
}
