//! What a reader needs from the place where events go.

use super::{Event, Snapshot, Source};
use crate::error::Result;
use crate::lsn::Lsn;

/// A sink sees only committed work, in commit order, as *units*:
///
/// - `begin`, the events of a transaction, `commit`, even if it was streamed or prepared;
/// - a non-transactional `message`, or a `progress` event;
/// - `snapshot_begin`, the existing rows, `snapshot_end`.
///
/// Any method may block for as long as it must: the server is answered meanwhile. After a transient
/// error the reader calls [`Sink::abandon`], waits, and begins again with [`Sink::open`]. After any
/// other it calls [`Sink::salvage`], confirms that much, and stops.
pub trait Sink {
    /// Called for each connection. Returns the end of the last unit that the sink has, or is still
    /// sure to deliver; 0/0 if it knows of none. Nothing up to there is written again.
    ///
    /// If the slot is about to be created, this is called both before, when `source` has no slot
    /// position and an error prevents the creation, and after.
    fn open(&mut self, source: &Source) -> Result<Lsn>;

    /// Called before a snapshot's events. What an interrupted snapshot left must go.
    fn begin_snapshot(&mut self, _snapshot: &mut Snapshot) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, event: Event) -> Result<()>;

    /// The events written since the last call are a whole unit, which ends at this position.
    fn end_unit(&mut self, end: Lsn) -> Result<()>;

    /// A `relation` event from a unit that the sink already has. Later units rely on it.
    fn recall_relation(&mut self, _event: Event) -> Result<()> {
        Ok(())
    }

    /// The unit being written, if any, will not be finished. It will come again from its start.
    fn abandon(&mut self) -> Result<()>;

    /// Passes on what is buffered, for low latency. Called often, also within a unit.
    fn flush(&mut self) -> Result<()>;

    /// Works towards making every whole unit durable, and returns the end of the last that is, with
    /// all before it. Called up to ten times a second, also within a unit and when nothing is new.
    fn sync(&mut self) -> Result<Lsn>;

    /// An error stops the reader, perhaps the sink's own. Makes as many whole units durable as it
    /// still can, and returns the end of the last. If it fails on one of them, it is asked again.
    fn salvage(&mut self) -> Result<Lsn>;

    /// The server has left the timeline that it was on, and later positions are on this one.
    fn enter_timeline(&mut self, _timeline: u32) -> Result<()> {
        Ok(())
    }

    /// The stream has paused, and every unit that ends by this position has been written. Another
    /// may have been begun.
    fn reach(&mut self, _position: Lsn) -> Result<()> {
        Ok(())
    }

    /// While this is false, `--until-caught-up` reads on past its goal.
    fn is_complete(&self) -> bool {
        true
    }

    /// The slot is about to move here, which may be past the last unit if nothing lies between.
    /// Returns how far it may: less only within a unit, and never less than before.
    fn before_confirming(&mut self, position: Lsn) -> Result<Lsn> {
        Ok(position)
    }
}
