//! The schema `walfeed_apply`, where the target keeps each source's position and tables. It changes
//! in the same transactions as the copy.
//!
//! Later releases must be able to read what this one stores. A release that stores something this
//! one would misread must raise `VERSION`.

use std::collections::HashMap;
use std::rc::Rc;

use walfeed_client::Lsn;
use walfeed_client::error::{Context, Error, Result};
use walfeed_client::event::{Relation, TableName};
use walfeed_client::pq::{INSUFFICIENT_PRIVILEGE, literal};

use super::catalog::exists_or_reserve;
use crate::run::Run;
use crate::schema::description::{Entry, State};
use crate::scope::METADATA_SCHEMA;
use crate::session::Session;

const VERSION: u32 = 1;
/// The state of a table that a source selects and has not yet written to. It is there for the other
/// sources to see, and is not an [`Entry`].
pub const EXPECTED: &str = "expected";

/// The replication origin holds the position too, but cannot be trusted alone. `pg_dump` leaves it
/// out, and from PostgreSQL 16 `RecordTransactionAbort` advances it when a transaction is
/// terminated just before its commit.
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

/// What release 1.0.0 lacks, and passes over.
const ADDED_COLUMNS: &str = "
    ALTER TABLE walfeed_apply.sources ADD IF NOT EXISTS selection jsonb, ADD IF NOT EXISTS run jsonb,
        ADD IF NOT EXISTS last_change pg_lsn;
    ALTER TABLE walfeed_apply.tables ADD IF NOT EXISTS cause text, ADD IF NOT EXISTS written_keys text,
        ADD IF NOT EXISTS hidden_types jsonb, ADD IF NOT EXISTS repair bool;
    CREATE TABLE IF NOT EXISTS walfeed_apply.types (
        origin text REFERENCES walfeed_apply.sources ON UPDATE CASCADE ON DELETE CASCADE,
        type_id oid,
        definition jsonb NOT NULL,
        PRIMARY KEY (origin, type_id));
    CREATE TABLE IF NOT EXISTS walfeed_apply.mirrors (
        origin text REFERENCES walfeed_apply.sources ON UPDATE CASCADE ON DELETE CASCADE,
        kind text,
        relation regclass,
        domain regtype,
        name text,
        source_id oid NOT NULL,
        PRIMARY KEY (origin, kind, relation, domain, name));
    CREATE TABLE IF NOT EXISTS walfeed_apply.loads (
        origin text REFERENCES walfeed_apply.sources ON UPDATE CASCADE ON DELETE CASCADE,
        schema_name text,
        table_name text,
        progress jsonb NOT NULL,
        PRIMARY KEY (origin, schema_name, table_name))";

/// The value of the column `state`.
fn stored_name(state: State) -> &'static str {
    match state {
        State::Following => "following",
        State::Stale => "stale",
        State::Loading => "loading",
        State::Unselected => "unselected",
    }
}

/// One source's rows of those tables, cached.
pub struct Metadata {
    pub origin: String,
    pub timeline: u32,
    /// The copy has every source transaction up to here.
    pub position: Lsn,
    /// The options of the runs so far, as `SelectionGuard` stored them.
    pub selection: Option<String>,
    entries: HashMap<TableName, Entry>,
    names: HashMap<u32, TableName>,
}

impl Metadata {
    pub fn read(session: &mut Session, origin: String) -> Result<Self> {
        create_if_missing(session)?;
        add_columns_if_missing(session)?;
        let sql = session.sql()?;
        let add = "INSERT INTO walfeed_apply.sources VALUES ($1) ON CONFLICT DO NOTHING";
        sql.query(add, &[&origin])?;
        let own =
            "SELECT timeline, position, selection FROM walfeed_apply.sources WHERE origin = $1";
        let own = sql.query(own, &[&origin])?;
        let tables = sql.query(
            "SELECT schema_name, table_name, state, table_id, row_filter, shape, written_keys
             FROM walfeed_apply.tables WHERE origin = $1 AND state <> $2",
            &[&origin, EXPECTED],
        )?;
        let mut metadata = Self {
            origin,
            timeline: own.one()?.parse(0)?,
            position: own.one()?.parse(1)?,
            selection: own.one()?.get(2).map(String::from),
            entries: HashMap::new(),
            names: HashMap::new(),
        };
        for row in tables.iter() {
            let name = TableName { schema: row.parse(0)?, table: row.parse(1)? };
            let state = [State::Following, State::Stale, State::Loading, State::Unselected]
                .into_iter()
                .find(|state| Some(stored_name(*state)) == row.get(2))
                .ok_or_else(|| Error::new(format!("table {name} is in an unknown state")))?;
            let entry = Entry {
                state,
                table_id: row.parse(3).ok(),
                row_filter: row.get(4).map(String::from),
                relation: row.get(5).map(parse_relation).transpose()?.map(Rc::new),
                written_keys: row.get(6).map(String::from),
            };
            metadata.remember(name, entry);
        }
        Ok(metadata)
    }

