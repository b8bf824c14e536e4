//! What the reader needs from a destination.

pub(crate) mod entry;
mod lines;
mod loads;
pub(crate) mod visibility;

pub use entry::{Entry, Reason};
pub use lines::LineFormat;
pub use loads::{Change, LoadSink, Loads, StoredLoads};
use walfeed_core::Lsn;

use crate::error::Result;
use crate::event::{Event, Payload, Relation};
use crate::source::Source;

/// A sink sees only committed work, in commit order, in *units*. A unit is the least that can be
/// confirmed to the server:
///
/// - a transaction, from `begin` to `commit`, even if it was streamed or prepared;
/// - a non-transactional `message`, or a `progress` event;
/// - a first load, from `snapshot_begin` to `snapshot_end`.
///
/// Between units come the steps of incremental loads: see [`LoadSink`].
///
/// Any method may block for as long as it must: another thread answers the server meanwhile. After
/// a transient error the reader calls [`Sink::abandon`], waits, and begins again with
/// [`Sink::open`]. After any other it calls [`Sink::salvage`], confirms that much, and stops.
pub trait Sink: LoadSink {
    /// False for a sink whose [`Sink::flush`] is too dear to be worth it before the stream has caught up.
    const FLUSHES_WHILE_BEHIND: bool = true;

    /// Whether [`Sink::open`] must wait until this reader holds the slot, because it takes the
    /// destination away from any other. The server then sends again what the sink already has, and
    /// the reader skips it.
    fn needs_slot_first(&self) -> bool {
        false
    }

    /// For a standby, which should not learn only at a takeover that it cannot use the destination. It
    /// must not disturb the instance that does.
    fn check_access(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called for each connection. Returns the end of the last unit that the sink has, or is still
    /// sure to deliver; 0/0 if it knows of none. Nothing up to there is written again.
    ///
    /// If the slot is about to be created, this is called twice: before, when `source` has no slot
    /// position and an error prevents the creation, and after.
    fn open(&mut self, source: &Source) -> Result<Lsn>;

    fn write(&mut self, event: Event) -> Result<()>;

    /// The events written since the last call are a whole unit, which ends at this position.
    fn end_unit(&mut self, end: Lsn) -> Result<()>;

    /// Whether it needs `relation` events although the user has not asked for them.
    fn watches_relations(&self) -> bool {
        false
    }

    /// Gives a `relation` event that is not to be passed on: the user has not asked for it, or the
    /// sink already has its unit. The plugin will not describe the table again on this connection.
    fn recall_relation(&mut self, _relation: Payload<Relation>) -> Result<()> {
        Ok(())
    }

    /// The unit being written, if any, will not be finished. It will come again from its start.
    fn abandon(&mut self) -> Result<()>;

    /// Follows [`Sink::abandon`], for a reader that may be cut off from the source for good. Lets go of
    /// all that would keep another instance from the destination.
    fn release(&mut self) {}

    /// Passes on what is buffered, for low latency. Called often, also within a unit.
    fn flush(&mut self) -> Result<()>;

    /// Works towards making every whole unit durable, and returns the end of the last that is, with
    /// all before it. Called up to ten times a second, also within a unit and when nothing is new.
    fn sync(&mut self) -> Result<Lsn>;

    /// An error stops the reader, perhaps the sink's own. Makes as many whole units durable as it
    /// still can, and returns the end of the last. If it fails on one of them, it is asked again.
    fn salvage(&mut self) -> Result<Lsn>;

    /// The reader stops, because the source refused what it asked for.
    fn refused(&mut self) -> Result<()> {
        Ok(())
    }

    /// The reader stops without an error, and has confirmed what it could.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// The server has switched timelines, and later positions are on this one.
    fn enter_timeline(&mut self, _timeline: u32) -> Result<()> {
        Ok(())
    }

    /// The reader has reached the position at which it is to return, once the loads are done. Called
    /// between units, until they are.
    fn reach_end(&mut self) -> Result<()> {
        Ok(())
    }

    /// The slot is about to be advanced to here, which may be past the last unit if nothing lies
    /// between. Returns how far it may go: less only within a unit, and never less than before.
    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        Ok(position)
    }

    /// Comes before the events of a first load, whose rows are as the transactions that committed
    /// before `position` left them. The sink must discard what an interrupted one left.
    fn begin_snapshot(&mut self, _position: Lsn) -> Result<()> {
        Ok(())
    }

    /// Tells the user how to get a load although the slot exists, in whole sentences.
    fn how_to_load(&self) -> String {
        "To start over with a load, drop the slot and run again.".into()
    }
}
