//! The loads that come in chunks: how each reaches its table, and what that means for the table's
//! changes meanwhile.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};
use walfeed_client::sink::Reason;

use super::side::{OldRows, Side};
use super::sweep::Sweep;
use super::written;
use crate::rows::Mode;
use crate::schema::columns::{has_another_key, key_names};
use crate::schema::description::State;
use crate::scope::METADATA_SCHEMA;
use crate::target::Target;

#[derive(Default)]
pub struct Loads {
    pub side: Option<Side>,
    /// As [`walfeed_client::sink::LoadSink::set_unsettled`] has it.
    pub unsettled: HashSet<TableName>,
    /// The tables that hold nothing but the chunks so far, so that the next can simply be inserted.
    pristine: HashSet<TableName>,
    /// The tables whose key has turned out to vary, so that no list of keys could stand for their rows.
    not_overwritable: HashSet<TableName>,
    sweeps: HashMap<TableName, Sweep>,
}

impl Loads {
    /// As [`walfeed_client::sink::LoadSink::prepare_load`]. The caller commits after it.
    pub fn prepare(
        &mut self,
        target: &mut Target,
        relation: Rc<Relation>,
        reason: Reason,
    ) -> Result<bool> {
        if let Some(side) =
            self.side.as_mut().filter(|side| side.relation == relation && !side.has_begun)
        {
            return side.get_ready(target);
        }
        let name = &relation.name;
        self.give_up_side(target)?;
        self.sweeps.remove(name);
        // Rows that were there before this source first wrote to the table stay.
        let is_first = matches!(reason, Reason::First | Reason::Selection);
        let has_written = target.fit_for_load(&relation, is_first)?;
        let (has_rows, table, key) =
            (target.has_rows(name)?, target.describe(name)?, key_names(&relation));
        let has_old_rows = has_rows && (has_written || !is_first);
        target.refuse_unsafe_load(name, &table, has_old_rows, is_first)?;
        let can_overwrite = table.can_be_overwritten(&key)
            && !self.not_overwritable.contains(name)
            && target.count_other_sources(name)? == 0;
        if !has_rows {
            self.pristine.insert(name.clone());
        }
        if target.keeps_complete() && !key.is_empty() && (!has_old_rows || can_overwrite) {
            return target.begin_in_place(&relation, has_old_rows).map(|()| true);
        }
        let old_rows = match (has_old_rows, can_overwrite) {
            (false, _) => OldRows::None,
            (true, true) => OldRows::Overwritten,
            (true, false) => OldRows::DeletedFirst(target.rows_to_replace(name, &table)?),
        };
        if matches!(&old_rows, OldRows::DeletedFirst(condition) if condition == "true") {
            self.pristine.insert(name.clone());
        }
        self.side = Some(Side::open(target, relation, old_rows)?);
        Ok(false)
    }

    /// As [`walfeed_client::sink::LoadSink::finish_load`]. The caller has just committed.
    pub fn finish(&mut self, target: &mut Target, name: &TableName) -> Result<bool> {
        let is_swept = match (self.has_begun_aside(name), &mut self.side) {
            (true, Some(side)) => side.delete_the_rest(target)?,
            _ => self.sweep_in_place(target, name)?,
        };
        if !is_swept {
            return Ok(false);
        }
        self.side.take_if(|side| side.name() == name).map_or(Ok(()), |side| side.commit(target))?;
        self.pristine.remove(name);
        target.end_load(name).map(|()| true)
    }

