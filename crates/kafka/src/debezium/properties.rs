//! The properties of Debezium's PostgreSQL connector that change its records.

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::settings::Settings;

const NAMES: [&str; 12] = [
    "topic.prefix",
    "schemas.enable",
    "replace.null.with.default",
    "decimal.handling.mode",
    "time.precision.mode",
    "interval.handling.mode",
    "binary.handling.mode",
    "hstore.handling.mode",
    "include.unknown.datatypes",
    "tombstones.on.delete",
    "skipped.operations",
    "unavailable.value.placeholder",
];

/// The start of a property's name, and walfeed's own way to do what it does. The first match counts.
const OWN_WAYS: [(&str, &str); 25] = [
    ("table.include.list", "Use [[options]] tables=..., with * as the wildcard."),
    ("table.exclude.list", "Use [[options]] exclude-tables=..., with * as the wildcard."),
    ("schema.include.list", "Use [[options]] 'tables=SCHEMA.*'."),
    ("schema.exclude.list", "Use [[options]] 'exclude-tables=SCHEMA.*'."),
    ("column.include.list", "Use [[options]] 'tables=TABLE (COLUMN, ...)'."),
    ("column.exclude.list", "Use [[options]] 'tables=TABLE EXCEPT (COLUMN, ...)'."),
    ("column.mask.", "Use [[options]] 'tables=TABLE MASK (COLUMN hash)'."),
    (
        "snapshot.mode",
        "Use [[snapshot]] for initial, [[snapshot]]=incremental for when_needed, or [[create]] for no_data.",
    ),
    ("incremental.snapshot.chunk.size", "Use [[chunk_rows]]."),
    ("signal.", "Use [[snapshot]]=incremental, and [[reload]] or walfeed.request_reload()."),
    ("database.", "Put it in the connection string of [[dbname]]."),
    ("slot.name", "Use [[slot]]."),
    ("slot.failover", "Use [[failover]]."),
    (
        "publication.",
        "No publication is needed. To select by one, use [[options]] publications=NAME.",
    ),
    ("publish.via.partition.root", "Use [[options]] partitions=root."),
    ("message.prefix.", "Use [[options]] messages=PREFIX,..."),
    ("heartbeat.", "Leave it out: the slot advances by itself while its tables are idle."),
    ("topic.creation.", "Use [[create_topics]]."),
    ("exactly.once.", "Use [[exactly_once]]."),
    ("errors.", "Use [[dead_letter]]."),
    ("producer.", "Give librdkafka's setting with [[librdkafka]]."),
    ("transforms", "For the outbox router use [[outbox_table]], and to rename topics [[topic]]."),
    (
        "key.converter",
        "Records are JSON. schemas.enable and replace.null.with.default go without a prefix.",
    ),
    (
        "value.converter",
        "Records are JSON. schemas.enable and replace.null.with.default go without a prefix.",
    ),
    ("plugin.name", "Leave it out: the slot's plugin is walfeed."),
];

