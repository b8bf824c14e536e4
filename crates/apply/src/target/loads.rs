//! Getting a table ready for a load, and recording its end.

use std::rc::Rc;

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::identifier;
use walfeed_core::partial::Bound;

use super::state::Target;
use crate::schema::columns::Rows;
use crate::schema::description::{Entry, State, TargetTable, within_bounds};
use crate::scope::METADATA_SCHEMA;

impl Target<'_> {
    /// Deletes this source's rows, and makes the table fit those that the load will bring. Rows that
    /// were there before this source first wrote to it stay.
    pub fn prepare_first_load(&mut self, relation: &Rc<Relation>) -> Result<()> {
        self.follow_rename(relation, None)?;
        self.follow_types(relation)?;
        let entry = self.metadata.remove(&mut self.session, &relation.name)?;
        if self.exists(&relation.name)? {
            match &entry {
                Some(entry) => self.remove_own_rows(&relation.name, entry.row_filter.as_deref())?,
                None if self.leave_parents_copy(&relation.name)? => {
                    self.remove_own_rows(&relation.name, None)?
                }
                None => self.keep_rows(relation)?,
            }
            self.fit(entry.and_then(|entry| entry.relation).as_deref(), relation)?;
        } else {
            self.create(relation)?;
        }
        self.requests.remove(&relation.name);
        self.record(relation, State::Following)?;
        self.note_hidden_types(relation)
    }

    /// The load that begins has them as they are now.
    fn note_hidden_types(&mut self, relation: &Relation) -> Result<()> {
        self.hidden_types.remove(&relation.table_id);
        self.follow_hidden_types(Some(&relation.name)).map(drop)
    }

    /// For the rows that are there before a source's first load.
    fn keep_rows(&mut self, relation: &Relation) -> Result<()> {
        let name = &relation.name;
        self.refuse_to_double_rows(relation)?;
        if self.has_rows(name)?
            && self.count_other_sources(name)? == 0
            && !self.describe(name)?.is_extension_member
        {
            self.session.control().warn(one_line(&format!(
                "table {name} has rows already, and keeps those that the source lacks. [[reload]] removes them."
            )));
        }
        Ok(())
    }

    /// Gives a stale table the columns and the key of the rows that its load will bring. Its old rows
    /// stay, unless they cannot be made to fit. Returns whether this source had written to it.
    pub fn fit_for_load(&mut self, relation: &Rc<Relation>, is_first: bool) -> Result<bool> {
        self.follow_rename(relation, None)?;
        let was_in_parent = self.leave_parents_copy(&relation.name)?;
        self.require_grants(std::slice::from_ref(&relation.name))?;
        self.follow_types(relation)?;
        let (name, entry) = (&relation.name, self.metadata.get(&relation.name).cloned());
        let (old, filter) = entry.map_or((None, None), |entry| (entry.relation, entry.row_filter));
        if !self.exists(name)? {
            self.create(relation)?;
        } else if old.is_none() && is_first && !was_in_parent {
            self.fit(None, relation)?;
            self.keep_rows(relation)?;
        } else if self.attempt(|target| target.fit(old.as_deref(), relation))?.is_none() {
            self.remove_own_rows(name, filter.as_deref())?;
            self.fit(old.as_deref(), relation)?;
        }
        self.requests.remove(name);
        self.record(relation, State::Stale)?;
        self.note_hidden_types(relation).map(|()| old.is_some() || was_in_parent)
    }

    /// Returns whether it is a partition whose rows have come under an ancestor's name so far, as before a
    /// switch to `partitions=leaf`. Fails if that is still selected: the source has then detached the
    /// table, and in the target its rows would be the ancestor's too.
    fn leave_parents_copy(&mut self, name: &TableName) -> Result<bool> {
        let Some(parent) = self.copied_ancestor(name)? else { return Ok(false) };
        if self.metadata.get(&parent).is_some_and(|entry| entry.state == State::Unselected)
            || self.source.selected_tables()?.iter().all(|(each, _)| *each != parent)
        {
            return self.mark_unselected(&parent).map(|()| true);
        }
        let parent_sql = parent.sql();
        Err(Error::new(format!("in the target it is a partition of {parent}, which is copied too")).hint(format!(
            "If the source has detached it, do so in the target, and run once with [[reload]] for {parent}, some of whose rows may be in it: ALTER TABLE {parent_sql} DETACH PARTITION {};",
            name.sql()
        )))
    }

    /// The nearest table that it is a partition of, and that has been copied.
    pub(super) fn copied_ancestor(&mut self, name: &TableName) -> Result<Option<TableName>> {
        let ancestors = "SELECT nspname, relname FROM pg_partition_ancestors(to_regclass($1))
                         JOIN pg_class c ON c.oid = relid AND relid <> to_regclass($1)
                         JOIN pg_namespace n ON n.oid = relnamespace";
        let ancestors = self.session.sql()?.query(ancestors, &[&name.sql()])?;
        let mut names = ancestors
            .iter()
            .map(|row| row.texts())
            .map(|[schema, table]| TableName::new(schema, table));
        Ok(names.find(|each| self.metadata.get(each).is_some()))
    }

    fn fit(&mut self, old: Option<&Relation>, new: &Relation) -> Result<()> {
        self.alter(old.filter(|_| self.policy.follows_ddl), new, Rows::Reloaded)?;
        self.compare_expressions(new, old.is_some() && self.policy.follows_ddl)?;
        old.filter(|_| !self.policy.follows_ddl)
            .map_or(Ok(()), |old| self.change_types_for_load(old, new))
    }

    /// From now on the table takes its changes again. With `has_old_rows`, the keys that are written
    /// are noted, so that the other rows can be deleted at the end.
    pub fn begin_in_place(&mut self, relation: &Rc<Relation>, has_old_rows: bool) -> Result<()> {
        let written_keys = has_old_rows.then(|| self.create_keys_table(relation)).transpose()?;
        self.set_loaded_state(&relation.name, State::Loading, written_keys)
    }

    pub fn end_load(&mut self, name: &TableName) -> Result<()> {
        self.set_loaded_state(name, State::Following, None)
    }

    /// The rows are now those of the source's present filter.
    fn set_loaded_state(
        &mut self,
        name: &TableName,
        state: State,
        written_keys: Option<String>,
    ) -> Result<()> {
        let Some(entry) = self.metadata.get(name).cloned() else { return Ok(()) };
        let row_filter = self.source.row_filter(name)?;
        self.metadata.put(
            &mut self.session,
            name,
            Entry { state, row_filter, written_keys, ..entry },
        )
    }

    /// Returns its name, within the schema of the metadata.
    fn create_keys_table(&mut self, relation: &Relation) -> Result<String> {
        let xid = self.session.column("SELECT pg_current_xact_id()", &[])?.concat();
        let name = format!("written_keys_{}_{xid}", relation.table_id);
        let written = TableName::new(METADATA_SCHEMA, &name);
        let table = self.describe(&relation.name)?;
        self.session.execute(&create_keys_table(&written, relation, &table)).map(|()| name)
    }

    /// Comes after rows were deleted on the word of this many other sources.
    pub fn check_other_sources(&mut self, name: &TableName, count: usize) -> Result<()> {
        if self.count_other_sources(name)? == count {
            return Ok(());
        }
        Err(Error::new(format!("table {name} has got another source during its reload"))
            .transient())
    }

    /// A condition for the rows that a reload replaces.
    pub fn rows_to_replace(&mut self, name: &TableName, table: &TargetTable) -> Result<String> {
        if table.fires_foreign_keys() {
            self.need_replica_role("its old rows must be deleted first, and a foreign key in the target would act on that")?;
        }
        let filter = self.metadata.get(name).and_then(|entry| entry.row_filter.clone());
        Ok(self.own_rows_among_visible(name, table, filter.as_deref())?.unwrap_or("true".into()))
    }

    /// Deletes the rows of partitions that have left the source's table.
    pub fn remove_partitions(&mut self, name: &TableName, partitions: &[Vec<Bound>]) -> Result<()> {
        if partitions.is_empty() {
            return Ok(());
        }
        let table = self.describe(name)?;
        self.refuse_cascade(&table)?;
        let filter = self.metadata.get(name).and_then(|entry| entry.row_filter.clone());
        let own = self.own_rows_condition(name, &table, filter.as_deref())?;
        let (rows, own) = (&table.only_name, own.as_deref().unwrap_or("true"));
        let delete = |bounds: &Vec<_>| {
            format!("DELETE FROM {rows} WHERE {} AND {own}", within_bounds(bounds))
        };
        partitions.iter().try_for_each(|bounds| self.session.execute(&delete(bounds)))
    }

    pub fn has_rows(&mut self, name: &TableName) -> Result<bool> {
        let rows = self.describe(name)?.only_name;
        self.session.finds(&format!("SELECT FROM {rows} LIMIT 1"), &[])
    }

    /// For a table that a load did not find.
    pub fn omit(&mut self, name: &TableName) -> Result<()> {
        if self.metadata.get(name).is_some() {
            let note = format!("the source selects no table {name}; any copy stays as it is");
            self.session.control().info(note);
        }
        self.mark_unselected(name)
    }

    pub fn keeps_complete(&self) -> bool {
        self.policy.keeps_complete
    }
}

/// SQL for an empty table with the columns of another's key, and an index on them. One in `pg_temp`
/// lasts until the transaction ends.
pub fn create_keys_table(name: &TableName, relation: &Relation, table: &TargetTable) -> String {
    let collated = |key: &Column| {
        let collation = table.column(&key.name).map_or("", |column| &column.collation);
        format!("{} {collation}", identifier(&key.name))
    };
    let indexed = relation.key().map(collated).collect::<Vec<_>>().join(", ");
    let keys = relation.key().map(|key| identifier(&key.name)).collect::<Vec<_>>().join(", ");
    let (kind, end) =
        if name.schema == "pg_temp" { ("TEMPORARY", "ON COMMIT DROP") } else { ("", "") };
    let (name, table) = (name.sql(), relation.name.sql());
    format!(
        "CREATE {kind} TABLE {name} {end} AS SELECT {keys} FROM {table} WITH NO DATA;
         CREATE INDEX ON {name} ({indexed})"
    )
}
