//! `walfeed tail`: a slot's events, to standard output, a file or Kafka.

mod colour;
mod stdout;

use std::path::PathBuf;
use std::sync::Arc;

use walfeed_client::error::{Error, Result};
use walfeed_client::file::{FileSettings, FileSink};
use walfeed_client::sink::Sink;
use walfeed_client::{Client, reader};
use walfeed_kafka::{KafkaSettings, KafkaSink, Template};

use crate::console::Console;
use crate::flags::{ReaderFlags, size};
use crate::signals;
use stdout::StandardOutput;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reader: ReaderFlags,
    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    kafka: KafkaFlags,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "To a file")]
struct FileFlags {
    /// Append each transaction exactly once to this file, keeping the position in PATH.state
    #[arg(long, value_name = "PATH", conflicts_with = "kafka")]
    file: Option<PathBuf>,

    /// Start a new file after the transaction that reaches this size, such as 100MB
    #[arg(long, value_name = "SIZE", requires = "file", value_parser = size)]
    rotate_size: Option<u64>,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "To Kafka")]
struct KafkaFlags {
    /// Send each event at least once to these brokers: HOST:PORT,...
    #[arg(long, value_name = "BROKERS")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kafka: Option<String>,

    /// The topic for a table's events
    #[arg(long, value_name = "TEMPLATE", requires = "kafka", default_value = "{schema}.{table}")]
    #[arg(value_parser = Template::for_tables)]
    topic: Template,

    /// The topic for logical messages
    #[arg(long, value_name = "TEMPLATE", requires = "kafka", default_value = "{prefix}")]
    #[arg(value_parser = Template::for_messages)]
    message_topic: Template,

    /// A librdkafka setting; may be repeated
    #[arg(short = 'X', value_name = "NAME=VALUE", requires = "kafka")]
    librdkafka: Vec<String>,

    /// A file of librdkafka settings, one NAME=VALUE a line; -X overrides it
    #[arg(long, value_name = "PATH", requires = "kafka")]
    kafka_config: Option<PathBuf>,
}

impl FileFlags {
    fn into_settings(self) -> Option<FileSettings> {
        Some(FileSettings {
            path: self.file?,
            rotate_size: self.rotate_size,
            hides_relations: false,
        })
    }
}

impl KafkaFlags {
    fn into_settings(self) -> Option<KafkaSettings> {
        Some(KafkaSettings {
            brokers: self.kafka?,
            topic: self.topic,
            message_topic: self.message_topic,
            config_file: self.kafka_config,
            librdkafka: self.librdkafka,
        })
    }
}

pub fn run(Arguments { reader, file, kafka }: Arguments, console: &Arc<Console>) -> Result<()> {
    let mut client = Client::new(reader.into_settings(), console.control());
    let (options, control) = (&mut client.settings.options, &client.control);
    // The reader needs `begin` and `commit`, so it is for the sink to leave them out.
    let wants_framing = !options.is_off("transactions");
    if !wants_framing {
        options.set("transactions", "on");
    }
    if let Some(mut file) = file.into_settings() {
        if !wants_framing {
            return Err(Error::new("--file cannot be used with option \"transactions\" off")
                .hint("The commit events are how it finds its position after a crash."));
        }
        file.adjust_options(options);
        read(&client, FileSink::new(file, &client), console)
    } else if let Some(kafka) = kafka.into_settings() {
        KafkaSink::adjust_options(options);
        read(&client, KafkaSink::new(kafka, control)?, console)
    } else {
        read(&client, StandardOutput::new(wants_framing, control)?, console)
    }
}

fn read(client: &Client, mut sink: impl Sink, console: &Arc<Console>) -> Result<()> {
    signals::listen(&client.control.stop, console)?;
    reader::run(client, &mut sink)
}
