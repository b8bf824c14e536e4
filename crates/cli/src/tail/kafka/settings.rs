//! librdkafka's settings: walfeed's defaults, then `--kafka-config`, then `-X`.

use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::error::{Context, Error, Result, one_line};

const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "walfeed"),
    ("enable.idempotence", "true"),
    // Once a record has failed, none may follow it: consumers take an earlier one for a repeat.
    ("enable.gapless.guarantee", "true"),
    // Outlast any outage: the slot keeps the changes meanwhile.
    ("message.timeout.ms", "0"),
    // The Java client's hash, with one partition for all records without a key, to keep their order.
    ("partitioner", "murmur2"),
    ("queue.buffering.max.kbytes", "16384"),
];
/// Order or acknowledgements depend on these.
const FIXED: [&str; 3] = ["enable.idempotence", "delivery.report.only.error", "transactional.id"];

pub struct Settings {
    pub config: ClientConfig,
    /// Each name that the user gave, and where.
    places: Vec<(String, String)>,
}

impl Settings {
    pub fn read(brokers: &str, file: Option<&Path>, flags: &[String]) -> Result<Self> {
        let mut settings = Self { config: ClientConfig::new(), places: Vec::new() };
        settings.config.extend(DEFAULTS.map(|(name, value)| (name.into(), value.into())));
        if let Some(path) = file {
            let bytes =
                std::fs::read(path).context(|| format!("could not read {}", path.display()))?;
            // It goes by a byte-order mark, if there is one.
            let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
            for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
                if !line.is_empty() && !line.starts_with('#') {
                    settings.add(line, format!("{}, line {number}", path.display()))?;
                }
            }
        }
        flags.iter().try_for_each(|flag| settings.add(flag, "-X".into()))?;
        if settings.config.get("debug").is_some() {
            settings.config.set_log_level(RDKafkaLogLevel::Debug);
        }
        settings.config.set("bootstrap.servers", brokers);
        Ok(settings)
    }

    /// No error shows the text, as it could be a password.
    fn add(&mut self, text: &str, place: String) -> Result<()> {
        let refuse = |problem: &str| Error::new(format!("{place}: {problem}"));
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(refuse("the text is not UTF-8")
                .hint("Save the file as UTF-8, or as UTF-16 with a byte-order mark."));
        }
        let Some((name, value)) = text.split_once('=') else {
            return Err(refuse("the Kafka setting is not of the form NAME=VALUE")
                .hint("Write one setting at a time, such as compression.type=lz4."));
        };
        let name = match name.trim() {
            // Of two names for one setting, either could win.
            "delivery.timeout.ms" => "message.timeout.ms",
            name => name,
        };
        if FIXED.contains(&name) && self.config.get(name) != Some(value.trim()) {
            return Err(refuse(&format!("the Kafka setting {name} cannot be changed"))
                .hint("The order and the acknowledgement of records depend on it. Leave it out."));
        }
        self.config.set(name, value.trim());
        self.places.push((name.into(), place));
        Ok(())
    }

    /// Says where the setting that librdkafka complains of was given.
    pub fn explain(&self, error: KafkaError) -> Error {
        let (cause, culprit) = match error {
            KafkaError::ClientConfig(_, cause, name, _) => (cause, Some(name)),
            // These are about settings that do not go together, and name them in their text.
            KafkaError::ClientCreation(cause) => (cause, None),
            error => return Error::new(format!("could not start the Kafka producer: {error}")),
        };
        let is_meant = |name: &String| match &culprit {
            Some(culprit) => culprit == name,
            None => cause.contains(name),
        };
        let place = self.places.iter().rfind(|(name, _)| is_meant(name));
        let place = place.map(|(_, place)| format!("{place}: ")).unwrap_or_default();
        Error::new(format!("{place}invalid Kafka settings: {}", one_line(&cause)))
            .hint("The names and values are librdkafka's, as in its CONFIGURATION.md.")
    }
}
