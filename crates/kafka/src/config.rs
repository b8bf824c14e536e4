//! librdkafka's configuration: walfeed's defaults, overridden by the user's file, and then by
//! single properties.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use walfeed_client::error::{Context, Error, Result, one_line};

use crate::settings::KafkaSettings;

const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "walfeed"),
    ("enable.idempotence", "true"),
    // Once a record has failed, no later one may be delivered. When the failed one is sent again,
    // consumers would see a lower `seq` and drop it as a repeat.
    ("enable.gapless.guarantee", "true"),
    // Outlast any outage: the slot keeps the changes meanwhile.
    ("message.timeout.ms", "0"),
    // The Java client's hash, with one partition for all records without a key, to keep their
    // order.
    ("partitioner", "murmur2"),
    ("queue.buffering.max.kbytes", "16384"),
];
/// Order or acknowledgements depend on these.
const FIXED: [&str; 3] = ["enable.idempotence", "delivery.report.only.error", "transactional.id"];

pub struct Config {
    pub client: ClientConfig,
    /// Each property that the user gave, and where, for error messages.
    origins: Vec<(String, String)>,
}

impl Config {
    pub fn read(given: &KafkaSettings) -> Result<Self> {
        let mut config = Self { client: ClientConfig::new(), origins: Vec::new() };
        config.client.extend(DEFAULTS.map(|(name, value)| (name.into(), value.into())));
        if let Some(path) = &given.config_file {
            let bytes =
                std::fs::read(path).context(|| format!("could not read {}", path.display()))?;
            // `decode` switches to UTF-16 if the byte-order mark says so.
            let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
            for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
                if !line.is_empty() && !line.starts_with('#') {
                    config.add(line, format!("{}, line {number}", path.display()))?;
                }
            }
        }
        given.librdkafka.iter().try_for_each(|text| config.add(text, "[[librdkafka]]".into()))?;
        if config.client.get("debug").is_some() {
            config.client.set_log_level(RDKafkaLogLevel::Debug);
        }
        config.client.set("bootstrap.servers", &given.brokers);
        Ok(config)
    }

    /// No error shows the text, as it could be a password.
    fn add(&mut self, text: &str, origin: String) -> Result<()> {
        let refuse = |problem: &str| Error::new(format!("{origin}: {problem}"));
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(refuse("the text is not UTF-8")
                .hint("Save the file as UTF-8, or as UTF-16 with a byte-order mark."));
        }
        let Some((name, value)) = text.split_once('=') else {
            return Err(refuse("the Kafka setting is not of the form NAME=VALUE")
                .hint("Write one setting at a time, such as compression.type=lz4."));
        };
        let name = match name.trim() {
            // These are aliases. If both were set, either could win.
            "delivery.timeout.ms" => "message.timeout.ms",
            name => name,
        };
        if FIXED.contains(&name) && self.client.get(name) != Some(value.trim()) {
            return Err(refuse(&format!("the Kafka setting {name} cannot be changed"))
                .hint("The order and the acknowledgement of records depend on it. Leave it out."));
        }
        self.client.set(name, value.trim());
        self.origins.push((name.into(), origin));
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
        let origin = self.origins.iter().rfind(|(name, _)| is_meant(name));
        let origin = origin.map(|(_, origin)| format!("{origin}: ")).unwrap_or_default();
        Error::new(format!("{origin}invalid Kafka settings: {}", one_line(&cause)))
            .hint("The names and values are librdkafka's, as in its CONFIGURATION.md.")
    }
}
