//! A source under a new system identifier, after `pg_upgrade`. Taken for a second source, it would
//! share its own tables with itself, and neither drop their columns nor truncate them.

use super::ledger::{origin_name, rename_source};
use crate::apply::events::Name;
use crate::apply::link::Link;
use crate::apply::upstream::Upstream;
use crate::error::{Error, Result, note};
use crate::lsn::Lsn;
use crate::pq::{OBJECT_IN_USE, literal};
use crate::reader::Source;

/// Another cluster that has fed the target through a slot of the same name.
struct Namesake {
    system: u64,
    origin: String,
    position: Lsn,
}

/// Carries the progress over under `--source-replaced`, and stops where that seems to be forgotten.
pub(super) fn settle(link: &mut Link, upstream: &mut Upstream, source: &Source) -> Result<()> {
    let own = origin_name(source.system, &source.slot);
    let position = "SELECT position FROM walfeed_apply.sources WHERE origin = $1";
    match (source.replaces, link.column(position, &[&own])?.first().map(String::as_str)) {
        // A run without the flag may have come as far as to make the row.
        (Some(old), None | Some("0/0")) => carry_over(link, upstream, source, old),
        (_, Some(_)) => Ok(()),
        (None, None) => {
            for namesake in namesakes(link, source)? {
                if namesake.position <= source.log_end && has_tables_of(link, upstream, &namesake)?
                {
                    return Err(seems_upgraded(source, &namesake));
                }
            }
            Ok(())
        }
    }
}

fn carry_over(
    link: &mut Link,
    upstream: &mut Upstream,
    source: &Source,
    old: Option<u64>,
) -> Result<()> {
    let candidates = namesakes(link, source)?;
    let mut alike = Vec::new();
    for namesake in candidates.iter().filter(|each| old.is_none_or(|old| old == each.system)) {
        // One that has written no table has none to be known by.
        let written = "SELECT FROM walfeed_apply.tables WHERE origin = $1 AND table_id IS NOT NULL";
        if old.is_some()
            || !link.finds(written, &[&namesake.origin])?
            || has_tables_of(link, upstream, namesake)?
        {
            alike.push(namesake);
        }
    }
    let [predecessor] = alike[..] else { return Err(no_single_predecessor(source, &candidates)) };
    let start = source.position_after_upgrade(predecessor.position)?;
    drop_origin(link, &predecessor.origin)?;
    let own = origin_name(source.system, &source.slot);
    rename_source(link, &predecessor.origin, &own, source.timeline, start)?;
    note(format_args!("the copy from server {} goes on from the new server", predecessor.system));
    Ok(())
}

fn namesakes(link: &mut Link, source: &Source) -> Result<Vec<Namesake>> {
    let rows = link.sql()?.query(
        "SELECT split_part(origin, '_', 2), origin, position FROM walfeed_apply.sources
         WHERE origin ~ ('^' || $1 || '$') AND position > '0/0' ORDER BY origin",
        &[&origin_name("[0-9]+", &source.slot)],
    )?;
    let namesakes = rows.iter().map(|row| {
        Ok(Namesake { system: row.parse(0)?, origin: row.parse(1)?, position: row.parse(2)? })
    });
    namesakes.collect()
}

/// `pg_upgrade` keeps the oids of tables. Servers that were set up by one script may have the same
/// ones too, but those that share a table have row filters that differ.
fn has_tables_of(link: &mut Link, upstream: &mut Upstream, namesake: &Namesake) -> Result<bool> {
    let tables = link.column(
        "SELECT json_agg(tables) FROM (SELECT table_id, schema_name, table_name, row_filter
                                       FROM walfeed_apply.tables WHERE origin = $1) AS tables",
        &[&namesake.origin],
    )?;
    let Some(tables) = tables.first() else { return Ok(false) };
    let same = upstream.connection()?.query(
        "SELECT nspname, relname, row_filter
         FROM json_to_recordset($1) AS stored (
             table_id oid, schema_name name, table_name name, row_filter text)
         JOIN pg_class ON pg_class.oid = table_id AND relname = table_name
         JOIN pg_namespace ON pg_namespace.oid = relnamespace AND nspname = schema_name",
        &[tables],
    )?;
    for row in same.iter() {
        let name = Name { schema: row.parse(0)?, table: row.parse(1)? };
        if upstream.row_filter(&name)?.as_deref() == row.get(2) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// An origin takes one of the target's few places for them.
fn drop_origin(link: &mut Link, origin: &str) -> Result<()> {
    let name = literal(origin);
    let statement = format!("SELECT pg_replication_origin_drop({name})");
    link.execute("SAVEPOINT old_origin")?;
    match link.execute(&format!("{statement} WHERE pg_replication_origin_oid({name}) IS NOT NULL"))
    {
        Ok(()) => Ok(()),
        Err(error) if error.is_transient => Err(error),
        Err(error) if error.is(OBJECT_IN_USE) => {
            Err(Error::new(format!("another walfeed apply is still copying from {origin}"))
                .hint("If that is the server from before pg_upgrade, stop that command first."))
        }
        Err(_) => {
            note(format_args!("the old origin is left; as a superuser of the target, {statement}"));
            link.execute("ROLLBACK TO old_origin")
        }
    }
}

fn seems_upgraded(source: &Source, namesake: &Namesake) -> Error {
    let slot = &source.slot;
    Error::new(format!(
        "the target has these very tables from slot \"{slot}\" of another server ({})",
        namesake.system
    ))
    .hint(match source.slot_position {
        Some(_) => format!(
            "If pg_upgrade made this server from that one, run once with --source-replaced. If it \
             is a second source, read it under another name: SELECT \
             pg_copy_logical_replication_slot('{slot}', 'NEW_NAME'), and drop the first slot."
        ),
        None => format!(
            "If pg_upgrade made this server from that one, run SELECT \
             pg_create_logical_replication_slot('{slot}', 'walfeed'), and then once with \
             --source-replaced, adding --reload for each table that has been written since. If it \
             is a second source, name another slot."
        ),
    })
}

fn no_single_predecessor(source: &Source, candidates: &[Namesake]) -> Error {
    let systems: Vec<_> = candidates.iter().map(|each| each.system.to_string()).collect();
    if systems.is_empty() {
        return Error::new(format!(
            "--source-replaced: the target has nothing from slot \"{}\" of an earlier server",
            source.slot
        ))
        .hint("walfeed_apply.sources lists its sources. For a new one, leave the flag out.");
    }
    Error::new("--source-replaced: cannot tell which of the target's sources this server replaces")
        .hint(format!(
            "Give its old system identifier as --source-replaced=OLD_ID. The target knows {}.",
            systems.join(", ")
        ))
}
