//! What an error in the target leads to: another attempt, or a stop that says where.

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::pq::{CONNECTION_FAILURE, LOCK_NOT_AVAILABLE};

use super::state::Applier;

const INVALID_TEXT_REPRESENTATION: &str = "22P02";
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
        let (batch, is_load) = (self.batch, self.unit.is_load());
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
        // The source may have added an enum label, which the next connection will copy.
        if error.is(INVALID_TEXT_REPRESENTATION)
            && table.as_ref().is_some_and(|table| table.user_types().next().is_some())
            && !(is_load && self.retry.has_failed_a_load)
        {
            self.retry.has_failed_a_load |= is_load;
            self.retry.rejecting_table = table;
            return error.transient();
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
