//! DDL capture: the event trigger that records which tables a statement changed.

use std::collections::{BTreeMap, BTreeSet};

use walfeed_core::ddl_record::{self, Changed, Detail, Former, Record};
use walfeed_core::{Error, Oid, Result, SqlState};

use super::incremental::changed_publications;
use crate::pg::catalog::{Catalogs, TableEntry, feeds, publication, relation};
use crate::pg::charset::Charset;
use crate::pg::report;
use crate::pg::settings::cluster_secret;
use crate::pg::sql::Call;
use crate::pg::sql::event_trigger::{self, Statement};

const MAX_SQL_LEN: usize = 1 << 20;

pub fn capture_ddl(call: &Call) -> Result<()> {
    let Some(statement) = event_trigger::follow(call)? else { return Ok(()) };
    // A fault here must not fail the user's statement.
    let compare = |before: Catalogs, after: Catalogs| {
        (record(&statement, before, after), changed_publications(&statement, before, after))
    };
    match call.attempt(|| Ok(statement.before_and_after(compare)))? {
        Ok((record, requests)) => {
            let (secret, xid) = (cluster_secret(), event_trigger::transaction_id);
            let record = record.iter().map(|record| record.seal(&secret, xid()));
            for sealed in record.chain(requests.iter().map(|request| request.seal(&secret, xid())))
            {
                event_trigger::log_message(ddl_record::PREFIX, &sealed);
            }
        }
        Err(cause) => report::warn(
            &Error::new(SqlState::WARNING, "walfeed could not record this schema change")
                .detail(&cause.report().message)
                .hint("Readers get no ddl event for it, so reload the tables that it changed."),
        ),
    }
    Ok(())
}

/// `None` if no logged table changed.
fn record(statement: &Statement, before: Catalogs, after: Catalogs) -> Option<Record> {
    let mut candidates: BTreeSet<_> =
        statement.touched.iter().chain(&statement.target).copied().collect();
    // Renaming a schema sends no relcache invalidation for its tables.
    candidates
        .extend(statement.renamed_schema.iter().flat_map(|&schema| after.relations_in(schema)));
    let (mut changed, mut used, mut examined) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut details = BTreeMap::new();
    while let Some(table) = candidates.pop_first() {
        if !examined.insert(table) {
            continue;
        }
        let [was, is] = [before, after].map(|catalogs| match catalogs.table(table) {
            Some(entry) if entry.is_logged_table => catalogs.lineage_until_detached(table),
            _ => Vec::new(),
        });
        if (was.is_empty() && is.is_empty()) || feeds::is_extension_table(table) {
            continue;
        }
        let rewritten = statement.rewritten.contains(&table);
        let has_moved = selecting_names(&was) != selecting_names(&is);
        if has_moved && is.first().is_some_and(|table| table.is_partitioned) {
            // Its partitions may enter or leave a selection with it.
            candidates.extend(after.children(table));
        }
        // DROP INDEX CONCURRENTLY takes the identity away in an earlier transaction of its own.
        let may_have_lost_key = statement.is_concurrent
            && statement.tag == b"DROP INDEX"
            && relation::lacks_identity_index(table).unwrap_or(false);
        let is_named = statement.target == Some(table) || may_have_lost_key;
        if rewritten || has_moved || is_named || before.shape(table) != after.shape(table) {
            let detail = match rewritten {
                true => kept_values(table, before, after).filter(|_| statement.only_casts),
                false => moved_rows([&was, &is], [before, after]),
            };
            details.extend(detail.map(|detail| (table, detail)));
            let before = was.iter().map(|entry| former(entry, before)).collect();
            changed.push(Changed { table, before, rewritten });
        } else if relation::is_locked_by_me(table) {
            used.push(table);
        }
    }
    changed.sort_by_key(|changed| changed.table);
    let sql =
        statement.sql.clone().filter(|sql| sql.len() <= MAX_SQL_LEN && !may_hold_password(sql));
    let (tag, has_query) = (statement.tag.clone(), statement.has_query);
    (!changed.is_empty()).then_some(Record { tag, sql, has_query, changed, used, details })
}

