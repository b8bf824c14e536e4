//! A connection that receives what is put into a channel.

use std::os::fd::OwnedFd;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use crate::error::{Context, Result};

pub type Chunk = Box<[u8]>;

pub enum Received {
    Data(Chunk),
    NothingYet,
    End,
}

#[derive(clap::Args, Clone)]
pub struct Database {
    pub dbname: Option<String>,
}

impl Database {
    pub fn watched(dbname: Option<String>, _name: &str, _timeout: Option<Duration>) -> Self {
        Self { dbname }
    }
}

pub struct Awaiting;

pub struct Connection(pub Receiver<Chunk>);

impl Connection {
    pub fn receive(&mut self) -> Result<Received> {
        Ok(self.0.try_recv().map_or(Received::End, Received::Data))
    }

    pub fn execute(&mut self, _sql: &str) -> Result<Zero> {
        Ok(Zero)
    }

    pub fn start_streaming(&mut self, _command: &str) -> Result<()> {
        Ok(())
    }

    pub fn awaiting(&self) -> Option<Awaiting> {
        None
    }

    pub fn socket(&self) -> Result<OwnedFd> {
        std::fs::File::open("/dev/null").map(Into::into).context(|| "no socket")
    }

    pub fn send(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    pub fn end_sending(&mut self) -> Result<()> {
        Ok(())
    }

    pub fn finish_copy(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The result of every query.
pub struct Zero;

impl Zero {
    pub fn one(self) -> Result<Self> {
        Ok(self)
    }

    pub fn parse(self, _column: usize) -> Result<u64> {
        Ok(0)
    }
}

pub fn identifier(name: &str) -> String {
    name.into()
}

pub fn wait_for_input(_socket: &OwnedFd, _patience: Duration) -> bool {
    false
}
