//! Looks for what no event tells of: changes to the source's types, constraints and indexes, and the
//! repairs that `verify` asks for.

use walfeed_client::error::Result;

use super::state::{Applier, connected};
use super::timers::Polls;

impl Applier<'_> {
    pub(super) fn poll(&mut self) -> Result<()> {
        let (replica, polls) = (connected(&mut self.replica)?, &mut self.polls);
        let mut outdated = replica.target.metadata.take_repairs(&mut replica.target.session)?;
        outdated.extend(replica.target.follow_hidden_types(None)?);
        outdated.iter().try_for_each(|name| replica.mark_stale(name))?;
        let mut has_changed = !outdated.is_empty();
        // A change is followed once the stream has reached it, so that no event takes it back.
        if polls.types_due.take_if(|due| *due <= self.applied).is_some() {
            replica.make_way()?;
            replica.target.follow_current_types()?;
            has_changed = true;
        } else if polls.types_due.is_none() && replica.target.has_outdated_types()? {
            polls.types_due = Some(replica.target.source.position()?);
        }
        if replica.loads.side.is_none() && polls.take_mirrors_turn(replica.has_followed_ddl) {
            replica.has_followed_ddl = false;
            replica.close_tables()?;
            replica.target.follow_mirrors(None)?;
            has_changed = true;
        }
        polls.rest();
        if has_changed { self.commit() } else { Ok(()) }
    }

    /// For a run that has caught up, and is about to end.
    pub(super) fn poll_now(&mut self) -> Result<()> {
        let is_outdated = connected(&mut self.replica)?.target.has_outdated_types()?;
        self.polls = Polls::overdue(is_outdated);
        self.poll()
    }
}
