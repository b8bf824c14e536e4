//! A source that has a new system identifier after `pg_upgrade`, or a new slot. If it were taken for a second
//! source, its tables would count as shared, and their columns and rows would no longer be dropped
//! or truncated.

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::TableName;
use walfeed_client::pq::{OBJECT_IN_USE, literal};
use walfeed_client::settings::{Settings, SourceReplaced};
use walfeed_client::source::Source;

use super::metadata::{origin_name, rename_source};
use crate::session::Session;
use crate::source::SourceQueries;

/// Another cluster that has fed the target through a slot of the same name.
struct EarlierSource {
    system: u64,
    origin: String,
    position: Lsn,
}

/// Under the setting `source_replaced`, takes over the old cluster's metadata. Without it, fails if
/// the source looks like an upgraded one.
pub(super) fn check(
    session: &mut Session,
    queries: &mut SourceQueries,
    source: &Source,
) -> Result<()> {
    let own = origin_name(source.system, &source.slot);
    let position = "SELECT position FROM walfeed_apply.sources WHERE origin = $1";
    match (source.replaces, session.column(position, &[&own])?.first().map(String::as_str)) {
        // A run without the setting may have created the row, with no position yet.
        (Some(replaced), None | Some("0/0")) => carry_over(session, queries, source, replaced),
        (_, Some(_)) => Ok(()),
        (None, None) => {
            for earlier in earlier_sources(session, source)? {
                if earlier.position <= source.wal_end && has_tables_of(session, queries, &earlier)?
                {
                    return Err(seems_upgraded(source, &earlier));
                }
            }
            Ok(())
        }
    }
}

fn carry_over(
    session: &mut Session,
    queries: &mut SourceQueries,
    source: &Source,
    replaced: SourceReplaced,
) -> Result<()> {
    let candidates = earlier_sources(session, source)?;
    let mut alike = Vec::new();
    for earlier in candidates.iter().filter(|each| replaced.allows(each.system)) {
        // A source that has written no table cannot be ruled out by its tables.
        let written = "SELECT FROM walfeed_apply.tables WHERE origin = $1 AND table_id IS NOT NULL";
        if replaced.old_system.is_some()
            || !session.finds(written, &[&earlier.origin])?
            || has_tables_of(session, queries, earlier)?
        {
            alike.push(earlier);
        }
    }
    let [predecessor] = alike[..] else { return Err(no_single_predecessor(source, &candidates)) };
    let start = source.position_after_upgrade(predecessor.position)?;
    drop_origin(session, &predecessor.origin)?;
    let own = origin_name(source.system, &source.slot);
    rename_source(session, &predecessor.origin, &own, source.timeline, start)?;
    // `pg_upgrade` keeps the OIDs of tables and types, but not of constraints.
    let forget = "DELETE FROM walfeed_apply.mirrors WHERE origin = $1 AND kind <> 'partition'";
    session.sql()?.query(forget, &[&own])?;
    let note = format!("the copy from server {} goes on from the new server", predecessor.system);
    session.control().info(note);
    Ok(())
}

/// A new slot takes the place of one that fed the same rows and is gone, so that its load replaces them.
pub(super) fn succeed_lost_slot(
    session: &mut Session,
    queries: &mut SourceQueries,
    source: &Source,
    settings: &Settings,
) -> Result<()> {
    let (own, prefix) = (origin_name(source.system, &source.slot), origin_name(source.system, ""));
    let others = session.sql()?.query(
        "SELECT origin, position, timeline, to_jsonb(other) #>> '{run,database}' FROM walfeed_apply.sources other
         WHERE starts_with(origin, $2) AND position > '0/0'
         AND NOT EXISTS (SELECT FROM walfeed_apply.sources WHERE origin = $1 AND position > '0/0')",
        &[&own, &prefix],
    )?;
    for row in others.iter() {
        let earlier =
            EarlierSource { system: source.system, origin: row.parse(0)?, position: row.parse(1)? };
        let slot = &earlier.origin[prefix.len()..];
        let state =
            "SELECT database, wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = $1";
        let state = queries.connection()?.query(state, &[slot])?;
        let state = state.iter().next();
        // Databases that were made from one template have the same OIDs.
        let database = row.get(3).or(state.and_then(|state| state.get(0)));
        if database.is_some_and(|name| name != source.database)
            || !has_tables_of(session, queries, &earlier)?
        {
            continue;
        }
        if database.is_some() && state.is_none_or(|state| state.is_true(1)) {
            drop_origin(session, &earlier.origin)?;
            rename_source(session, &earlier.origin, &own, row.parse(2)?, earlier.position)?;
            session.control().info(format_args!(
                "slot \"{}\" takes the place of \"{slot}\", which is lost",
                source.slot
            ));
            return Ok(());
        } else if settings.snapshot.is_some() {
            return Err(Error::new(format!("the target has these very rows from slot \"{slot}\"")).hint(format!(
                "To go on from that slot, or to load afresh after it is dropped, use [[slot]] {slot}. For a second \
                 source, give each a row filter that only its own rows satisfy."
            )));
        }
    }
    Ok(())
}

