"""The safety rules of `early-drop`, and how to take each one out."""

from typing import NamedTuple


class Rule(NamedTuple):
    name: str
    file: str
    code: str
    without: str
    tests: str  # For pytest's -k.
    backed_by: str | None = None  # A rule that would make up for this one, and so goes too.
    may_pass: str | None = None  # Why some servers do not need it.


CORE = "crates/core/src/early_drop/mod.rs"
OPEN_ROWS = "crates/core/src/early_drop/open_rows.rs"
VERDICTS = "crates/core/src/early_drop/verdicts.rs"
PLUGIN = "src/plugin/early_drop.rs"
SESSION = "src/plugin/session.rs"
FILES = "src/plan/files.rs"
CACHE = "src/plan/cache.rs"
LOOK_AHEAD = "src/pg/decoding/look_ahead.rs"
OWN_DDL = "src/pg/decoding/own_ddl.rs"
BUFFER = "src/pg/decoding/reorder_buffer.rs"
RECORD = "src/pg/decoding/record.rs"
WITNESS = "(view, log.top_xid(record.xid), record.file, record.origin)"
FORGETS_TUPLECIDS = "a server such as 15.20 forgets the tuplecids of a savepoint that rolls back"

RULES = [
    Rule(
        "a chunk goes by its row",
        RECORD,
        "=> HeapKind::ToastChunk",
        "=> HeapKind::Row",
        "middle_of_an_upsert",
    ),
    Rule(
        "a speculative insert goes by its confirmation",
        RECORD,
        "=> HeapKind::SpeculativeInsert",
        "=> HeapKind::Row",
        "middle_of_an_upsert",
    ),
    Rule(
        "a speculative abort is kept",
        RECORD,
        "true => HeapKind::SpeculativeAbort",
        "true => HeapKind::Delete",
        "loses_its_race",
    ),
    Rule(
        "a batch's chunks last to its end",
        RECORD,
        "false => HeapKind::PartOfBatch",
        "false => HeapKind::Row",
        "within_a_batch",
    ),
    Rule(
        "a kept part of a batch pins its chunks",
        CORE,
        "self.open_rows.pin(record.xid);",
        "",
        "within_a_batch",
        backed_by="a row whose chunks have spilled is kept",
    ),
    Rule(
        "a dropped row takes its chunks along",
        CORE,
        "&& log.withdraw(record.xid, row.queued)",
        "",
        "never_came",
    ),
    Rule(
        "a row whose chunks have spilled is kept",
        BUFFER,
        "inserts.len() != queued.count || first != Some(queued.first.0)",
        "false",
        "spilled_stay",
    ),
    Rule(
        "withdrawing a row lets streaming go on",
        BUFFER,
        "(*self.top().0).txn_flags &= !pg_sys::RBTXN_HAS_PARTIAL_CHANGE;",
        "",
        "still_streamed",
    ),
    Rule(
        "an open row is never forgotten",
        OPEN_ROWS,
        "|&xid, _| is_open(xid)",
        "|_, _| false",
        "never_came",
    ),
    Rule(
        "a verdict holds in one view",
        VERDICTS,
        " if judged_in == view",
        "",
        "test_renames",
    ),
    Rule(
        "without credit for a look, keep",
        VERDICTS,
        "self.credit <= 0 => return false",
        "self.credit <= 0 => return true",
        "much_ddl",
    ),
    Rule(
        "after a look that failed, keep",
        PLUGIN,
        "is_unwanted == Some(true)",
        "is_unwanted != Some(false)",
        "has_left_memory",
    ),
    Rule(
        "a cancel is passed on",
        LOOK_AHEAD,
        "if error.report().state.interrupts()",
        "if false",
        "cancel",
    ),
    Rule(
        "own DDL makes a new view",
        LOOK_AHEAD,
        "then_some(View { commits, own })",
        "then_some(View { commits, own: own.map(|_| Lsn(0)) })",
        "after_other_ddl",
    ),
    Rule(
        "a savepoint's rollback ends its view",
        LOOK_AHEAD,
        "!own_ddl.is_outdated(top, last)",
        "true",
        "rolled_back",
        may_pass=FORGETS_TUPLECIDS,
    ),
    Rule(
        "a count from before a rollback is not built on",
        OWN_DDL,
        "|changes| changes.all_stand(top)",
        "|_| true",
        "rolled_back",
        may_pass=FORGETS_TUPLECIDS,
    ),
    Rule(
        "no look once command ids are missing",
        OWN_DDL,
        "is_whole.then(",
        "true.then(",
        "rolled_back",
        may_pass=FORGETS_TUPLECIDS,
    ),
    Rule(
        "a look sees own DDL",
        LOOK_AHEAD,
        "snapshot.curcid = CommandId::MAX;",
        "",
        "test_renames",
    ),
    Rule(
        "a look sees the DDL of savepoints",
        OWN_DDL,
        "|member| member.has_catalog_changes()",
        "|_| false",
        "is_released",
    ),
    Rule(
        "a catalog row's last command id counts",
        OWN_DDL,
        "if !found {",
        "if true {",
        "each_kind and twice",
    ),
    Rule(
        "a table goes by its ancestors too",
        FILES,
        "self.planner.select(lineage, ",
        "self.planner.select(&lineage[..1], ",
        "attach_and_detach",
    ),
    Rule(
        "wal2json's lists see the reported table",
        FILES,
        "[table, &lineage[selected.level]]",
        "[table, table]",
        "attach_and_detach",
    ),
    Rule(
        "the feed is read again in each view",
        FILES,
        "self.read_at != Some(view)",
        "self.read_at.is_none_or(|at| at.commits != view.commits)",
        "two_feeds",
    ),
    Rule(
        "a change to a catalog needs no publications",
        FILES,
        "let lineage = Catalogs::NOW.table_in",
        "self.planner.resolve(Catalogs::NOW)?; let lineage = Catalogs::NOW.table_in",
        "catalogs_lock",
    ),
    Rule(
        "publications are read again in each view",
        FILES,
        "self.planner.outdate(Some(Dependency::Publications));",
        "",
        "publication_is_made_anew",
    ),
    Rule(
        "with a feed, a row of each transaction stays",
        PLUGIN,
        "*self.follows_feed || ",
        "",
        "overtook",
    ),
    Rule(
        "after own DDL, a row stays",
        PLUGIN,
        "view.own.is_some() || ",
        "",
        "name_that_goes",
    ),
    Rule(
        "after others' DDL, a row stays",
        PLUGIN,
        "*self.checked != Some(view.commits)",
        "self.checked.is_none()",
        "name_that_goes",
    ),
    Rule(
        "a row stays for each view",
        CORE,
        "self.witnesses.get(&key)",
        "self.witnesses.iter().find(|(seen, _)| (seen.1, seen.2) == (key.1, key.2)).map(|it| it.1)",
        "name_that_goes",
    ),
    Rule(
        "a row stays for each transaction",
        CORE,
        WITNESS,
        "(view, 0, record.file, record.origin)",
        "one_of_each_transaction or overtook",
        backed_by="a row that was rolled back is no witness",
    ),
    Rule(
        "a row that was rolled back is no witness",
        CORE,
        "witness == record.xid || log.is_open(witness)",
        "true",
        "overtook",
    ),
    Rule(
        "a row stays for each table",
        CORE,
        WITNESS,
        "(view, log.top_xid(record.xid), RelFile { tablespace: 0, number: 0 }, record.origin)",
        "overtook",
    ),
    Rule(
        "a row stays for each origin",
        CORE,
        WITNESS,
        "(view, log.top_xid(record.xid), record.file, 0)",
        "another_origin",
    ),
    Rule(
        "a check under uncommitted DDL does not count",
        CACHE,
        "!Catalogs::NOW.sees_own_changes()",
        "true",
        "put_right",
    ),
    Rule(
        "the replay reads the feed again after an edit",
        SESSION,
        "self.plans.outdate_feed();",
        "",
        "two_feeds",
    ),
    Rule(
        "a plan is not used for an older snapshot",
        CACHE,
        "self.tables.remove_if(table, |built_at| now.precedes(built_at));",
        "",
        "every_order",
    ),
    Rule(
        "a plan made in the past stays there",
        CACHE,
        "self.tables.remove_if(table, |built_at| Some(built_at) == last);",
        "",
        "after_a_reconnect and overtaken",
        backed_by="plans are forgotten after a block that lags",
    ),
    Rule(
        "plans are forgotten after a late prepare",
        SESSION,
        "Step::Prepare | Step::StreamStop)",
        "Step::StreamStop)",
        "became_two_phase",
    ),
    Rule(
        "plans are forgotten after a block that lags",
        SESSION,
        "Step::Prepare | Step::StreamStop)",
        "Step::Prepare)",
        "after_a_reconnect and first",
    ),
]

UNOBSERVABLE = {
    "a file that no table has is kept": "only catalogs have such files, and the replay skips them",
    "the table of feeds is kept": "each edit makes a new view, so it stays as a witness anyway",
    "a temporary table's file is passed over": "it takes an oid wraparound to share a number",
    "only its confirmation ends an upsert": "the server itself fails on any other order",
    "no look before the slot is consistent": "only an assertion forbids it: see make test-asserts",
}
