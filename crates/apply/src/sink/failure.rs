//! What an error in the target leads to: another attempt, or a stop that says where.

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::Relation;
use walfeed_client::pq::{CONNECTION_FAILURE, LOCK_NOT_AVAILABLE};

use super::redact::redact;
use super::state::{Applier, Unit};
use crate::session::UNIQUE_VIOLATION;
use crate::target::Obstacle;

const INVALID_TEXT_REPRESENTATION: &str = "22P02";
const UNSAFE_NEW_ENUM_VALUE_USAGE: &str = "55P04";
/// Of SQLSTATEs: a violation, a dependent object, a missing operator, and what is not supported.
const OBSTACLE_CLASSES: [&str; 4] = ["23", "2B", "42", "0A"];
const LOAD_CONFLICT_HINT: &str = "The table had rows before the load. Delete them in the target, and run \
    again. If the row is another source's, let that one catch up first.";
const DEFAULT_HINT: &str = "Nothing is lost. Remove the cause in the target, or make the change \
    there by hand, and run again.";

impl Applier<'_> {
    /// All work on the target goes through here, so that a failure ends its transaction.
    pub(super) fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| self.fail(error))
    }

    /// Gives up the connection. Returns a transient error if another attempt may do better.
    pub(super) fn fail(&mut self, mut error: Error) -> Error {
        let table = self.replica.as_mut().and_then(|each| each.target.session.last_table.take());
        error = redact(error, table.as_deref());
        let (batch, is_load) = (self.batch, self.unit.is_load());
        let is_first_load = matches!(self.unit, Unit::FirstLoad(_));
        let has_mirrors = self.replica.as_ref().is_some_and(|replica| replica.target.has_mirrors);
        let has_side = self.replica.as_ref().is_some_and(|replica| replica.loads.side.is_some());
        // It may be waiting for itself, and gives up the load to find out.
        if has_side && error.is(LOCK_NOT_AVAILABLE) {
            error = error.about("starting a reload over").transient();
        }
        self.disconnect();
        if error.is(CONNECTION_FAILURE) {
            self.set_timeouts(self.retry.timeouts + 1);
        }
        if error.is_transient {
            return error;
        }
        // The next connection adds the enum's label, in a transaction of its own.
        let lacks_label = |table: &Relation| match table.types {
            Some(_) => error.is(UNSAFE_NEW_ENUM_VALUE_USAGE),
            None => {
                (error.is(INVALID_TEXT_REPRESENTATION) || error.is(UNSAFE_NEW_ENUM_VALUE_USAGE))
                    && table.user_types().next().is_some()
            }
        };
        if table.as_deref().is_some_and(lacks_label) && !(is_load && self.retry.has_failed_a_load) {
            self.retry.has_failed_a_load |= is_load;
            self.retry.rejecting_table = table;
            return error.transient();
        }
        let is_in =
            |class: &&str| error.sqlstate.as_ref().is_some_and(|code| code.starts_with(class));
        let is_new =
            self.retry.obstacle.as_ref().is_none_or(|last| last.0.message != error.message);
        if has_mirrors && is_new && !is_first_load && OBSTACLE_CLASSES.iter().any(is_in) {
            self.retry.obstacle =
                Some(Obstacle(error.clone(), table.map(|table| table.name.clone())));
            return error
                .about("looking for a constraint that the source has dropped, after")
                .transient();
        }
        if is_load && error.is(UNIQUE_VIOLATION) {
            error = error.hint(LOAD_CONFLICT_HINT);
        }
        let position = match batch {
            Some((first, last)) if first != last => {
                self.retry.one_by_one_until = last;
                let plan = "a batch failed, so its transactions will go one by one";
                return error.about(plan).transient();
            }
            Some((only, _)) => format!("at the transaction that commits at {only}"),
            None if self.committed != Lsn::default() && is_load => format!("at {}", self.committed),
            None => return error,
        };
        if error.hint.is_none() {
            // A load would have to alter the table too.
            let is_about_rows = !is_load && error.message.starts_with("table ");
            let other_way =
                if is_about_rows { " [[reload]] loads the table afresh instead." } else { "" };
            error = error.hint(format!("{DEFAULT_HINT}{other_way}"));
        }
        error.about(format_args!("stopped {position}"))
    }
}
