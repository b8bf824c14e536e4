//! Kafka Connect's schemas, as its JSON converter writes them. A key's bytes decide its partition,
//! so the order of the members matters.

use super::java;

#[derive(Clone)]
pub struct Schema {
    kind: &'static str,
    /// The members between `type` and `optional`, and those after it, each with its comma.
    parts: String,
    labels: String,
}

impl Schema {
    pub fn of(kind: &'static str) -> Self {
        Self { kind, parts: String::new(), labels: String::new() }
    }

    /// One of Debezium's logical types, by its name after `io.debezium.`.
    pub fn logical(kind: &'static str, name: &str) -> Self {
        Self::of(kind).versioned(&format!("io.debezium.{name}"), 1)
    }

    /// One of Kafka Connect's own.
    pub fn connect(kind: &'static str, name: &str) -> Self {
        Self::of(kind).versioned(&format!("org.apache.kafka.connect.data.{name}"), 1)
    }

    pub fn array(items: &Self, are_optional: bool) -> Self {
        Self { parts: format!(r#","items":{}}}"#, items.open(are_optional)), ..Self::of("array") }
    }

    pub fn map(keys: &Self, values: &Self, are_optional: bool) -> Self {
        let (keys, values) = (keys.open(false), values.open(are_optional));
        Self { parts: format!(r#","keys":{keys}}},"values":{values}}}"#), ..Self::of("map") }
    }

    /// Each field is from [`Self::required`], [`Self::optional`] or [`Self::field`].
    pub fn structure(fields: &[String]) -> Self {
        Self { parts: format!(r#","fields":[{}]"#, fields.join(",")), ..Self::of("struct") }
    }

    pub fn named(self, name: &str) -> Self {
        self.label("name", &quoted(name))
    }

    pub fn versioned(self, name: &str, version: u8) -> Self {
        self.named(name).label("version", &version.to_string())
    }

    pub fn doc(self, text: &str) -> Self {
        self.label("doc", &quoted(text))
    }

    pub fn parameters(self, pairs: &[(&str, &str)]) -> Self {
        let pairs = pairs.iter().map(|(name, value)| format!("{}:{}", quoted(name), quoted(value)));
        self.label("parameters", &format!("{{{}}}", Vec::from_iter(pairs).join(",")))
    }

    pub fn kind(&self) -> &'static str {
        self.kind
    }

    pub fn required(&self, name: &str) -> String {
        self.field(name, false, None)
    }

    pub fn optional(&self, name: &str) -> String {
        self.field(name, true, None)
    }

    /// `default` is JSON.
    pub fn field(&self, name: &str, is_optional: bool, default: Option<&str>) -> String {
        let default = default.map(|json| format!(r#","default":{json}"#)).unwrap_or_default();
        format!(r#"{}{default},"field":{}}}"#, self.open(is_optional), quoted(name))
    }

    /// All that comes before the payload in a key or a value that has this schema.
    pub fn wrapper(&self) -> Vec<u8> {
        format!(r#"{{"schema":{}}},"payload":"#, self.open(false)).into()
    }

    fn label(mut self, name: &str, json: &str) -> Self {
        self.labels += &format!(r#","{name}":{json}"#);
        self
    }

    /// Without the closing brace.
    fn open(&self, is_optional: bool) -> String {
        let Self { kind, parts, labels } = self;
        format!(r#"{{"type":"{kind}"{parts},"optional":{is_optional}{labels}"#)
    }
}

pub fn quoted(text: &str) -> String {
    java::json_string(text, java::Target::Bytes)
}
