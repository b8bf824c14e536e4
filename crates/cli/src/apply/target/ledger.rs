//! What the target remembers of each source. It changes in the same transactions as the copy.
//!
//! Later releases must be able to read what this one stores. One that stores what this one would
//! misread raises the version.

use std::collections::HashMap;
use std::rc::Rc;

use crate::apply::events::{Name, Shape};
use crate::apply::link::Link;
use crate::error::{Context, Error, Result};
use crate::lsn::Lsn;
use crate::pq::literal;

pub const LEDGER_SCHEMA: &str = "walfeed_apply";
const VERSION: u32 = 1;
/// The state of a table that a source selects and has not yet written to. It is there for the other
/// sources to see, and is not an [`Entry`].
pub const EXPECTED: &str = "expected";

/// The origin holds the position too, but cannot be trusted alone: a transaction that is ended just
/// before its commit can advance it, and a dump leaves it out.
const DEFINITION: &str = "
    CREATE SCHEMA IF NOT EXISTS walfeed_apply;
    CREATE TABLE walfeed_apply.format (version int PRIMARY KEY);
    CREATE TABLE walfeed_apply.sources (
        origin text PRIMARY KEY,
        timeline bigint NOT NULL DEFAULT 0,
        position pg_lsn NOT NULL DEFAULT '0/0');
    CREATE TABLE walfeed_apply.tables (
        origin text REFERENCES walfeed_apply.sources ON UPDATE CASCADE ON DELETE CASCADE,
        schema_name text,
        table_name text,
        state text NOT NULL,
        table_id oid,
        row_filter text,
        shape jsonb,
        PRIMARY KEY (schema_name, table_name, origin));
    CREATE TABLE walfeed_apply.labels (
        origin text REFERENCES walfeed_apply.sources ON UPDATE CASCADE ON DELETE CASCADE,
        label_id oid,
        label text NOT NULL,
        PRIMARY KEY (origin, label_id));
    CREATE TABLE walfeed_apply.composites (
        origin text REFERENCES walfeed_apply.sources ON UPDATE CASCADE ON DELETE CASCADE,
        type_id oid,
        dropped_fields int NOT NULL,
        PRIMARY KEY (origin, type_id))";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Following,
    /// It awaits a reload. Until then its rows and its columns stay as they are.
    Stale,
    /// The source no longer reports it.
    Unselected,
}

impl State {
    fn word(self) -> &'static str {
        match self {
            Self::Following => "following",
            Self::Stale => "stale",
            Self::Unselected => "unselected",
        }
    }
}

#[derive(Clone)]
pub struct Entry {
    pub state: State,
    /// The source's table that now has this name.
    pub table_id: Option<u32>,
    /// What the rows from this source satisfy.
    pub row_filter: Option<String>,
    /// What the target's table was last made to match.
    pub shape: Option<Rc<Shape>>,
}

pub struct Ledger {
    pub origin: String,
    pub timeline: u32,
    /// The copy has every source transaction up to here.
    pub position: Lsn,
    entries: HashMap<Name, Entry>,
    names: HashMap<u32, Name>,
    stale_count: usize,
}

impl Ledger {
    pub fn read(link: &mut Link, origin: String) -> Result<Self> {
        create_if_missing(link)?;
        let sql = link.sql()?;
        let add = "INSERT INTO walfeed_apply.sources VALUES ($1) ON CONFLICT DO NOTHING";
        sql.query(add, &[&origin])?;
        let own = "SELECT timeline, position FROM walfeed_apply.sources WHERE origin = $1";
        let own = sql.query(own, &[&origin])?;
        let tables = sql.query(
            "SELECT schema_name, table_name, state, table_id, row_filter, shape
             FROM walfeed_apply.tables WHERE origin = $1 AND state <> $2",
            &[&origin, EXPECTED],
        )?;
        let mut ledger = Self {
            origin,
            timeline: own.one()?.parse(0)?,
            position: own.one()?.parse(1)?,
            entries: HashMap::new(),
            names: HashMap::new(),
            stale_count: 0,
        };
        for row in tables.iter() {
            let name = Name { schema: row.parse(0)?, table: row.parse(1)? };
            let state = [State::Following, State::Stale, State::Unselected]
                .into_iter()
                .find(|state| Some(state.word()) == row.get(2))
                .ok_or_else(|| Error::new(format!("table {name} is in an unknown state")))?;
            let entry = Entry {
                state,
                table_id: row.parse(3).ok(),
                row_filter: row.get(4).map(String::from),
                shape: row.get(5).map(parse_shape).transpose()?.map(Rc::new),
            };
            ledger.remember(name, entry);
        }
        Ok(ledger)
    }

    /// Gives the statement that does it.
    pub fn store_position(&mut self, timeline: u32, position: Lsn) -> String {
        (self.timeline, self.position) = (timeline, position);
        format!(
            "UPDATE walfeed_apply.sources SET timeline = {timeline}, position = '{position}'
             WHERE origin = {}",
            literal(&self.origin)
        )
    }

    pub fn get(&self, name: &Name) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub fn name_of(&self, table_id: u32) -> Option<&Name> {
        self.names.get(&table_id)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Name, &Entry)> {
        self.entries.iter()
    }

