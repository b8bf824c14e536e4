//! Finds the tables that have changes waiting in the slot, and confirms nothing. The SQL functions would
//! write the whole backlog to a temporary file on the source first.

use std::collections::HashSet;

use walfeed_client::error::Result;
use walfeed_client::event::{Event, TableName};
use walfeed_client::settings::Settings;
use walfeed_client::sink::{Change, LoadSink, Sink, StoredLoads};
use walfeed_client::source::Source;
use walfeed_client::{Client, Control, Lsn, reader};

#[derive(Default)]
pub struct Backlog {
    /// The target's position, after which these changes come.
    start: Lsn,
    /// The end of the last unit that has been read.
    end: Lsn,
    tables: HashSet<TableName>,
}

impl Backlog {
    /// Those with a change between `start` and now. It goes on from the last call if it can.
    pub fn tables(&mut self, settings: &Settings, start: Lsn) -> Result<&HashSet<TableName>> {
        if start != self.start {
            *self = Self { start, end: start, tables: HashSet::new() };
        }
        let client =
            Client::new(Settings { snapshot: None, ..settings.clone() }, Control::silent());
        reader::run(&client, self).map(|()| &self.tables)
    }
}

impl Sink for Backlog {
    fn open(&mut self, _: &Source) -> Result<Lsn> {
        Ok(self.end)
    }

    fn write(&mut self, event: Event) -> Result<()> {
        event.tables().map(|tables| self.tables.extend(tables))
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        self.end = end;
        Ok(())
    }

    fn abandon(&mut self) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> Result<Lsn> {
        Ok(self.end)
    }

    fn salvage(&mut self) -> Result<Lsn> {
        Ok(self.end)
    }

    /// The server passes over a position of 0/0.
    fn before_confirming(&mut self, _: Lsn) -> Result<Lsn> {
        Ok(Lsn::default())
    }
}

impl LoadSink for Backlog {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(StoredLoads::default())
    }

    fn note_loads(&mut self, _: Vec<Change>) -> Result<()> {
        Ok(())
    }

    fn end_load_step(&mut self, _: Vec<Change>) -> Result<()> {
        Ok(())
    }
}
