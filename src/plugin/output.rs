//! From events to protocol messages.

use crate::json::Buffer;
use crate::pg::decoding::{Context, Position};

/// Events wait here until the next one begins, or until [`Output::flush`]. So the last event of a
/// transaction can carry its end position even when no commit event is sent.
pub(super) struct Output {
    buffer: Buffer,
    /// Where the last whole event ends. What lies beyond was cut short by an error.
    whole: usize,
    position: Position,
    batch_bytes: usize,
}

impl Output {
    pub fn new(batch_bytes: usize) -> Self {
        Self { buffer: Buffer::default(), whole: 0, position: Position::default(), batch_bytes }
    }

    /// Adds the event that `write` writes, unless that fails.
    #[inline]
    pub fn try_event<E>(
        &mut self,
        context: &Context,
        position: Position,
        write: impl FnOnce(&mut Buffer) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.whole >= self.batch_bytes {
            self.send(context, self.position);
        }
        self.buffer.truncate(self.whole);
        if self.whole > 0 {
            self.buffer.push(b'\n');
        }
        write(&mut self.buffer)?;
        (self.whole, self.position) = (self.buffer.len(), position);
        Ok(())
    }

    #[inline]
    pub fn event(
        &mut self,
        context: &Context,
        position: Position,
        write: impl FnOnce(&mut Buffer),
    ) {
        let Ok(()) = self.try_event::<std::convert::Infallible>(context, position, |out| {
            write(out);
            Ok(())
        });
    }

    /// Adds an event and sends all that waits, at the position of the record being decoded.
    #[inline]
    pub fn closing_event(&mut self, context: &Context, write: impl FnOnce(&mut Buffer)) {
        self.event(context, context.position(), write);
        self.flush(context);
    }

    /// Sends all that waits. Nothing may wait past the end of a transaction or a block: the reader
    /// may confirm a later position, and would then never see it.
    #[inline]
    pub fn flush(&mut self, context: &Context) {
        self.send(context, context.position());
    }

    #[inline]
    fn send(&mut self, context: &Context, position: Position) {
        const KEEP: usize = 4 << 20;
        if self.whole > 0 {
            self.buffer.truncate(self.whole);
            context.send(&mut self.buffer, position);
            self.whole = 0;
            self.buffer.reset(KEEP + 2 * self.batch_bytes);
        }
    }
}
