//! `walfeed tail`: a slot's events, to standard output, a file or Kafka.

mod colour;
mod stdout;

use crate::error::Result;
use crate::reader;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reader: reader::Arguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut reader = arguments.reader;
    // The reader needs `begin` and `commit`, so it is the sink that leaves them out.
    let wants_framing = !reader.is_off("transactions");
    if !wants_framing {
        reader.set_option("transactions", "on");
    }
    reader::run(&reader, &mut stdout::StandardOutput::new(wants_framing)?)
}
