//! What an error in the target leads to: another try, or a stop that says where.

use std::rc::Rc;

use super::{Applier, Unit};
use crate::apply::events::Shape;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::pq::CONNECTION_FAILURE;

const INVALID_TEXT_REPRESENTATION: &str = "22P02";
const WAY_FORWARD: &str = "Nothing is lost. Remove the cause in the target, or make the change \
    there by hand, and run again. --reload loads a table afresh instead.";

/// What the next try is to do differently.
#[derive(Default)]
pub struct Retry {
    /// After a batch has failed, its transactions go one by one, to stop at the very one.
    pub careful_until: Lsn,
    /// A table that refused a value, perhaps for want of an enum label.
    pub refuser: Option<Rc<Shape>>,
    pub has_failed_a_load: bool,
    /// How often the target has gone silent since work was last committed there.
    pub silences: u32,
}

impl Applier<'_> {
    pub(super) fn disconnect(&mut self) {
        (self.replica, self.snapshot, self.batch) = (None, None, None);
        (self.unit, self.applied) = (Unit::None, self.committed);
    }

    /// A hop that buffers makes a slow link look like a silent one, and the same work would then
    /// time out for ever. So each silence doubles the timeout.
    pub(super) fn set_silences(&mut self, count: u32) {
        self.retry.silences = count;
        let timeout = self.arguments.reader.receive_timeout();
        self.database.set_receive_timeout(timeout.map(|timeout| timeout * (1 << count.min(10))));
    }

    /// Gives up the connection if the work failed, and decides whether to try again.
    pub(super) fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Err(mut error) = work(self) else { return Ok(()) };
        let subject = self.replica.as_mut().and_then(|replica| replica.target.link.subject.take());
        let (batch, is_load) = (self.batch, matches!(self.unit, Unit::Snapshot(_)));
        self.disconnect();
        if error.is(CONNECTION_FAILURE) {
            self.set_silences(self.retry.silences + 1);
        }
        if error.is_transient {
            return Err(error);
        }
        if error.is(INVALID_TEXT_REPRESENTATION)
            && subject.as_ref().is_some_and(|shape| shape.own_types().next().is_some())
            && !(is_load && self.retry.has_failed_a_load)
        {
            self.retry.has_failed_a_load |= is_load;
            self.retry.refuser = subject;
            return Err(error.transient());
        }
        let place = match batch {
            Some((first, last)) if first != last => {
                self.retry.careful_until = last;
                return Err(error
                    .about("a batch failed, so its transactions will go one by one")
                    .transient());
            }
            Some((only, _)) => format!("at the transaction that commits at {only}"),
            None if self.committed != Lsn::default() && is_load => format!("at {}", self.committed),
            None => return Err(error),
        };
        error.hint.get_or_insert_with(|| WAY_FORWARD.into());
        Err(error.about(format_args!("stopped {place}")))
    }
}