fn earlier_sources(session: &mut Session, source: &Source) -> Result<Vec<EarlierSource>> {
    let rows = session.sql()?.query(
        "SELECT split_part(origin, '_', 2), origin, position FROM walfeed_apply.sources
         WHERE origin ~ ('^' || $1 || '$') AND position > '0/0' ORDER BY origin",
        &[&origin_name("[0-9]+", &source.slot)],
    )?;
    let earlier_sources = rows.iter().map(|row| {
        Ok(EarlierSource { system: row.parse(0)?, origin: row.parse(1)?, position: row.parse(2)? })
    });
    earlier_sources.collect()
}

/// Whether this server has a table of that source, with the same OID, name and row filter.
/// `pg_upgrade` keeps OIDs. Two servers that one script set up may have equal OIDs too, but if they
/// feed one table, their filters differ.
fn has_tables_of(
    session: &mut Session,
    queries: &mut SourceQueries,
    earlier: &EarlierSource,
) -> Result<bool> {
    let tables = session.column(
        "SELECT json_agg(tables) FROM (SELECT table_id, schema_name, table_name, row_filter
                                       FROM walfeed_apply.tables WHERE origin = $1) AS tables",
        &[&earlier.origin],
    )?;
    let Some(tables) = tables.first() else { return Ok(false) };
    let same = queries.connection()?.query(
        "SELECT nspname, relname, row_filter
         FROM json_to_recordset($1) AS stored (
             table_id oid, schema_name name, table_name name, row_filter text)
         JOIN pg_class ON pg_class.oid = table_id AND relname = table_name
         JOIN pg_namespace ON pg_namespace.oid = relnamespace AND nspname = schema_name",
        &[tables],
    )?;
    let selected = queries.selected_tables()?;
    for row in same.iter() {
        let name = TableName { schema: row.parse(0)?, table: row.parse(1)? };
        // The list is empty too if the source would not tell.
        let is_selected = selected.is_empty() || selected.iter().any(|(each, _)| *each == name);
        if is_selected && queries.row_filter(&name)?.as_deref() == row.get(2) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The target can track only a limited number of origins.
fn drop_origin(session: &mut Session, origin: &str) -> Result<()> {
    let name = literal(origin);
    let statement = format!("SELECT pg_replication_origin_drop({name})");
    session.execute("SAVEPOINT old_origin")?;
    match session
        .execute(&format!("{statement} WHERE pg_replication_origin_oid({name}) IS NOT NULL"))
    {
        Ok(()) => Ok(()),
        Err(error) if error.is_transient => Err(error),
        Err(error) if error.is(OBJECT_IN_USE) => {
            Err(Error::new(format!("another walfeed apply is still copying from {origin}"))
                .hint("If that is the server from before pg_upgrade, stop that command first."))
        }
        Err(_) => {
            let note = format!("the old origin is left; as a superuser of the target, {statement}");
            session.control().info(note);
            session.execute("ROLLBACK TO old_origin")
        }
    }
}

fn seems_upgraded(source: &Source, earlier: &EarlierSource) -> Error {
    let slot = &source.slot;
    Error::new(format!(
        "the target has these very tables from slot \"{slot}\" of another server ({})",
        earlier.system
    ))
    .hint(match source.slot_position {
        Some(_) => format!(
            "If pg_upgrade made this server from that one, run once with [[source_replaced]]. If \
             it is a second source, read it under another name: SELECT \
             pg_copy_logical_replication_slot('{slot}', 'NEW_NAME'), and drop the first slot."
        ),
        None => format!(
            "If pg_upgrade made this server from that one, run SELECT \
             pg_create_logical_replication_slot('{slot}', 'walfeed'), and then once with \
             [[source_replaced]], adding [[reload]] for each table that has been written since. If \
             it is a second source, name another slot."
        ),
    })
}

fn no_single_predecessor(source: &Source, candidates: &[EarlierSource]) -> Error {
    let systems: Vec<_> = candidates.iter().map(|each| each.system.to_string()).collect();
    if systems.is_empty() {
        return Error::new(format!(
            "[[source_replaced]]: the target has nothing from slot \"{}\" of an earlier server",
            source.slot
        ))
        .hint("walfeed_apply.sources lists its sources. For a new one, leave the flag out.");
    }
    let problem = "cannot tell which of the target's sources this server replaces";
    Error::new(format!("[[source_replaced]]: {problem}")).hint(format!(
        "Give its old system identifier as [[source_replaced]]=OLD_ID. The target knows {}.",
        systems.join(", ")
    ))
}