    /// Returns the statement that stores it, for the caller to send with its COMMIT. `last_change` is the
    /// `commit_lsn` of the last transaction that came with it.
    pub fn store_position(
        &mut self,
        timeline: u32,
        position: Lsn,
        last_change: Option<Lsn>,
    ) -> String {
        (self.timeline, self.position) = (timeline, position);
        let last_change =
            last_change.map(|at| format!(", last_change = '{at}'")).unwrap_or_default();
        format!(
            "UPDATE walfeed_apply.sources SET timeline = {timeline}, position = '{position}'{last_change}
             WHERE origin = {}",
            literal(&self.origin)
        )
    }

    pub fn store_run(&self, session: &mut Session, run: &Run) -> Result<()> {
        let store = "UPDATE walfeed_apply.sources SET run = $2 WHERE origin = $1";
        session.sql()?.query(store, &[&self.origin, &serde_json::json!(run).to_string()]).map(drop)
    }

    /// The tables that `verify` has asked to have loaded again.
    pub fn take_repairs(&self, session: &mut Session) -> Result<Vec<TableName>> {
        let any = "SELECT FROM walfeed_apply.tables WHERE origin = $1 AND repair LIMIT 1";
        if session.peek(any, &[&self.origin])?.one().is_err() {
            return Ok(Vec::new());
        }
        let take = "UPDATE walfeed_apply.tables SET repair = NULL WHERE origin = $1 AND repair
                    RETURNING schema_name, table_name";
        let rows = session.sql()?.query(take, &[&self.origin])?;
        Ok(rows
            .iter()
            .map(|row| row.texts())
            .map(|[schema, table]| TableName::new(schema, table))
            .collect())
    }

    pub fn store_selection(&self, session: &mut Session, json: Option<&str>) -> Result<()> {
        let store =
            "UPDATE walfeed_apply.sources SET selection = nullif($2, '')::jsonb WHERE origin = $1";
        session.sql()?.query(store, &[&self.origin, json.unwrap_or_default()]).map(drop)
    }

    /// Says why a table cannot be loaded, until its state changes.
    pub fn store_cause(&self, session: &mut Session, name: &TableName, cause: &str) -> Result<()> {
        let store = "UPDATE walfeed_apply.tables SET cause = $4
                     WHERE origin = $1 AND schema_name = $2 AND table_name = $3";
        session.sql()?.query(store, &[&self.origin, &name.schema, &name.table, cause]).map(drop)
    }

    pub fn get(&self, name: &TableName) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub fn name_of(&self, table_id: u32) -> Option<&TableName> {
        self.names.get(&table_id)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&TableName, &Entry)> {
        self.entries.iter()
    }

    pub fn selected_relations(&self) -> Vec<(TableName, Rc<Relation>)> {
        let selected = self.entries().filter(|(_, entry)| entry.state != State::Unselected);
        selected.filter_map(|(name, entry)| Some((name.clone(), entry.relation.clone()?))).collect()
    }

    pub fn is_stale(&self, name: &TableName) -> bool {
        self.get(name).is_some_and(|entry| entry.state == State::Stale)
    }

    pub fn put(&mut self, session: &mut Session, name: &TableName, entry: Entry) -> Result<()> {
        let relation = entry.relation.as_deref().map(serde_json::to_string).transpose();
        session.sql()?.query(
            "INSERT INTO walfeed_apply.tables
             VALUES ($1, $2, $3, $4, nullif($5, '')::oid, nullif($6, ''), nullif($7, '')::jsonb,
                     NULL, nullif($8, ''))
             ON CONFLICT (schema_name, table_name, origin) DO UPDATE
             SET state = excluded.state, table_id = excluded.table_id,
                 row_filter = excluded.row_filter, shape = excluded.shape,
                 written_keys = excluded.written_keys,
                 cause = CASE WHEN excluded.state = tables.state THEN tables.cause END",
            &[
                &self.origin,
                &name.schema,
                &name.table,
                stored_name(entry.state),
                &entry.table_id.map(|id| id.to_string()).unwrap_or_default(),
                entry.row_filter.as_deref().unwrap_or_default(),
                &relation.context(|| "could not describe the table")?.unwrap_or_default(),
                entry.written_keys.as_deref().unwrap_or_default(),
            ],
        )?;
        let before = self.forget(name).filter(|before| before.written_keys != entry.written_keys);
        drop_written_keys(session, before.as_ref())?;
        self.remember(name.clone(), entry);
        Ok(())
    }