#[derive(Clone, Copy, PartialEq)]
pub enum DecimalMode {
    Precise,
    Double,
    String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TimeMode {
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
    IsoString,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BinaryMode {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

#[derive(Clone)]
pub struct Properties {
    pub(crate) topic_prefix: String,
    pub(super) has_schemas: bool,
    pub(super) replaces_null: bool,
    pub(super) decimal_mode: DecimalMode,
    pub(super) time_mode: TimeMode,
    pub(super) has_interval_strings: bool,
    pub(super) binary_mode: BinaryMode,
    pub(super) has_hstore_maps: bool,
    pub(super) includes_unknown: bool,
    pub(crate) has_tombstones: bool,
    /// The letters of the operations.
    pub(super) skipped: Vec<u8>,
    pub(super) placeholder: Vec<u8>,
}

impl Properties {
    pub fn check_name(name: &str) -> Result<()> {
        if NAMES.contains(&name) {
            return Ok(());
        }
        let own_way = OWN_WAYS.iter().find(|(start, _)| name.starts_with(start));
        let known = || format!("The properties are {}.", NAMES.join(", "));
        Err(Error::new(one_line(&format!("[[debezium]]: walfeed has no property \"{name}\"")))
            .hint(own_way.map_or_else(known, |(_, hint)| hint.to_string())))
    }

    /// From texts of the form `NAME=VALUE`. Of two with one name, the later counts.
    pub fn parse(texts: &[String]) -> Result<Self> {
        use {BinaryMode as B, DecimalMode as D, TimeMode as T};
        let given = Given(texts.iter().map(|text| split(text)).collect::<Result<_>>()?);
        let decimal_modes = [("precise", D::Precise), ("double", D::Double), ("string", D::String)];
        let time_modes = [
            ("adaptive", T::Adaptive),
            ("adaptive_time_microseconds", T::AdaptiveTimeMicroseconds),
            ("connect", T::Connect),
            ("isostring", T::IsoString),
            ("microseconds", T::Microseconds),
            ("nanoseconds", T::Nanoseconds),
        ];
        let binary_modes = [
            ("bytes", B::Bytes),
            ("base64", B::Base64),
            ("base64-url-safe", B::Base64UrlSafe),
            ("hex", B::Hex),
        ];
        let (off, on) = (("false", false), ("true", true));
        Ok(Self {
            topic_prefix: given.topic_prefix()?,
            has_schemas: given.choice("schemas.enable", &[off, on])?,
            replaces_null: given.choice("replace.null.with.default", &[on, off])?,
            decimal_mode: given.choice("decimal.handling.mode", &decimal_modes)?,
            time_mode: given.choice("time.precision.mode", &time_modes)?,
            has_interval_strings: given
                .choice("interval.handling.mode", &[("numeric", false), ("string", true)])?,
            binary_mode: given.choice("binary.handling.mode", &binary_modes)?,
            has_hstore_maps: given
                .choice("hstore.handling.mode", &[("json", false), ("map", true)])?,
            includes_unknown: given.choice("include.unknown.datatypes", &[off, on])?,
            has_tombstones: given.choice("tombstones.on.delete", &[on, off])?,
            skipped: given.skipped()?,
            placeholder: given.placeholder()?,
        })
    }

    /// Sets the options that the format relies on, and refuses what it cannot work with.
    pub fn adjust(&self, settings: &mut Settings) -> Result<()> {
        settings.reloads_renamed = true;
        if settings.is_incremental() {
            self.refuse_skipped_rows("[[snapshot]]=incremental")?;
        }
        let options = &mut settings.options;
        let refuse = |option: &str, hint: &str| {
            Err(Error::new(format!("[[format]] debezium cannot be used with {option}")).hint(hint))
        };
        if options.is("updates", "changed") {
            return refuse("updates=changed", "Its records have whole rows. Leave the option out.");
        }
        if options.get("values").is_some() && !options.is("values", "text") {
            return refuse(
                "option \"values\"",
                "Choose the form of values with [[debezium]], as in decimal.handling.mode=string.",
            );
        }
        options.set("values", "text");
        options.set("debezium-details", "on");
        // A message's content has to stay as it is, byte for byte.
        options.remove("json-messages");
        // As Debezium's own publication has it. One that the user names decides for itself.
        if options.get("partitions").is_none() && options.get("publications").is_none() {
            options.set("partitions", "leaf");
        }
        Ok(())
    }

    /// For a `setting` that is to keep a copy equal.
    pub(crate) fn refuse_skipped_rows(&self, setting: &str) -> Result<()> {
        match self.skipped.iter().all(|&operation| operation == b't') {
            true => Ok(()),
            false => Err(Error::new(format!(
                "{setting} cannot be used with c, u or d in skipped.operations"
            ))
            .hint("No copy could stay equal to the source. Leave the property out.")),
        }
    }
}

fn split(text: &str) -> Result<(&str, &str)> {
    let Some((name, value)) = text.split_once('=') else {
        return Err(Error::new("[[debezium]]: the property is not of the form NAME=VALUE")
            .hint("Give one at a time, such as [[debezium]] topic.prefix=shop."));
    };
    Properties::check_name(name.trim()).map(|()| (name.trim(), value.trim()))
}

struct Given<'a>(Vec<(&'a str, &'a str)>);

impl Given<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(each, _)| *each == name).map(|(_, value)| *value)
    }

    /// The first of the choices is the default.
    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.get(name).unwrap_or(choices[0].0);
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            invalid(name, given).hint(format!("Give one of {}.", words.join(", ")))
        })
    }

    fn topic_prefix(&self) -> Result<String> {
        const NAME: &str = "topic.prefix";
        match self.get(NAME).filter(|prefix| !prefix.is_empty()) {
            Some(prefix) if prefix.bytes().all(crate::topic::is_allowed) => Ok(prefix.into()),
            Some(prefix) => {
                Err(invalid(NAME, prefix).hint("Use ASCII letters, digits, '.', '_' and '-'."))
            }
            None => Err(Error::new("[[format]] debezium needs the property topic.prefix")
                .hint("Add [[debezium]] topic.prefix=NAME, as the connector had it.")),
        }
    }

    fn skipped(&self) -> Result<Vec<u8>> {
        const NAME: &str = "skipped.operations";
        let given = self.get(NAME).unwrap_or("t");
        let letter = |item: &str| match item.trim().to_ascii_lowercase().as_bytes() {
            &[letter @ (b'c' | b'u' | b'd' | b't')] => Ok(letter),
            _ => Err(invalid(NAME, given).hint("Give none, or a list of c, u, d and t.")),
        };
        match given.eq_ignore_ascii_case("none") {
            true => Ok(Vec::new()),
            false => given.split(',').map(letter).collect(),
        }
    }

    fn placeholder(&self) -> Result<Vec<u8>> {
        const NAME: &str = "unavailable.value.placeholder";
        let given = self.get(NAME).unwrap_or("__debezium_unavailable_value");
        let Some(digits) = given.strip_prefix("hex:") else { return Ok(given.into()) };
        hex_simd::decode_to_vec(digits)
            .map_err(|_| invalid(NAME, given).hint("After hex: come two hex digits for each byte."))
    }
}

fn invalid(name: &str, value: &str) -> Error {
    Error::new(one_line(&format!("[[debezium]]: invalid value \"{value}\" for {name}")))
}
