//! Gives a target table the source's columns and key.
//!
//! Only what changed at the source is touched, and what has already been done by hand is passed
//! over: that is the way past a change that cannot be made here.

use super::{Layout, Target};
use crate::apply::events::{Column, Shape};
use crate::error::{Error, Result};
use crate::pq::{identifier, literal};

impl Target<'_> {
    pub(super) fn create(&mut self, shape: &Shape) -> Result<()> {
        self.create_schema(&shape.name.schema)?;
        let mut parts = Vec::new();
        for column in &shape.columns {
            parts.push(format!("{} {}", identifier(&column.name), self.provide_type(column)?));
        }
        let key = key_names(shape);
        if !key.is_empty() {
            parts.push(primary_key(&key));
        }
        self.link.execute(&format!("CREATE TABLE {} ({})", shape.name.sql(), parts.join(", ")))?;
        if key.is_empty() {
            // So that the copy can feed another.
            self.alter(shape, "REPLICA IDENTITY FULL")?;
        }
        self.remember_labels(shape)
    }

    /// Without `old`, it only adds the columns that are missing. Before a load, the table has none
    /// of this source's rows.
    pub(super) fn reshape(&mut self, old: Option<&Shape>, new: &Shape, loads: bool) -> Result<()> {
        let mut kept = Vec::new();
        if let Some(old) = old {
            self.drop_outdated_key(old, new)?;
            for before in &old.columns {
                match successor(old, before, new) {
                    Some(after) => kept.push((before, after)),
                    None if self.is_shared_column(&new.name, &before.name)? => {}
                    None => {
                        self.alter(new, &format!("DROP IF EXISTS {}", identifier(&before.name)))?
                    }
                }
            }
        }
        self.rename_columns(new, &kept)?;
        let layout = self.layout(&new.name)?;
        for column in &new.columns {
            let before = kept.iter().find(|(_, after)| after.attnum == column.attnum);
            match (before, layout.column(&column.name)) {
                (None, None) => self.add_column(new, column)?,
                (Some(_), None) if loads => self.add_column(new, column)?,
                (None, Some(_)) if !loads => self.backfill(new, &layout, column)?,
                (Some((before, _)), Some(present)) if before.type_name != column.type_name => {
                    self.retype(new, column, &present.type_name, loads)?;
                }
                _ => {}
            }
        }
        let key = key_names(new);
        if old.is_some_and(|old| has_another_key(old, new))
            && !key.is_empty()
            && layout.primary_key_name.is_none()
            && !self.is_shared(&new.name)?
        {
            self.alter(new, &format!("ADD {}", primary_key(&key)))?;
        }
        self.remember_labels(new)
    }

    /// Without `ddl=on`, a name may come to stand for other values than the target has under it, or
    /// for ones that the target's column would round.
    pub(super) fn refuse_unfollowed(&mut self, old: &Shape, new: &Shape) -> Result<()> {
        let refuse = |what: String| {
            Err(Error::new(format!("{what} at the source")).hint(
                "Load the table afresh with --reload. With -o ddl=on such changes are followed.",
            ))
        };
        if old.table_id != new.table_id {
            return refuse(format!("table {} was replaced by another", new.name));
        }
        let layout = self.layout(&new.name)?;
        for column in &new.columns {
            let what = format!("column \"{}\" of table {}", column.name, new.name);
            let namesake = old.columns.iter().find(|before| before.name == column.name);
            if namesake.is_some_and(|before| before.attnum != column.attnum) {
                return refuse(format!("{what} was replaced by another"));
            }
            let before = old.columns.iter().find(|before| before.attnum == column.attnum);
            if before.is_some_and(|before| before.type_name != column.type_name)
                && let Some(present) = layout.column(&column.name)
                && !self.is_same_type(&present.type_name, &column.type_name)?
            {
                return refuse(format!("{what} became {}", column.type_name));
            }
        }
        Ok(())
    }

    /// Even without `ddl=on`, a load must not put values into a type that they have outgrown.
    pub(super) fn retype_for_load(&mut self, old: &Shape, new: &Shape) -> Result<()> {
        let layout = self.layout(&new.name)?;
        for column in &new.columns {
            let before = old.columns.iter().find(|before| before.name == column.name);
            if before.is_some_and(|before| before.type_name != column.type_name)
                && let Some(present) = layout.column(&column.name)
            {
                self.retype(new, column, &present.type_name, true)?;
            }
        }
        Ok(())
    }

    /// For a key that differs without a `ddl` event, as it may between partitions. Rows that the
    /// old key would refuse may follow.
    pub fn loosen_key(&mut self, old: &Shape, new: &Shape) -> Result<()> {
        if self.follows_ddl { self.drop_outdated_key(old, new) } else { Ok(()) }
    }

    /// A primary key that did not come from the source stays.
    fn drop_outdated_key(&mut self, old: &Shape, new: &Shape) -> Result<()> {
        if !has_another_key(old, new) || self.is_shared(&new.name)? {
            return Ok(());
        }
        let layout = self.layout(&new.name)?;
        match &layout.primary_key_name {
            Some(name) if layout.has_primary_key(&key_names(old)) => self.alter(
                new,
                &format!("DROP CONSTRAINT {}, REPLICA IDENTITY FULL", identifier(name)),
            ),
            _ => return Ok(()),
        }?;
        for column in layout.columns.iter().filter(|column| column.in_primary_key) {
            self.alter(new, &format!("ALTER {} DROP NOT NULL", identifier(&column.name)))?;
        }
        Ok(())
    }

    fn rename_columns(&mut self, shape: &Shape, kept: &[(&Column, &Column)]) -> Result<()> {
        let layout = self.layout(&shape.name)?;
        let mut steps: Vec<_> = (kept.iter().map(|(before, after)| (&before.name, &after.name)))
            .filter(|(from, to)| from != to && layout.column(from).is_some())
            .map(|(from, to)| (identifier(from), identifier(to)))
            .collect();
        if !steps.is_empty() {
            self.refuse_if_shared(&shape.name, "rename a column")?;
        }
        // A reload catches up on several renames at once, and names may have changed hands.
        if steps.len() > 1 {
            for (number, (from, _)) in steps.iter_mut().enumerate() {
                let interim = format!("walfeed_renaming_{number}");
                self.alter(shape, &format!("RENAME {from} TO {interim}"))?;
                *from = interim;
            }
        }
        steps.iter().try_for_each(|(from, to)| self.alter(shape, &format!("RENAME {from} TO {to}")))
    }

    fn add_column(&mut self, shape: &Shape, column: &Column) -> Result<()> {
        let name = identifier(&column.name);
        let add = format!("ADD {name} {}", self.provide_type(column)?);
        let Some(value) = &column.backfill else { return self.alter(shape, &add) };
        // DDL takes no parameters.
        self.alter(shape, &format!("{add} DEFAULT {}", literal(value)))?;
        self.alter(shape, &format!("ALTER {name} DROP DEFAULT"))
    }

    /// For a new column that the target has already, from its owner or from another source.
    fn backfill(&mut self, shape: &Shape, layout: &Layout, column: &Column) -> Result<()> {
        let Some(present) = layout.column(&column.name).filter(|present| !present.is_generated)
        else {
            return Ok(());
        };
        let (name, rows) = (identifier(&column.name), &layout.own_rows);
        let parameters = Vec::from_iter(column.backfill.as_deref());
        let value = if parameters.is_empty() { "NULL" } else { "$1" };
        let value = format!("{value}::{}", present.bare_type);
        let differs = format!("{name}::text IS DISTINCT FROM {value}::{}::text", present.type_name);
        if self.link.finds(&format!("SELECT FROM {rows} WHERE {differs} LIMIT 1"), &parameters)? {
            let filter = self.ledger.get(&shape.name).and_then(|entry| entry.row_filter.clone());
            let own = self.own_rows(&shape.name, layout, filter.as_deref())?;
            let own = own.as_deref().unwrap_or("true");
            let update = format!("UPDATE {rows} SET {name} = {value} WHERE {differs} AND {own}");
            self.link.sql()?.query(&update, &parameters)?;
        }
        Ok(())
    }

    /// A change that rewrote the source's values comes with a reload, so any other keeps them.
    fn retype(&mut self, shape: &Shape, column: &Column, present: &str, loads: bool) -> Result<()> {
        let (name, wanted) = (identifier(&column.name), self.provide_type(column)?);
        if self.is_same_type(present, wanted)? {
            return Ok(());
        }
        self.refuse_if_shared(&shape.name, "change the type of a column")?;
        let value = if loads { "NULL".into() } else { format!("{name}::{wanted}") };
        // The source keeps the values between timestamp and timestamptz only in this zone.
        self.link.execute("SET LOCAL TimeZone = UTC")?;
        self.alter(shape, &format!("ALTER {name} TYPE {wanted} USING {value}"))?;
        self.link.execute("SET LOCAL TimeZone TO DEFAULT")
    }

    fn is_same_type(&mut self, one: &str, other: &str) -> Result<bool> {
        let is_same = "SELECT WHERE to_regtype($1) = to_regtype($2)
                       AND substring($1 FROM '[(].*[)]') IS NOT DISTINCT FROM substring($2 FROM '[(].*[)]')";
        self.link.finds(is_same, &[one, other])
    }

    fn alter(&mut self, shape: &Shape, action: &str) -> Result<()> {
        let altered = self.link.execute(&format!("ALTER TABLE {} {action}", shape.name.sql()));
        altered.map_err(|error| error.about(format_args!("could not alter table {}", shape.name)))
    }
}

/// Numbers last across renames, but mean nothing when another table has taken the name.
fn successor<'a>(old: &Shape, before: &Column, new: &'a Shape) -> Option<&'a Column> {
    new.columns.iter().find(|after| match old.table_id == new.table_id {
        true => after.attnum == before.attnum,
        false => after.name == before.name,
    })
}

fn has_another_key(old: &Shape, new: &Shape) -> bool {
    old.key().count() != new.key().count()
        || !old.key().all(|before| successor(old, before, new).is_some_and(|after| after.key))
}

fn key_names(shape: &Shape) -> Vec<&str> {
    shape.key().map(|column| &*column.name).collect()
}

fn primary_key(names: &[&str]) -> String {
    let names: Vec<_> = names.iter().map(|name| identifier(name)).collect();
    format!("PRIMARY KEY ({})", names.join(", "))
}
