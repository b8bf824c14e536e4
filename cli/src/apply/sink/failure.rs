//! What an error in the target leads to: another try, or a stop that says where.

use std::rc::Rc;

use super::{Applier, Unit};
use crate::apply::events::Shape;
use crate::error::Result;
use crate::lsn::Lsn;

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
}

impl Applier<'_> {
    pub(super) fn disconnect(&mut self) {
        (self.replica, self.snapshot, self.batch) = (None, None, None);
        (self.unit, self.applied) = (Unit::None, self.committed);
    }

    /// Gives up the connection if the work failed, and decides whether to try again.
    pub(super) fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Err(mut error) = work(self) else { return Ok(()) };
        let subject = self.replica.as_mut().and_then(|replica| replica.target.link.subject.take());
        let (batch, is_load) = (self.batch, matches!(self.unit, Unit::Snapshot(_)));
        self.disconnect();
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
                return Err(error.transient());
            }
            Some((only, _)) => format!("at the transaction that commits at {only}"),
            None if self.committed != Lsn::default() && is_load => format!("at {}", self.committed),
            None => return Err(error),
        };
        error.hint.get_or_insert_with(|| WAY_FORWARD.into());
        Err(error.about(format_args!("stopped {place}")))
    }
}
