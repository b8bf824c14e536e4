//! librdkafka's configuration: walfeed's defaults, overridden by the user's file, and then by
//! single properties.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use walfeed_client::error::{Context, Error, Result, one_line};

use crate::settings::KafkaSettings;

const DEFAULTS: [(&str, &str); 5] = [
    ("client.id", "walfeed"),
    // The Java client's hash, with one partition for all records without a key, to keep their
    // order.
    ("partitioner", "murmur2"),
    ("queue.buffering.max.kbytes", "16384"),
    // Under load, batches fill while the last request is in flight.
    ("linger.ms", "1"),
    // Only a refresh tells a transactional producer that a topic has been deleted.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

const GAP: &str = "A record could then fail while later ones are delivered, and a consumer that drops repeats would drop it.";

/// The settings that the guarantee rests on: each with its value, and what another would do.
const FIXED: [(&str, &str, &str); 8] = [
    ("enable.idempotence", "true", "A retry could then repeat records, or change their order."),
    ("acks", "all", "A record could then be lost with its partition's leader."),
    ("enable.gapless.guarantee", "true", GAP),
    // These two outlast any outage: the slot keeps the changes meanwhile.
    ("message.timeout.ms", "0", GAP),
    ("retries", "2147483647", GAP),
    ("queuing.strategy", "fifo", "Records would then change their order."),
    ("delivery.report.only.error", "false", "The slot could then never be confirmed."),
    ("test.mock.num.brokers", "0", "Records would then go nowhere."),
];

/// If both names were set, either could win.
const ALIASES: [(&str, &str); 6] = [
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("message.send.max.retries", "retries"),
    ("request.required.acks", "acks"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

/// librdkafka also takes a topic's settings with `topic.` before them. These names have it anyway.
const GLOBAL_TOPIC_SETTINGS: [&str; 2] = ["topic.metadata.", "topic.blacklist"];

const NAMES_HINT: &str = "The names and values are librdkafka's, as in its CONFIGURATION.md.";

pub fn check_setting_name(name: &str) -> Result<()> {
    // librdkafka tells an unknown name from a value that it does not like.
    match ClientConfig::new().set(name, "").create_native_config() {
        Err(
            KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)
            | KafkaError::Nul(_),
        ) => {
            Err(Error::new(one_line(&format!("librdkafka has no setting \"{name}\"")))
                .hint(NAMES_HINT))
        }
        _ => Ok(()),
    }
}

pub struct Config {
    client: ClientConfig,
    is_transactional: bool,
    /// Each property that the user gave, and where, for error messages.
    origins: Vec<(String, String)>,
}

impl Config {
    pub fn read(given: &KafkaSettings) -> Result<Self> {
        let mut config = Self {
            client: ClientConfig::new(),
            is_transactional: given.exactly_once,
            origins: Vec::new(),
        };
        let defaults = DEFAULTS.into_iter().chain(FIXED.map(|(name, value, _)| (name, value)));
        config.client.extend(defaults.map(|(name, value)| (name.into(), value.into())));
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
        if given.create_topics.is_some() {
            // Or the brokers would create it their own way, as soon as it is asked about.
            config.client.set("allow.auto.create.topics", "false");
        }
        config.check_oauth().map(|()| config)
    }

    /// `transactional_id` is used unless the user has given one.
    pub fn for_producer(&self, transactional_id: Option<&str>) -> ClientConfig {
        let mut client = self.client.clone();
        match transactional_id {
            Some(id) => client.set("transactional.id", self.get("transactional.id").unwrap_or(id)),
            None => client.remove("transactional.id"),
        };
        client
    }

    /// For a client that only asks, or reads.
    pub fn for_reader(&self, isolation: &str) -> ClientConfig {
        let mut client = self.for_producer(None);
        client.set("enable.idempotence", "false").remove("enable.gapless.guarantee");
        client.set("allow.auto.create.topics", "false").set("isolation.level", isolation);
        client
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.client.get(name)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    pub fn compresses(&self) -> bool {
        ["compression.type", "compression.codec"]
            .iter()
            .any(|name| self.get(name).is_some_and(|codec| codec != "none"))
    }

    /// librdkafka would wait for ever for a token that nobody gives it.
    fn check_oauth(&self) -> Result<()> {
        let is = |name, value: &str| {
            self.get(name).is_some_and(|given| given.eq_ignore_ascii_case(value))
        };
        let has_tokens = is("sasl.oauthbearer.method", "oidc")
            || is("enable.sasl.oauthbearer.unsecure.jwt", "true");
        if has_tokens || !is("sasl.mechanism", "OAUTHBEARER") {
            return Ok(());
        }
        Err(Error::new(format!(
            "{}OAUTHBEARER has no source of tokens",
            self.origin(|name| name == "sasl.mechanism")
        ))
        .hint("Add sasl.oauthbearer.method=oidc, with the token endpoint and the client's id and secret."))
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
        let (name, value) = (name.trim(), value.trim());
        let is_global = GLOBAL_TOPIC_SETTINGS.iter().any(|start| name.starts_with(start));
        let name = name.strip_prefix("topic.").filter(|_| !is_global).unwrap_or(name);
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
        let is_fixed = |(each, fixed, _): &&(&str, &str, &str)| {
            *each == name && !value.eq_ignore_ascii_case(fixed) && (name, value) != ("acks", "-1")
        };
        let why = match name {
            "transactional.id" if !self.is_transactional => Some("It is for [[exactly_once]]."),
            "partitioner" if value.contains("random") => Some(
                "Records would then lose their order, and a repeat could go to another partition.",
            ),
            _ => FIXED.iter().find(is_fixed).map(|(.., why)| *why),
        };
        if let Some(why) = why {
            return Err(refuse(&format!("the Kafka setting {name} cannot be changed to that"))
                .hint(format!("{why} Leave it out.")));
        }
        self.client.set(name, value);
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
        let origin = self.origin(|name| {
            culprit.as_ref().map_or(cause.contains(name), |culprit| culprit == name)
        });
        Error::new(format!("{origin}invalid Kafka settings: {}", one_line(&cause))).hint(NAMES_HINT)
    }

    /// The start of a message about the last such setting that the user gave.
    fn origin(&self, is_meant: impl Fn(&str) -> bool) -> String {
        let origin = self.origins.iter().rfind(|(name, _)| is_meant(name));
        origin.map(|(_, origin)| format!("{origin}: ")).unwrap_or_default()
    }
}
