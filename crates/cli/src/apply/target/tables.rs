//! Decides what becomes of a target table when the source describes it.
//!
//! Whatever changed without an event that says how makes the table stale, and a reload mends it.

use std::rc::Rc;

use super::ledger::{Entry, exclude_other_creators};
use super::{Layout, State, Target};
use crate::apply::events::{Name, Shape};
use crate::error::{Error, Result};
use crate::pq::identifier;

impl Target<'_> {
    /// Before the first row after a `relation` event. Returns whether to apply the table's rows.
    pub fn admit(&mut self, shape: &Rc<Shape>) -> Result<bool> {
        self.find_by_id(shape, None)?;
        let is_newborn = self.newborn == Some(shape.table_id);
        match self.ledger.get(&shape.name).cloned() {
            Some(_) if is_newborn => {}
            None if self.exists(&shape.name)? => self.adopt(shape)?,
            None if self.follows_ddl => {
                self.create(shape)?;
                self.record(shape, State::Stale)?;
                self.newborn = Some(shape.table_id);
            }
            None => {
                return Err(Error::new(format!("table {} is not in the target", shape.name)).hint(
                    "Create it there, have it created and loaded with --reload, or add -o ddl=on.",
                ));
            }
            Some(Entry { state: State::Following, shape: Some(old), .. }) => {
                let is_same = old.table_id == shape.table_id && old.has_same_columns(shape);
                let has_same_key = old.key().map(|c| c.attnum).eq(shape.key().map(|c| c.attnum));
                if self.follows_ddl && !is_same {
                    self.mark_stale(&shape.name, Some(shape.table_id))?;
                } else if !(is_same && has_same_key) {
                    self.refuse_unfollowed(&old, shape)?;
                    self.loosen_key(&old, shape)?;
                    self.record(shape, State::Following)?;
                }
            }
            Some(_) => self.mark_stale(&shape.name, Some(shape.table_id))?,
        }
        Ok(!self.ledger.is_stale(&shape.name) || self.newborn == Some(shape.table_id))
    }

    /// For a table that a `ddl` event lists as selected.
    pub fn follow(
        &mut self,
        shape: &Rc<Shape>,
        previous: Option<&Name>,
        tag: &str,
        needs_reload: bool,
    ) -> Result<()> {
        // A table that needs a reload may have come from a name that was never ours.
        let previous = previous.filter(|name| !needs_reload || self.ledger.get(name).is_some());
        self.find_by_id(shape, previous)?;
        let is_new = tag.starts_with("CREATE") || tag == "SELECT INTO";
        let is_newborn = self.newborn.take_if(|id| *id == shape.table_id).is_some();
        match self.ledger.get(&shape.name).cloned() {
            _ if needs_reload => self.mark_stale(&shape.name, Some(shape.table_id)),
            Some(_) if is_newborn && is_new => self.record(shape, State::Following),
            None if self.exists(&shape.name)? => self.adopt(shape),
            None if is_new => {
                self.create(shape)?;
                self.record(shape, State::Following)
            }
            Some(Entry { state: State::Following, shape: Some(old), .. })
                if old.table_id == shape.table_id && !self.may_reveal_a_column(&old, shape) =>
            {
                self.reshape(Some(&old), shape, false)?;
                self.record(shape, State::Following)
            }
            _ => self.mark_stale(&shape.name, Some(shape.table_id)),
        }
    }

    /// Makes room for the table's rows from a snapshot. Rows that were there before this source
    /// first wrote to it stay.
    pub fn prepare_load(&mut self, shape: &Rc<Shape>) -> Result<()> {
        self.find_by_id(shape, None)?;
        let entry = self.ledger.remove(&mut self.link, &shape.name)?;
        if self.exists(&shape.name)? {
            if let Some(entry) = &entry {
                self.remove_own_rows(&shape.name, entry.row_filter.as_deref())?;
            }
            let old = entry.as_ref().and_then(|entry| entry.shape.as_deref());
            self.reshape(old.filter(|_| self.follows_ddl), shape, true)?;
            match old {
                Some(old) if !self.follows_ddl => self.retype_for_load(old, shape)?,
                _ if entry.is_none() => self.refuse_to_double_rows(shape)?,
                _ => {}
            }
        } else {
            self.create(shape)?;
        }
        self.record_as_current(shape)
    }

    pub fn truncate(&mut self, name: &Name) -> Result<()> {
        let filter = match self.ledger.get(name) {
            Some(entry) if entry.state == State::Following => entry.row_filter.clone(),
            Some(_) => return self.mark_stale(name, None),
            None => self.expected_filter(name)?,
        };
        self.remove_own_rows(name, filter.as_deref())
    }

    pub fn drop_table(&mut self, shape: &Shape) -> Result<()> {
        let Some(name) = self.name_in_ledger(shape, &shape.name) else { return Ok(()) };
        let stored = self.stored_filter(&name)?;
        self.ledger.remove(&mut self.link, &name)?;
        match stored {
            _ if !self.is_shared(&name)? => {
                self.link.execute(&format!("DROP TABLE IF EXISTS {}", name.sql()))
            }
            Some(filter) => self.remove_own_rows(&name, filter.as_deref()),
            None => Ok(()),
        }
    }

    /// The table stays as it is, under the name that it had.
    pub fn unselect(&mut self, shape: &Shape, previous: Option<&Name>) -> Result<()> {
        match self.name_in_ledger(shape, previous.unwrap_or(&shape.name)) {
            Some(name) => self.set_unselected(&name),
            None => Ok(()),
        }
    }

    pub fn set_unselected(&mut self, name: &Name) -> Result<()> {
        match self.ledger.get(name).cloned() {
            Some(entry) if entry.shape.is_some() => {
                self.ledger.put(&mut self.link, name, Entry { state: State::Unselected, ..entry })
            }
            _ => self.ledger.remove(&mut self.link, name).map(drop),
        }
    }

    pub fn mark_stale(&mut self, name: &Name, table_id: Option<u32>) -> Result<()> {
        let entry = match self.ledger.get(name) {
            Some(entry) => entry.clone(),
            None => {
                let row_filter = self.expected_filter(name)?;
                Entry { state: State::Stale, table_id, row_filter, shape: None }
            }
        };
        let table_id = table_id.or(entry.table_id);
        self.newborn.take_if(|id| Some(*id) == table_id);
        self.ledger.put(&mut self.link, name, Entry { state: State::Stale, table_id, ..entry })
    }

    /// `None` if the name stands for another of the source's tables.
    fn name_in_ledger(&self, shape: &Shape, last_name: &Name) -> Option<Name> {
        let is_free = || self.ledger.get(last_name).is_none_or(|entry| entry.table_id.is_none());
        self.ledger.name_of(shape.table_id).or(is_free().then_some(last_name)).cloned()
    }

    /// Brings the table's entry, and under `ddl=on` the table, to its present name.
    fn find_by_id(&mut self, shape: &Rc<Shape>, previous: Option<&Name>) -> Result<()> {
        self.link.subject = Some(shape.clone());
        let old = self.name_in_ledger(shape, previous.unwrap_or(&shape.name));
        let Some(old) = old.filter(|old| *old != shape.name) else { return Ok(()) };
        if self.follows_ddl && self.exists_now(&old)? {
            self.rename(&old, &shape.name)?;
        }
        match self.ledger.remove(&mut self.link, &old)? {
            Some(entry) => self.ledger.put(&mut self.link, &shape.name, entry),
            None => Ok(()),
        }
    }

    fn rename(&mut self, old: &Name, new: &Name) -> Result<()> {
        self.refuse_if_shared(old, "rename it")?;
        if self.ledger.get(new).is_some() {
            // The source's table of that name has made way, by leaving the selection.
            self.refuse_if_shared(new, "replace it")?;
            self.link.execute(&format!("DROP TABLE IF EXISTS {}", new.sql()))?;
        }
        let mut name = old.clone();
        if old.schema != new.schema && old.table != new.table {
            // Either half of the move could meet a table that has that name.
            name.table = "walfeed_moving".into();
            self.link.execute(&format!("ALTER TABLE {} RENAME TO walfeed_moving", old.sql()))?;
        }
        if old.schema != new.schema {
            self.create_schema(&new.schema)?;
            let schema = identifier(&new.schema);
            self.link.execute(&format!("ALTER TABLE {} SET SCHEMA {schema}", name.sql()))?;
            name.schema = new.schema.clone();
        }
        if name != *new {
            let table = identifier(&new.table);
            self.link.execute(&format!("ALTER TABLE {} RENAME TO {table}", name.sql()))?;
        }
        Ok(())
    }

    /// A table that someone else made is taken to hold the rows so far.
    fn adopt(&mut self, shape: &Rc<Shape>) -> Result<()> {
        let layout = self.layout(&shape.name)?;
        if self.follows_ddl && shape.columns.iter().any(|c| layout.column(&c.name).is_none()) {
            return self.mark_stale(&shape.name, Some(shape.table_id));
        }
        self.record_as_current(shape)
    }

    /// For a table whose rows fit the source's types as they are now.
    fn record_as_current(&mut self, shape: &Rc<Shape>) -> Result<()> {
        self.remember_labels(shape)?;
        self.remember_composites(shape)?;
        self.record(shape, State::Following)
    }

    fn record(&mut self, shape: &Rc<Shape>, state: State) -> Result<()> {
        self.composites.take_if(|_| shape.own_types().next().is_some());
        let row_filter = match self.ledger.get(&shape.name) {
            Some(entry) => entry.row_filter.clone(),
            None => self.expected_filter(&shape.name)?,
        };
        let (table_id, stored) = (Some(shape.table_id), Some(shape.clone()));
        let entry = Entry { state, table_id, row_filter, shape: stored };
        self.ledger.put(&mut self.link, &shape.name, entry)
    }

    pub fn layout(&mut self, name: &Name) -> Result<Layout> {
        Layout::read(&mut self.link, name)?.ok_or_else(|| {
            Error::new(format!("table {name} is not in the target"))
                .hint("Have it created and loaded with --reload.")
        })
    }

    /// If not, no other source can create it before this one commits.
    fn exists(&mut self, name: &Name) -> Result<bool> {
        if self.exists_now(name)? {
            return Ok(true);
        }
        exclude_other_creators(&mut self.link)?;
        self.exists_now(name)
    }

    fn exists_now(&mut self, name: &Name) -> Result<bool> {
        self.link.finds("SELECT WHERE to_regclass($1) IS NOT NULL", &[&name.sql()])
    }

    pub(super) fn create_schema(&mut self, schema: &str) -> Result<()> {
        // IF NOT EXISTS would need the privilege to create one.
        if !self.link.finds("SELECT FROM pg_namespace WHERE nspname = $1", &[schema])? {
            self.link.execute(&format!("CREATE SCHEMA {}", identifier(schema)))?;
        }
        Ok(())
    }

    /// Whether a column that already had values has entered the selection, as by a new name. Where
    /// names may be missing, one that comes last cannot be told from one that was added.
    fn may_reveal_a_column(&self, old: &Shape, new: &Shape) -> bool {
        let last = old.columns.last().map_or(0, |column| column.attnum);
        let is_known = |attnum| old.columns.iter().any(|column| column.attnum == attnum);
        let mut entered = new.columns.iter().filter(|column| !is_known(column.attnum));
        entered.any(|column| column.attnum < last || self.ignores_missing_names)
    }
}
