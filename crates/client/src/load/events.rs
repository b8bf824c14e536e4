//! Reading the events that one of the extension's functions returns, one at a time.

use std::time::Duration;

use crate::error::Result;
use crate::event::Event;
use crate::pq::{Connection, Received, wait_for_input};

const TICK: Duration = Duration::from_millis(100);

impl Connection {
    /// `before` are statements to run first, in the same transaction. After an error of `each`, or a
    /// request to stop, the connection is of no further use.
    pub(super) fn copy_events(
        &mut self,
        before: &str,
        query: &str,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        // Binary, because the text format would double every backslash.
        self.execute(&format!("{before} COPY ({query}) TO STDOUT (FORMAT binary)"))?;
        let (socket, stop) = (self.socket()?, self.control().stop.clone());
        loop {
            stop.check()?;
            self.control().status.note_work();
            match self.receive()? {
                Received::Data(row) => {
                    only_value(&row).into_iter().try_for_each(|json| each(Event::new(json)?))?;
                }
                Received::NothingYet => {
                    let _awaiting = self.awaiting();
                    while !(wait_for_input(&socket, TICK) || stop.is_requested()) {}
                }
                Received::End => return self.finish_copy(),
            }
        }
    }
}

/// In binary COPY a row is a count of columns, a length and the value. The first row follows the
/// header in one message, and the trailer has no value.
fn only_value(message: &[u8]) -> Option<&[u8]> {
    const HEADER_BYTES: usize = 19;
    message.get(if message.starts_with(b"PGCOPY") { HEADER_BYTES + 6 } else { 6 }..)
}
