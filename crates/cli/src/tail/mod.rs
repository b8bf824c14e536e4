//! `walfeed tail`: a slot's events, to standard output, a file or Kafka.

mod backlog;
mod colour;
mod file;
mod kafka;
mod stdout;

use crate::error::{Error, Result};
use crate::reader;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reader: reader::Arguments,
    #[command(flatten)]
    file: file::Arguments,
    #[command(flatten)]
    kafka: kafka::Arguments,
}

pub fn run(Arguments { mut reader, file, kafka }: Arguments) -> Result<()> {
    reader.watch_source();
    // The reader needs `begin` and `commit`, so it is for the sink to leave them out.
    let wants_framing = !reader.is_off("transactions");
    if !wants_framing {
        reader.set_option("transactions", "on");
    }
    if let Some(path) = file.path {
        if !wants_framing {
            return Err(Error::new("--file cannot be used with option \"transactions\" off")
                .hint("The commit events are how it finds its place after a crash."));
        }
        reader::run(&reader, &mut file::EventFile::new(path, file.rotate_size, reader.snapshot))
    } else if let Some(brokers) = &kafka.brokers {
        kafka::adjust_options(&mut reader);
        reader::run(&reader, &mut kafka::Kafka::new(brokers, &kafka)?)
    } else {
        reader::run(&reader, &mut stdout::StandardOutput::new(wants_framing)?)
    }
}