    /// Returns whether the table has only rows that were written since `load_begin`.
    fn sweep_in_place(&mut self, target: &mut Target, name: &TableName) -> Result<bool> {
        let entry =
            target.metadata.get(name).filter(|entry| entry.state == State::Loading).cloned();
        let Some((relation, written)) =
            entry.and_then(|entry| Some((entry.relation?, entry.written_keys)))
        else {
            return target.mark_stale(name, None).map(|()| false);
        };
        let Some(written) = written else { return Ok(true) };
        if target.count_other_sources(name)? > 0 {
            return target.mark_stale(name, None).map(|()| false);
        }
        if !self.sweeps.contains_key(name) {
            let Some(keys) = self.keys_table(target, &relation, &written)? else {
                return Ok(false);
            };
            let table = target.describe(name)?;
            self.sweeps.insert(name.clone(), written::sweep_others(&keys.name, &relation, &table));
        }
        let is_done =
            self.sweeps.get_mut(name).map_or(Ok(true), |sweep| sweep.step(&mut target.session))?;
        target.check_other_sources(name, 0)?;
        self.sweeps.retain(|each, _| !is_done || each != name);
        Ok(is_done)
    }

    /// How to write the table's rows: those of a chunk, or else the stream's. `None` if that has
    /// turned out to need a new load.
    pub fn mode(
        &mut self,
        target: &mut Target,
        relation: &Relation,
        upserts: bool,
        is_chunk: bool,
    ) -> Result<Option<Mode>> {
        let name = &relation.name;
        if !is_chunk {
            self.pristine.remove(name);
        }
        let is_unsettled = self.unsettled.contains(name);
        let upserts = (upserts || is_unsettled) && !self.pristine.contains(name);
        if let Some(side) = self.side.as_ref().filter(|side| side.name() == name) {
            if side.written_keys.is_some() && has_another_key(&side.relation, relation) {
                self.not_overwritable.insert(name.clone());
                return Ok(None);
            }
            let (upserts, written_keys) =
                (upserts || side.written_keys.is_some(), side.written_keys.clone());
            return Ok(Some(Mode { upserts, is_unsettled, written_keys }));
        }
        let Some(written) = target.metadata.get(name).and_then(|entry| entry.written_keys.clone())
        else {
            return Ok(Some(Mode { upserts, is_unsettled, written_keys: None }));
        };
        let written_keys = self.keys_table(target, relation, &written)?;
        Ok(written_keys.map(|keys| Mode { upserts, is_unsettled, written_keys: Some(keys) }))
    }

    /// Describes the table of written keys. If the key is another by now, the load starts over.
    fn keys_table(
        &mut self,
        target: &mut Target,
        relation: &Relation,
        written: &str,
    ) -> Result<Option<Rc<Relation>>> {
        let name = TableName::new(METADATA_SCHEMA, written);
        let (keys, table) = (target.describe(&name)?, target.describe(&relation.name)?);
        let present = keys.columns.iter().map(|column| Some((&column.name, &column.bare_type)));
        let wanted = relation
            .key()
            .map(|key| table.column(&key.name).map(|column| (&column.name, &column.bare_type)));
        if !present.eq(wanted) {
            self.not_overwritable.insert(relation.name.clone());
            return target.mark_stale(&relation.name, None).map(|()| None);
        }
        Ok(Some(written::describe(name, relation)))
    }

    pub fn is_aside(&self, name: &TableName) -> bool {
        self.side.as_ref().is_some_and(|side| side.name() == name)
    }

    pub fn has_begun_aside(&self, name: &TableName) -> bool {
        self.side.as_ref().is_some_and(|side| side.name() == name && side.has_begun)
    }

    /// Forgets how far the table's load had come.
    pub fn give_up(&mut self, target: &mut Target, name: &TableName) -> Result<()> {
        self.pristine.remove(name);
        self.sweeps.remove(name);
        if self.is_aside(name) { self.give_up_side(target) } else { Ok(()) }
    }

    /// A sweep goes by the names that the table and its key had when it began.
    pub fn forget_sweeps(&mut self) {
        self.sweeps.clear();
    }

    pub fn give_up_side(&mut self, target: &mut Target) -> Result<()> {
        let Some(side) = self.side.take() else { return Ok(()) };
        self.pristine.remove(side.name());
        side.roll_back(target)
    }
}
