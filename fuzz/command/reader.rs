//! The reader, without the parts that query a server.

#[path = "../../crates/cli/src/reader/arguments.rs"]
mod arguments;
#[path = "../../crates/cli/src/reader/assemble.rs"]
pub mod assemble;
#[path = "../../crates/cli/src/reader/confirm.rs"]
pub mod confirm;
#[path = "../../crates/cli/src/reader/event.rs"]
mod event;
#[path = "../../crates/cli/src/reader/held.rs"]
mod held;
#[path = "../../crates/cli/src/reader/sink.rs"]
mod sink;
#[path = "../../crates/cli/src/reader/stream.rs"]
pub mod stream;

pub use arguments::{Arguments, quantity};
pub use event::{Event, Op};
pub use sink::Sink;

use crate::error::Result;
use crate::lsn::Lsn;

pub struct Snapshot {
    pub position: Lsn,
}

#[derive(Clone)]
pub struct Source {
    pub system: u64,
    pub timeline: u32,
    pub slot: String,
    pub slot_position: Option<Lsn>,
    pub replaces: Option<Option<u64>>,
}

impl Source {
    pub fn has_passed(&self, timeline: u32, _position: Lsn) -> Result<bool> {
        Ok(timeline == self.timeline)
    }

    pub fn position_after_upgrade(&self, end: Lsn) -> Result<Lsn> {
        Ok(end)
    }
}
