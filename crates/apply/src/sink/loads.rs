//! The sink's part in incremental loads: what it stores of them, and when it commits.

use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Payload, Relation, TableName};
use walfeed_client::sink::{Change, LoadSink, Reason, StoredLoads};

use super::state::{Applier, Unit, connected};
use crate::schema::description::State;

impl Applier<'_> {
    /// Asks for a load of each table that is not whole, unless the loader can resume one.
    fn read_loads(&mut self) -> Result<StoredLoads> {
        let is_incremental = self.client.settings.is_incremental();
        let replica = connected(&mut self.replica)?;
        replica.forget_loads()?;
        let target = &mut replica.target;
        let mut stored = StoredLoads {
            entries: target.metadata.loads(&mut target.session)?,
            ..StoredLoads::default()
        };
        let loading: std::collections::HashSet<_> = stored
            .entries
            .iter()
            .filter(|(_, entry)| entry.is_loading())
            .map(|(name, _)| name)
            .collect();
        let entries: Vec<_> =
            target.metadata.entries().map(|(name, entry)| (name.clone(), entry.clone())).collect();
        for (name, entry) in entries {
            match entry.state {
                State::Following
                    if is_incremental && entry.row_filter == target.source.row_filter(&name)? =>
                {
                    stored.complete.extend(entry.table_id.map(|table_id| (name, table_id)));
                }
                State::Loading if loading.contains(&name) => {}
                State::Stale | State::Loading => _ = target.requests.insert(name),
                State::Following | State::Unselected => {}
            }
        }
        self.commit().map(|()| stored)
    }

    fn prepare(&mut self, relation: Rc<Relation>, reason: Reason) -> Result<bool> {
        let replica = connected(&mut self.replica)?;
        if !replica.target.is_copied(&relation.name)? {
            return Ok(true);
        }
        replica.add_labels_early(&relation)?;
        self.commit()?;
        self.unit = Unit::Step;
        let mut is_ready = false;
        // The second connection can begin only once the first has committed what it altered.
        let is_side_open = connected(&mut self.replica)?.loads.is_aside(&relation.name);
        let attempts = if is_side_open { 1 } else { 2 };
        for _ in 0..attempts {
            let replica = connected(&mut self.replica)?;
            replica.close_tables()?;
            let prepared = replica.loads.prepare(&mut replica.target, relation.clone(), reason);
            is_ready = prepared.map_err(|error| {
                error.about(format_args!("could not load table {}", relation.name))
            })?;
            if is_ready {
                break;
            }
            self.commit()?;
        }
        if !is_ready {
            self.unit = Unit::None;
        }
        Ok(is_ready)
    }

    fn finish(&mut self, name: &TableName) -> Result<bool> {
        if !connected(&mut self.replica)?.target.is_copied(name)? {
            return Ok(true);
        }
        connected(&mut self.replica)?.end_step()?;
        // The second connection must not commit changes that the first could yet roll back.
        if connected(&mut self.replica)?.loads.is_aside(name) {
            self.commit()?;
        }
        self.unit = Unit::Step;
        let replica = connected(&mut self.replica)?;
        if replica.target.requests.contains(name) {
            return Ok(false);
        }
        replica.loads.finish(&mut replica.target, name)
    }
}

impl LoadSink for Applier<'_> {
    const KEEPS_COPY: bool = true;

    fn stored_loads(&mut self) -> Result<StoredLoads> {
        self.guarded(Self::read_loads)
    }

    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()> {
        self.load_changes = changes;
        Ok(())
    }

    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()> {
        self.guarded(|own| {
            let replica = connected(&mut own.replica)?;
            replica.end_step()?;
            replica.target.metadata.store_loads(&mut replica.target.session, &changes)?;
            own.commit()?;
            if matches!(own.unit, Unit::Step) {
                own.retry.has_failed_a_load = false;
            }
            own.unit = Unit::None;
            Ok(())
        })
    }

    #[inline]
    fn take_requests(&mut self) -> Result<Vec<TableName>> {
        if self.polls.is_due(self.applied) && self.can_commit() {
            self.guarded(Self::poll)?;
        }
        Ok(Vec::from_iter(std::mem::take(&mut connected(&mut self.replica)?.target.requests)))
    }

    fn count_copied(&self, test: &dyn Fn(&TableName) -> bool) -> Option<usize> {
        let entries = self.replica.as_ref()?.target.metadata.entries();
        Some(entries.filter(|(name, entry)| entry.state == State::Following && test(name)).count())
    }

    fn expect_load(&mut self, name: &TableName) -> Result<()> {
        self.guarded(|own| {
            let replica = connected(&mut own.replica)?;
            replica.mark_stale(name)?;
            replica.target.requests.remove(name);
            Ok(())
        })
    }

    fn prepare_load(&mut self, relation: Payload<Relation>, reason: Reason) -> Result<bool> {
        let relation = Rc::new(relation.parse()?);
        self.guarded(|own| own.prepare(relation, reason))
    }

    fn can_resume_load(&mut self, name: &TableName) -> Result<bool> {
        let replica = connected(&mut self.replica)?;
        let is_in_place =
            replica.target.metadata.get(name).is_some_and(|entry| entry.state == State::Loading);
        Ok(is_in_place || replica.loads.has_begun_aside(name))
    }

    fn finish_load(&mut self, name: &TableName) -> Result<bool> {
        self.guarded(|own| own.finish(name))
    }

    fn fail_load(&mut self, name: &TableName, cause: &str) -> Result<()> {
        self.guarded(|own| {
            let replica = connected(&mut own.replica)?;
            replica.loads.give_up(&mut replica.target, name)?;
            replica.target.metadata.store_cause(&mut replica.target.session, name, cause)?;
            own.commit()
        })
    }

    fn omit_load(&mut self, name: &TableName) -> Result<()> {
        self.guarded(|own| {
            let replica = connected(&mut own.replica)?;
            replica.close_tables()?;
            replica.loads.give_up(&mut replica.target, name)?;
            replica.target.omit(name)
        })
    }

    fn set_unsettled(&mut self, name: &TableName, is_unsettled: bool) -> Result<()> {
        self.guarded(|own| {
            let replica = connected(&mut own.replica)?;
            match is_unsettled {
                true => replica.loads.unsettled.insert(name.clone()),
                false => replica.loads.unsettled.remove(name),
            };
            replica.close_tables()
        })
    }
}
