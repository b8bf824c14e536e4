//! Loads tables from a snapshot: all of them at first, and later those that are stale.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::json;

use super::{Replica, is_data};
use crate::apply::events::{Change, Name, Shape};
use crate::apply::rows::Route;
use crate::error::{Result, note};
use crate::reader::{Event, Op, Snapshot};
use crate::stop;

/// The tables with the ids in `$1`, but for the relatives of those named in `$2`: to exclude one of
/// these could take rows from a table that is wanted.
const UNRELATED_TABLES: &str = "
    WITH RECURSIVE named AS (
        SELECT c.oid, nspname, relname
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    ), family (oid) AS (
        SELECT oid FROM named JOIN json_to_recordset($2) AS wanted (schema name, \"table\" name)
        ON nspname = wanted.schema AND relname = wanted.table
        UNION
        SELECT CASE family.oid WHEN inhrelid THEN inhparent ELSE inhrelid END
        FROM family JOIN pg_catalog.pg_inherits ON family.oid IN (inhrelid, inhparent))
    SELECT format('%I.%I', nspname, relname) FROM named
    WHERE oid IN (SELECT json_array_elements_text($1)::oid) AND oid NOT IN (TABLE family)";

/// What a snapshot has loaded so far.
#[derive(Default)]
pub struct Load {
    only_stale: bool,
    /// Each table's first description, and whether its rows must be merged with others.
    begun: HashMap<Name, (Rc<Shape>, bool)>,
}

impl Replica<'_> {
    /// The stream must be at the snapshot's position: the rows then take the place of the changes
    /// that were passed over, and those that follow fit them.
    pub fn reload(&mut self, mut snapshot: Snapshot) -> Result<()> {
        let (mut stale, mut other_ids) = (Vec::new(), Vec::new());
        for (name, entry) in self.target.ledger.entries() {
            match self.target.ledger.is_stale(name) {
                true => stale.push(name.clone()),
                false => other_ids.extend(entry.table_id),
            }
        }
        let lists = [json!(other_ids).to_string(), json!(stale).to_string()];
        let unwanted = snapshot.connection.query(UNRELATED_TABLES, &[&lists[0], &lists[1]])?;
        let mut excluded: Vec<_> = unwanted.iter().filter_map(|row| row.get(0)).collect();
        let mut arguments = self.arguments.reader.clone();
        if !excluded.is_empty() {
            // Last, because it may end with a comma.
            excluded.extend(self.arguments.reader.option("exclude-tables"));
            arguments.set_option("exclude-tables", excluded.join(", "));
        }
        self.target.upstream.forget_filters();
        let mut load = Load { only_stale: true, ..Load::default() };
        if !snapshot.read(&arguments.options, |event| self.load(&mut load, event))? {
            return stop::check();
        }
        for name in load.begun.keys() {
            note(format_args!("reloading table {name} at {}", snapshot.position));
        }
        Ok(())
    }

    /// For the events of a snapshot.
    pub fn load(&mut self, load: &mut Load, event: Event) -> Result<()> {
        match event.op {
            Op::Read => {
                let change: Change = event.parse()?;
                if let Some(Route::Table(at)) = self.writer.route(&change.schema.0, &change.table.0)
                {
                    self.writer.write(&mut self.target, at, Op::Read, &change)?;
                }
                Ok(())
            }
            Op::Relation => {
                self.writer.close_all(&mut self.target.link)?;
                self.begin_table(load, Rc::new(event.parse()?))
            }
            Op::SnapshotEnd => {
                self.writer.close_all(&mut self.target.link)?;
                self.set_aside_absent(load)
            }
            _ => self.writer.close_all(&mut self.target.link),
        }
    }

    fn begin_table(&mut self, load: &mut Load, shape: Rc<Shape>) -> Result<()> {
        let (name, ledger) = (&shape.name, &self.target.ledger);
        let is_stale = ledger.is_stale(name)
            || ledger.name_of(shape.table_id).is_some_and(|known| ledger.is_stale(known));
        let merges = if let Some((first, merges)) = load.begun.get(name) {
            // Another partition, whose rows need not be unique by the first one's key.
            self.target.loosen_key(first, &shape)?;
            *merges
        } else if is_data(name) && (is_stale || !load.only_stale) {
            let prepared = self.target.prepare_load(&shape);
            prepared.map_err(|error| error.about(format_args!("could not load table {name}")))?;
            let any_row = format!("SELECT FROM {} LIMIT 1", name.sql());
            let merges = self.upserts() && self.target.link.finds(&any_row, &[])?;
            load.begun.insert(name.clone(), (shape.clone(), merges));
            merges
        } else {
            return Ok(());
        };
        self.writer.open(&mut self.target, &shape, merges).map(drop)
    }

    /// A table that was wanted and did not come is no longer selected, or has since been dropped.
    fn set_aside_absent(&mut self, load: &Load) -> Result<()> {
        let ledger = &self.target.ledger;
        let is_absent = |name: &&Name| {
            !load.begun.contains_key(name) && (ledger.is_stale(name) || !load.only_stale)
        };
        let absent: Vec<_> =
            ledger.entries().map(|(name, _)| name).filter(is_absent).cloned().collect();
        for name in absent {
            note(format_args!("table {name} is not selected at the source, and stays as it is"));
            self.target.set_unselected(&name)?;
        }
        Ok(())
    }
}