    pub fn remove(&mut self, session: &mut Session, name: &TableName) -> Result<Option<Entry>> {
        session.sql()?.query(
            "DELETE FROM walfeed_apply.tables
             WHERE origin = $1 AND schema_name = $2 AND table_name = $3",
            &[&self.origin, &name.schema, &name.table],
        )?;
        let entry = self.forget(name);
        drop_written_keys(session, entry.as_ref()).map(|()| entry)
    }

    fn remember(&mut self, name: TableName, entry: Entry) {
        self.names.extend(entry.table_id.map(|id| (id, name.clone())));
        self.entries.insert(name, entry);
    }

    fn forget(&mut self, name: &TableName) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        entry.table_id.and_then(|id| self.names.remove(&id));
        Some(entry)
    }
}

fn drop_written_keys(session: &mut Session, entry: Option<&Entry>) -> Result<()> {
    let Some(table) = entry.and_then(|entry| entry.written_keys.as_ref()) else { return Ok(()) };
    session
        .execute(&format!("DROP TABLE IF EXISTS {}", TableName::new(METADATA_SCHEMA, table).sql()))
}

/// The name of a source, in the metadata and as a replication origin.
pub fn origin_name(system: impl std::fmt::Display, slot: &str) -> String {
    format!("walfeed_{system}_{slot}")
}

/// Moves a source's rows to a new origin name, replacing any that the name had.
pub fn rename_source(
    session: &mut Session,
    old: &str,
    new: &str,
    timeline: u32,
    position: Lsn,
) -> Result<()> {
    const TABLES: [&str; 7] =
        ["sources", "tables", "labels", "composites", "loads", "types", "mirrors"];
    add_columns_if_missing(session)?;
    let (old, new) = (literal(old), literal(new));
    // The foreign keys do not cascade under `session_replication_role = replica`.
    for table in TABLES {
        session.execute(&format!("DELETE FROM {METADATA_SCHEMA}.{table} WHERE origin = {new}"))?;
    }
    for table in TABLES {
        session.execute(&format!(
            "UPDATE {METADATA_SCHEMA}.{table} SET origin = {new} WHERE origin = {old}"
        ))?;
    }
    session.execute(&format!(
        "UPDATE walfeed_apply.sources SET timeline = {timeline}, position = '{position}'
         WHERE origin = {new}"
    ))
}

/// Whether the schema exists. Fails if it has a version that this release does not know.
pub fn exists(session: &mut Session) -> Result<bool> {
    let is_there =
        session.finds("SELECT WHERE to_regclass('walfeed_apply.format') IS NOT NULL", &[])?;
    if is_there { check_version(session).map(|()| true) } else { Ok(false) }
}

fn create_if_missing(session: &mut Session) -> Result<()> {
    if exists_or_reserve(session, exists)? {
        return Ok(());
    }
    session.execute(&format!("{DEFINITION}; INSERT INTO walfeed_apply.format VALUES ({VERSION})"))
}

fn add_columns_if_missing(session: &mut Session) -> Result<()> {
    let has_last = "SELECT FROM pg_attribute
                    WHERE attrelid = 'walfeed_apply.tables'::regclass AND attname = 'repair'";
    if session.finds(has_last, &[])? {
        return Ok(());
    }
    session.execute(ADDED_COLUMNS).map_err(|error| match error.is(INSUFFICIENT_PRIVILEGE) {
        true => {
            let statements = ADDED_COLUMNS.split_whitespace().collect::<Vec<_>>().join(" ");
            error.hint(format!(
                "As the owner of the target's schema {METADATA_SCHEMA}, run: {statements};"
            ))
        }
        false => error,
    })
}

fn check_version(session: &mut Session) -> Result<()> {
    match session
        .sql()?
        .execute("SELECT max(version) FROM walfeed_apply.format")?
        .one()?
        .parse(0)?
    {
        VERSION => Ok(()),
        version => Err(Error::new(format!(
            "the target's schema {METADATA_SCHEMA} has version {version}, and this walfeed knows \
             only version {VERSION}"
        ))
        .hint("Use the release that wrote it, or a later one.")),
    }
}

pub fn parse_relation(json: &str) -> Result<Relation> {
    serde_json::from_str(json).context(|| "could not read a shape in walfeed_apply.tables")
}
