//! `walfeed tail`: a slot's events, to standard output, a file or Kafka.

mod colour;
mod stdout;

use std::path::PathBuf;
use std::sync::Arc;

use walfeed_client::error::{Error, Result};
use walfeed_client::file::{FileSettings, FileSink};
use walfeed_client::settings::{Settings, Unchanged};
use walfeed_client::sink::Sink;
use walfeed_client::state::WithState;
use walfeed_client::{Client, load, reader};
use walfeed_kafka::{KafkaSettings, KafkaSink, Template};

use crate::console::Console;
use crate::flags::{ReaderFlags, size};
use crate::signals;
use stdout::StandardOutput;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reader: ReaderFlags,

    /// What to do about the large values that an update left out [default: keep, or fetch under
    /// --snapshot=incremental]
    #[arg(long, value_name = "ACTION")]
    unchanged: Option<UnchangedAction>,

    /// For standard output: keep the position and the progress of loads in this file
    #[arg(long, value_name = "PATH", conflicts_with_all = ["file", "kafka"])]
    state: Option<PathBuf>,

    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    kafka: KafkaFlags,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum UnchangedAction {
    /// Name them in "unchanged"
    Keep,
    /// Read them from the source, as it is now
    Fetch,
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
        Some(FileSettings { path: self.file?, rotate_size: self.rotate_size })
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

pub fn run(arguments: Arguments, console: &Arc<Console>) -> Result<()> {
    let Arguments { reader, unchanged, state, file, kafka } = arguments;
    let unchanged = unchanged.map(|action| match action {
        UnchangedAction::Keep => Unchanged::Keep,
        UnchangedAction::Fetch => Unchanged::Fetch,
    });
    let settings = Settings { unchanged, ..reader.into_settings() };
    load::check_settings(&settings)?;
    let (is_incremental, reloads) = (settings.is_incremental(), !settings.reload.is_empty());
    let mut client = Client::new(settings, console.control());
    let (options, control) = (&mut client.settings.options, &client.control);
    // The reader needs `begin` and `commit`, so it is for the sink to leave them out.
    let wants_framing = !options.is_off("transactions");
    if !wants_framing {
        options.set("transactions", "on");
    }
    if let Some(file) = file.into_settings() {
        if !wants_framing {
            return Err(Error::new("--file cannot be used with option \"transactions\" off")
                .hint("The commit events are how it finds its position after a crash."));
        }
        read(&client, FileSink::new(file, &client), console)
    } else if let Some(kafka) = kafka.into_settings() {
        if is_incremental || reloads {
            return Err(KafkaSink::no_incremental_loads());
        }
        KafkaSink::adjust_options(options);
        read(&client, KafkaSink::new(kafka, control)?, console)
    } else if let Some(path) = state {
        let output = StandardOutput::new(wants_framing, control)?;
        read(&client, WithState::new(output, path, &client), console)
    } else if is_incremental {
        Err(Error::new("--snapshot=incremental needs somewhere to keep its progress")
            .hint("Add --state PATH, or write to a file with --file."))
    } else {
        read(&client, StandardOutput::new(wants_framing, control)?, console)
    }
}

fn read(client: &Client, mut sink: impl Sink, console: &Arc<Console>) -> Result<()> {
    signals::listen(&client.control.stop, console)?;
    reader::run(client, &mut sink)
}
