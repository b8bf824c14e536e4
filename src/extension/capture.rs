//! DDL capture: the event trigger that records which tables a statement changed.

use std::collections::BTreeSet;

use crate::ddl_record::{self, Changed, Former, Record};
use crate::error::{Error, Result, SqlState};
use crate::pg::catalog::{self, TableEntry, View};
use crate::pg::relation::Relation;
use crate::pg::settings::cluster_secret;
use crate::pg::sql::Call;
use crate::pg::sql::event_trigger::{self, Statement};
use crate::pg::{Oid, guard, report};
use crate::plan::Listings;

const MAX_SQL_LEN: usize = 1 << 20;

pub fn capture_ddl(call: &Call) -> Result<()> {
    let Some(statement) = event_trigger::follow(call)? else { return Ok(()) };
    // A fault here must not fail the user's statement.
    match guard::attempt(|| {
        Ok(statement.before_and_after(|before, after| record(&statement, before, after)))
    })? {
        Ok(Some(record)) => {
            let sealed = record.seal(&cluster_secret(), event_trigger::transaction_id());
            event_trigger::log_message(ddl_record::PREFIX, &sealed);
        }
        Ok(None) => {}
        Err(cause) => report::warn(
            &Error::new(SqlState::WARNING, "walfeed could not record this schema change")
                .detail(&cause.report().message)
                .hint("Readers get no ddl event for it, so reload the tables that it changed."),
        ),
    }
    Ok(())
}

/// `None` if no logged table changed.
fn record(statement: &Statement, before: View, after: View) -> Option<Record> {
    let mut candidates: BTreeSet<_> =
        statement.touched.iter().chain(&statement.target).map(|oid| oid.to_u32()).collect();
    if statement.tag == b"ALTER SCHEMA" {
        // A schema's new name touches none of its tables.
        let tables = before.logged_tables();
        let names: rustc_hash::FxHashMap<_, _> =
            tables.iter().map(|table| (table.oid, &table.schema_name)).collect();
        let is_renamed = |table: &TableEntry| names.get(&table.oid) != Some(&&table.schema_name);
        candidates.extend(
            after.logged_tables().into_iter().filter(is_renamed).map(|table| table.oid.to_u32()),
        );
    }
    let (mut changed, mut used, mut examined) = (Vec::new(), Vec::new(), BTreeSet::new());
    while let Some(number) = candidates.pop_first() {
        if !examined.insert(number) {
            continue;
        }
        let table = Oid::from(number);
        let [was, is] = [before, after].map(|view| match view.table(table) {
            Some(entry) if entry.is_logged_table => view.lineage_until_detached(table),
            _ => Vec::new(),
        });
        if (was.is_empty() && is.is_empty()) || catalog::is_extension_table(table) {
            continue;
        }
        let rewritten = statement.rewritten.contains(&table);
        let has_moved = place(&was) != place(&is);
        if has_moved && is.first().is_some_and(|table| table.is_partitioned) {
            // Its partitions may enter or leave a selection with it.
            candidates.extend(after.children(table).iter().map(|child| child.to_u32()));
        }
        // DROP INDEX CONCURRENTLY takes the identity away in an earlier transaction of its own.
        let may_have_lost_key = statement.is_concurrent
            && statement.tag == b"DROP INDEX"
            && Relation::open(table).is_ok_and(|table| table.lacks_identity_index());
        let is_named = statement.target == Some(table) || may_have_lost_key;
        if rewritten || has_moved || is_named || before.shape(table) != after.shape(table) {
            changed.push(Changed {
                table: number,
                before: was.iter().map(|entry| former(entry, before)).collect(),
                rewritten,
            });
        } else if event_trigger::holds_lock_on(table) {
            used.push(number);
        }
    }
    changed.sort_by_key(|changed| changed.table);
    let sql =
        statement.sql.clone().filter(|sql| sql.len() <= MAX_SQL_LEN && !may_hold_password(sql));
    (!changed.is_empty()).then(|| Record {
        tag: statement.tag.clone(),
        sql,
        has_query: statement.has_query,
        changed,
        used,
    })
}

/// A table's names, and what it hangs under. Only a partition goes by its ancestors' names too.
fn place(lineage: &[TableEntry]) -> Vec<(Oid, Option<[&[u8]; 2]>)> {
    let is_named = |member: &TableEntry| member.oid == lineage[0].oid || lineage[0].is_partition;
    lineage
        .iter()
        .map(|member| {
            (member.oid, is_named(member).then_some([&member.schema_name[..], &member.name]))
        })
        .collect()
}

fn former(entry: &TableEntry, view: View) -> Former {
    Former {
        oid: entry.oid.to_u32(),
        schema: entry.schema_name.clone(),
        name: entry.name.clone(),
        is_partitioned: entry.is_partitioned,
        is_partition: entry.is_partition,
        publications: Listings::read(view, entry).publications().map(|oid| oid.to_u32()).collect(),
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