    pub fn selected_shapes(&self) -> Vec<(Name, Rc<Shape>)> {
        let selected = self.entries().filter(|(_, entry)| entry.state != State::Unselected);
        selected.filter_map(|(name, entry)| Some((name.clone(), entry.shape.clone()?))).collect()
    }

    pub fn is_stale(&self, name: &Name) -> bool {
        self.get(name).is_some_and(|entry| entry.state == State::Stale)
    }

    pub fn has_stale(&self) -> bool {
        self.stale_count > 0
    }

    pub fn put(&mut self, link: &mut Link, name: &Name, entry: Entry) -> Result<()> {
        let shape = entry.shape.as_deref().map(serde_json::to_string).transpose();
        link.sql()?.query(
            "INSERT INTO walfeed_apply.tables
             VALUES ($1, $2, $3, $4, nullif($5, '')::oid, nullif($6, ''), nullif($7, '')::jsonb)
             ON CONFLICT (schema_name, table_name, origin) DO UPDATE
             SET state = excluded.state, table_id = excluded.table_id,
                 row_filter = excluded.row_filter, shape = excluded.shape",
            &[
                &self.origin,
                &name.schema,
                &name.table,
                entry.state.word(),
                &entry.table_id.map(|id| id.to_string()).unwrap_or_default(),
                entry.row_filter.as_deref().unwrap_or_default(),
                &shape.context(|| "could not describe the table")?.unwrap_or_default(),
            ],
        )?;
        self.forget(name);
        self.remember(name.clone(), entry);
        Ok(())
    }

    pub fn remove(&mut self, link: &mut Link, name: &Name) -> Result<Option<Entry>> {
        link.sql()?.query(
            "DELETE FROM walfeed_apply.tables
             WHERE origin = $1 AND schema_name = $2 AND table_name = $3",
            &[&self.origin, &name.schema, &name.table],
        )?;
        Ok(self.forget(name))
    }

    fn remember(&mut self, name: Name, entry: Entry) {
        self.stale_count += usize::from(entry.state == State::Stale);
        self.names.extend(entry.table_id.map(|id| (id, name.clone())));
        self.entries.insert(name, entry);
    }

    fn forget(&mut self, name: &Name) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        self.stale_count -= usize::from(entry.state == State::Stale);
        entry.table_id.and_then(|id| self.names.remove(&id));
        Some(entry)
    }
}

/// The name of a source, in the ledger and as a replication origin.
pub fn origin_name(system: impl std::fmt::Display, slot: &str) -> String {
    format!("walfeed_{system}_{slot}")
}

/// Gives all that is known of a source to a new name, in place of whatever that had.
pub fn rename_source(
    link: &mut Link,
    old: &str,
    new: &str,
    timeline: u32,
    position: Lsn,
) -> Result<()> {
    const TABLES: [&str; 4] = ["sources", "tables", "labels", "composites"];
    let (old, new) = (literal(old), literal(new));
    // The foreign keys do not cascade under `session_replication_role = replica`.
    for table in TABLES {
        link.execute(&format!("DELETE FROM {LEDGER_SCHEMA}.{table} WHERE origin = {new}"))?;
    }
    for table in TABLES {
        link.execute(&format!(
            "UPDATE {LEDGER_SCHEMA}.{table} SET origin = {new} WHERE origin = {old}"
        ))?;
    }
    link.execute(&format!(
        "UPDATE walfeed_apply.sources SET timeline = {timeline}, position = '{position}'
         WHERE origin = {new}"
    ))
}

/// Fails for one of a version that this release does not know.
pub fn exists(link: &mut Link) -> Result<bool> {
    let is_there =
        link.finds("SELECT WHERE to_regclass('walfeed_apply.format') IS NOT NULL", &[])?;
    if is_there { check_version(link).map(|()| true) } else { Ok(false) }
}

fn create_if_missing(link: &mut Link) -> Result<()> {
    if exists(link)? {
        return Ok(());
    }
    exclude_other_creators(link)?;
    if exists(link)? {
        return Ok(());
    }
    link.execute(&format!("{DEFINITION}; INSERT INTO walfeed_apply.format VALUES ({VERSION})"))
}

fn check_version(link: &mut Link) -> Result<()> {
    match link.sql()?.execute("SELECT max(version) FROM walfeed_apply.format")?.one()?.parse(0)? {
        VERSION => Ok(()),
        version => Err(Error::new(format!(
            "the target's schema {LEDGER_SCHEMA} has version {version}, and this walfeed knows \
             only version {VERSION}"
        ))
        .hint("Use the release that wrote it, or a later one.")),
    }
}

pub fn parse_shape(json: &str) -> Result<Shape> {
    serde_json::from_str(json).context(|| "could not read a shape in walfeed_apply.tables")
}

/// Two sources may find the same thing missing. Look again after this, which lasts until the commit.
pub fn exclude_other_creators(link: &mut Link) -> Result<()> {
    const LOCK: u64 = u64::from_be_bytes(*b"\0walfeed");
    // Taking a lock on a catalog makes the server notice what the other has created.
    link.execute(&format!("SELECT pg_advisory_xact_lock({LOCK}); SELECT FROM pg_am LIMIT 0"))
}
