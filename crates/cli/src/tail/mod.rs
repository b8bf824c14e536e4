//! `walfeed tail`: a slot's events, to standard output, a file or Kafka.

mod colour;
mod kafka;
mod stdout;

use std::path::PathBuf;
use std::sync::Arc;

use walfeed_client::error::{Error, Result};
use walfeed_client::file::{FileSettings, FileSink};
use walfeed_client::settings::{Settings, Unchanged};
use walfeed_client::sink::{LineFormat, Loads, Sink};
use walfeed_client::source::Source;
use walfeed_client::state::{StateFiles, WithState, check_state};
use walfeed_client::{Client, load, reader};
use walfeed_kafka::{Debezium, KafkaSink, Properties};

use crate::console::Console;
use crate::flags::{ReaderFlags, size};
use crate::service::{self, Launch};
use crate::signals;
use kafka::KafkaFlags;
use stdout::StandardOutput;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reader: ReaderFlags,

    /// The form of what is written
    #[arg(long, value_name = "FORMAT", default_value = "native")]
    format: Format,

    /// A property of Debezium's PostgreSQL connector, such as topic.prefix=shop; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    debezium: Vec<String>,

    /// What to do about the large values that an update left out [default: keep, or fetch under
    /// --snapshot=incremental and --compacted]
    #[arg(long, value_name = "ACTION")]
    unchanged: Option<UnchangedAction>,

    /// For standard output: keep the position, the selection and the progress of loads in this file
    #[arg(long, value_name = "PATH", conflicts_with_all = ["file", "kafka"])]
    state: Option<PathBuf>,

    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    kafka: KafkaFlags,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    /// walfeed's own events
    Native,
    /// The records of Debezium's PostgreSQL connector
    Debezium,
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

    /// Start a new file after the transaction or chunk that reaches this size, such as 100MB
    #[arg(long, value_name = "SIZE", requires = "file", value_parser = size)]
    rotate_size: Option<u64>,
}

impl FileFlags {
    fn into_settings(self) -> Option<FileSettings> {
        Some(FileSettings { path: self.file?, rotate_size: self.rotate_size })
    }
}

pub fn run(arguments: Arguments, launch: Launch, console: &Arc<Console>) -> Result<()> {
    let Arguments { reader, format, debezium, unchanged, state, file, kafka } = arguments;
    let unchanged = unchanged.map(|action| match action {
        UnchangedAction::Keep => Unchanged::Keep,
        UnchangedAction::Fetch => Unchanged::Fetch,
    });
    let (settings, control) = service::start(reader, launch, console)?;
    let (mut settings, is_check) = (Settings { unchanged, ..settings }, launch == Launch::Check);
    load::check_settings(&settings)?;
    let debezium = match format {
        Format::Debezium => Some(Properties::parse(&debezium)?),
        Format::Native if debezium.is_empty() => None,
        Format::Native => {
            return Err(
                Error::new("--debezium is for Debezium's format").hint("Add --format debezium.")
            );
        }
    };
    debezium.iter().try_for_each(|properties| properties.adjust(&mut settings))?;
    // The reader needs `begin` and `commit`, so it is for the sink to leave them out.
    let wants_framing = !settings.options.is_off("transactions");
    if !wants_framing {
        settings.options.set("transactions", "on");
    }
    if let Some(kafka) = kafka.into_settings(debezium.clone()) {
        kafka.adjust(&mut settings)?;
        let client = Client::new(settings, control);
        if is_check {
            return KafkaSink::check(kafka, &client, &check_source(&client)?);
        }
        return read(&client, WithState::new(KafkaSink::new(kafka, &client)?, &client), console);
    }
    let client = Client::new(settings, control);
    let control = &client.control;
    let format = debezium
        .map(|properties| Box::new(Debezium::new(properties, &client)) as Box<dyn LineFormat>);
    if let Some(file) = file.into_settings() {
        if !wants_framing {
            return Err(Error::new("--file cannot be used with option \"transactions\" off")
                .hint("The commit events are how it finds its position after a crash."));
        }
        let mut sink = FileSink::new(file, format, &client);
        if is_check { sink.check(&check_source(&client)?) } else { read(&client, sink, console) }
    } else if let Some(path) = state {
        let mut files = StateFiles::new(path, control);
        if is_check {
            let source = check_source(&client)?;
            return check_state(files.peek()?, &source, &mut files, &client);
        }
        let output = StandardOutput::new(wants_framing, format, files, control)?;
        read(&client, WithState::new(output, &client), console)
    } else if client.settings.is_incremental() {
        Err(Error::new("--snapshot=incremental needs somewhere to keep its progress")
            .hint("Add --state PATH, or write to a file with --file."))
    } else if is_check {
        check_source(&client).map(drop)
    } else {
        read(
            &client,
            StandardOutput::new(wants_framing, format, Loads::default(), control)?,
            console,
        )
    }
}

fn check_source(client: &Client) -> Result<Source> {
    reader::check_source(client, false)
}

fn read(client: &Client, mut sink: impl Sink, console: &Arc<Console>) -> Result<()> {
    signals::listen(&client.control.stop, console)?;
    reader::run(client, &mut sink)
}