/// For a table whose columns were cast to other types, if that changed the text of no value.
fn kept_values(table: Oid, before: Catalogs, after: Catalogs) -> Option<Detail> {
    const INTEGERS: [Oid; 3] = [21, 23, 20];
    const NUMERIC: Oid = 1700;
    // A numeric's modifier is 4 more than its precision and scale, in 16 bits each.
    let scale = |modifier: i32| (modifier >= 0).then(|| (modifier - 4) & 0xFFFF);
    let (new_types, mut are_integers) = (after.column_types(table), true);
    for (number, old) in before.column_types(table) {
        let new = *new_types.get(&number)?;
        let was_integer = INTEGERS.contains(&old.0);
        match new {
            _ if new == old || (was_integer && INTEGERS.contains(&new.0)) => continue,
            (NUMERIC, modifier) if was_integer && scale(modifier).unwrap_or(0) == 0 => {}
            (NUMERIC, modifier) if old.0 == NUMERIC && scale(modifier) == scale(old.1) => {}
            _ => return None,
        }
        are_integers = false;
    }
    Some(Detail::KeptValues { are_integers })
}

/// For a partition that was attached, detached or dropped, given its lineage before and after.
fn moved_rows([was, is]: [&[TableEntry]; 2], [before, after]: [Catalogs; 2]) -> Option<Detail> {
    let is_attached = was.len() < is.len();
    let (lineage, catalogs) = if is_attached { (is, after) } else { (was, before) };
    let own = lineage.first().filter(|own| own.is_partition && !own.is_partitioned)?;
    // While a detach is pending, its rows change without events for the parent.
    let was_pending = before.lineage(own.oid).len() != was.len();
    if was.is_empty() || was.len() == is.len() {
        None
    } else if !was_pending && catalogs.has_no_pages(own) {
        Some(Detail::Empty)
    } else {
        (!is_attached).then(|| Detail::Bounds(before.bounds(was, &Charset::of_database())))
    }
}

/// What decides whether a table is selected: its name and its ancestors. Only a partition goes by
/// its ancestors' names too.
fn selecting_names(lineage: &[TableEntry]) -> Vec<(Oid, Option<[&[u8]; 2]>)> {
    let is_named = |member: &TableEntry| member.oid == lineage[0].oid || lineage[0].is_partition;
    let names = lineage.iter().map(|member| (member, [&member.schema_name[..], &member.name]));
    names.map(|(member, name)| (member.oid, is_named(member).then_some(name))).collect()
}

fn former(entry: &TableEntry, catalogs: Catalogs) -> Former {
    Former {
        oid: entry.oid,
        schema: entry.schema_name.clone(),
        name: entry.name.clone(),
        is_partitioned: entry.is_partitioned,
        is_partition: entry.is_partition,
        publications: publication::listings(catalogs, entry).publications().collect(),
    }
}

/// The statements that set a password change no table, and are never recorded. This finds one in a
/// statement that does: in a connection string, or anywhere near a string.
fn may_hold_password(sql: &[u8]) -> bool {
    let sql = sql.to_ascii_lowercase();
    let holds = |part: &[u8]| memchr::memmem::find(&sql, part).is_some();
    let has_free_text = [&b"'"[..], b"$", b"--", b"/*"].iter().any(|mark| holds(mark));
    let has_login = memchr::memmem::find_iter(&sql, b"://").any(|start| {
        let authority =
            sql[start + 3..].split(|byte| b"/' \n".contains(byte)).next().unwrap_or_default();
        authority.contains(&b'@') && authority.contains(&b':')
    });
    has_login || (has_free_text && (holds(b"passw") || holds(b"pwd")))
}

#[cfg(test)]
mod tests {
    use super::may_hold_password;

    #[test]
    fn a_password_is_suspected_only_where_a_value_can_stand() {
        for sql in [
            "CREATE TABLE t AS SELECT * FROM dblink('host=h PASSWORD=x', 'q') AS r(a int)",
            "ALTER TABLE t ADD dsn text DEFAULT 'postgres://u:x@h/d'",
            "ALTER TABLE t ADD password text DEFAULT $$x$$",
        ] {
            assert!(may_hold_password(sql.as_bytes()), "{sql}");
        }
        for sql in
            ["ALTER TABLE t ADD password text", "ALTER TABLE t ADD u text DEFAULT 'http://h:1/a@b'"]
        {
            assert!(!may_hold_password(sql.as_bytes()), "{sql}");
        }
    }
}
