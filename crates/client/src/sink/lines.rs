//! Formats other than the plugin's own, for the sinks that write lines.

use walfeed_core::Lsn;

use crate::error::Result;
use crate::event::Event;
use crate::source::Source;

/// The methods follow those of [`super::Sink`]. It gets every `relation` event.
pub trait LineFormat {
    /// As the user gives it. A file stores it, so as never to hold two formats.
    fn name(&self) -> &'static str;

    fn open(&mut self, source: &Source);

    fn begin_snapshot(&mut self, position: Lsn);

    /// Gives `line` each of the event's lines, without a line break. There may be none.
    fn write(&mut self, event: Event, line: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}
