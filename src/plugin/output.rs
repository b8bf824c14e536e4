//! From events to protocol messages.

use walfeed_core::{Buffer, Lsn, Result};

use crate::format::{Change, Delivery, Event, Format, Tag};
use crate::pg::decoding::{Context, Position};
use crate::value::Values;

const EMPTY: usize = Context::HEADROOM;

/// Under [`Delivery::Lines`], an event waits here until the next one begins, or until a flush. So
/// the last event of a transaction can carry its end position even when no commit event is sent.
pub(super) struct Output<F> {
    pub format: F,
    pub values: Values,
    buffer: Buffer,
    /// Where the last whole event ends. What lies beyond was cut short by an error.
    whole: usize,
    position: Position,
    delivery: Delivery,
}

impl<F: Format> Output<F> {
    pub fn new(context: &Context, format: F, values: Values) -> Self {
        let (mut buffer, position) = <(Buffer, _)>::default();
        buffer.extend(&[0; EMPTY]);
        Self { delivery: format.delivery(context), format, values, buffer, whole: EMPTY, position }
    }

    #[inline(always)]
    pub fn row(
        &mut self,
        context: &Context,
        tag: &Tag,
        change: &Change,
        template: &F::Template,
    ) -> Result<()> {
        self.start_event(context);
        self.format.row(&mut self.buffer, tag, change, template, &mut self.values)?;
        self.end_event(context, context.position());
        Ok(())
    }

    #[inline(always)]
    pub fn event(&mut self, context: &Context, position: Position, event: Event) -> Result<()> {
        self.start_event(context);
        self.format.event(&mut self.buffer, event, &mut self.values)?;
        self.end_event(context, position);
        Ok(())
    }

    /// Adds an event and sends all that waits, at the position of the record being decoded. Nothing
    /// may wait past the end of a transaction or a block: the reader may confirm a later position,
    /// and would then never see it.
    #[inline(always)]
    pub fn closing_event(&mut self, context: &Context, event: Event) -> Result<()> {
        self.event(context, context.position(), event)?;
        self.send(context, context.position());
        Ok(())
    }

    /// Sends all that waits, at the commit of the transaction that began at `first_lsn`.
    #[inline]
    pub fn end_transaction(&mut self, context: &Context, first_lsn: Lsn) {
        // A walsender gives a message the position at which it was started, and the SQL functions
        // the one at which it was finished.
        let is_from_begin =
            self.delivery == Delivery::WholeTransactions && context.is_replication_stream();
        let lsn = if is_from_begin { first_lsn } else { context.position().lsn };
        self.send(context, Position::at(lsn));
    }

    #[inline(always)]
    fn start_event(&mut self, context: &Context) {
        let Delivery::Lines(batch_bytes) = self.delivery else { return };
        if self.whole >= EMPTY + batch_bytes {
            self.send(context, self.position);
        }
        self.buffer.truncate(self.whole);
        if self.whole > EMPTY {
            self.buffer.push(b'\n');
        }
    }

    #[inline(always)]
    fn end_event(&mut self, context: &Context, position: Position) {
        (self.whole, self.position) = (self.buffer.len(), position);
        if self.delivery == Delivery::EachEvent {
            self.send(context, position);
        }
    }

    #[inline]
    fn send(&mut self, context: &Context, position: Position) {
        if self.whole > EMPTY {
            self.buffer.truncate(self.whole);
            context.send(&mut self.buffer, position);
            self.whole = EMPTY;
            self.buffer.reset(match self.delivery {
                Delivery::Lines(batch_bytes) => (4 << 20) + 2 * batch_bytes,
                _ => 16 << 20,
            });
            self.buffer.extend(&[0; EMPTY]);
        }
    }
}
