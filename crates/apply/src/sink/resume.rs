//! Connects to the target, and checks that the slot goes on exactly where the copy ends.

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::pq::Connection;
use walfeed_client::source::Source;

use super::state::{Applier, connected};
use crate::replica::Replica;
use crate::target::{self, Target};

impl Applier<'_> {
    /// Returns the position of the copy.
    pub(super) fn resume(&mut self, source: &Source) -> Result<Lsn> {
        self.guarded(|own| if own.replica.is_some() { own.commit() } else { own.connect(source) })?;
        self.check_continuity(source)?;
        self.timeline = source.timeline;
        if source.slot_position.is_none() && self.client.settings.is_incremental() {
            self.guarded(Self::start_over)?;
        }
        if let Some(start) = source.slot_position.filter(|start| *start > self.committed) {
            self.guarded(|own| own.commit_up_to(start))?;
        }
        Ok(self.committed)
    }

    /// Fails as [`Self::resume`] would, as far as that can be told without writing.
    pub fn check(&mut self, source: &Source) -> Result<()> {
        let stored = target::check(self.connect_to_target()?, self.client, source)?;
        (self.timeline, self.applied) = (stored.timeline, stored.position);
        // After `pg_upgrade`, the position is still under its old name.
        if source.replaces.is_none() || self.applied != Lsn::default() {
            self.check_continuity(source)?;
        }
        let reloaded = self.client.settings.reloaded_tables()?;
        self.selection.review(stored.selection.as_deref(), &reloaded).map(drop)
    }

    pub(super) fn connect_to_target(&self) -> Result<Connection> {
        self.database.connect().map_err(|error| error.about("could not connect to the target"))
    }

    /// A new slot misses what came since the old one was last read, so every table needs a load.
    fn start_over(&mut self) -> Result<()> {
        let replica = connected(&mut self.replica)?;
        replica.target.metadata.forget_loads(&mut replica.target.session)?;
        let tables = replica.target.metadata.selected_relations();
        tables.iter().try_for_each(|(name, _)| replica.mark_stale(name))?;
        self.applied = Lsn::default();
        self.commit()
    }

    fn connect(&mut self, source: &Source) -> Result<()> {
        // A target that has never answered is more likely mistyped than down.
        let target = self.connect_to_target().and_then(|mut connection| {
            self.crash_loop.check(&mut connection, self.committed)?;
            Target::open(connection, self.database.clone(), self.client, source)
        });
        let target = target.map_err(|error| Error {
            is_transient: error.is_transient
                && (self.has_connected || self.client.settings.waits_for_servers),
            ..error
        })?;
        self.crash_loop.set_position(target.metadata.position);
        (self.timeline, self.applied) = (target.metadata.timeline, target.metadata.position);
        self.replica = Some(Replica::new(target, self.settings.upserts()));
        self.has_connected = true;
        let loads_all = self.client.settings.loads_first() && source.slot_position.is_none();
        self.awaits_first_load = loads_all;
        self.compare_with_last_run()?;
        let rejecting = self.retry.rejecting_table.clone();
        let replica = connected(&mut self.replica)?;
        if source.slot_position.is_none() {
            replica.target.forget_mirrored_partitions()?;
        }
        replica.target.follow_mirrors(self.retry.obstacle.as_ref())?;
        // If no label was missing, the rejected value has one that only a reload gets past.
        if let Some(relation) = rejecting
            && !replica.target.add_labels_early(&relation)?
            && !loads_all
        {
            replica.mark_stale(&relation.name)?;
        }
        replica.target.follow_undefined_types()?;
        if !self.has_marked_reloads && !loads_all {
            self.review_selection()?;
        }
        self.commit()?;
        (self.has_marked_reloads, self.retry.rejecting_table) = (true, None);
        Ok(())
    }

    /// For a target without a position. A first load of many tables commits some before the others.
    fn refuse_unfinished_first_load(&self) -> Result<()> {
        let mut entries = self.replica.iter().flat_map(|replica| replica.target.metadata.entries());
        if self.client.settings.snapshot.is_none()
            && entries.any(|(_, entry)| entry.relation.is_some())
        {
            return Err(Error::new("the target holds an interrupted load")
                .hint("Run again with [[snapshot]]."));
        }
        Ok(())
    }

    fn check_continuity(&self, source: &Source) -> Result<()> {
        let problem = match source.slot_position {
            Some(_) if self.applied == Lsn::default() && self.client.settings.loads_first() => {
                let slot = &source.slot;
                return Err(Error::new(format!(
                    "slot \"{slot}\" exists, but the target was never loaded from it"
                ))
                .hint(
                    "Drop the slot or name another. If the target has the rows, leave out \
                     [[snapshot]]; if it has them from before pg_upgrade, add [[source_replaced]].",
                ));
            }
            _ if self.applied == Lsn::default() => return self.refuse_unfinished_first_load(),
            None if self.client.settings.snapshot.is_none() => {
                "a new slot would miss what came after".into()
            }
            Some(_) if !source.has_in_history(self.timeline, self.applied)? => {
                "the source's history does not reach there".into()
            }
            Some(slot) if slot > self.applied => format!("the slot has moved past that, to {slot}"),
            _ => return Ok(()),
        };
        Err(Error::new(format!(
            "the target has this slot's changes up to {}, and {problem}",
            self.applied
        ))
        .hint("Load it again with [[snapshot]], after dropping the slot if it exists."))
    }
}
