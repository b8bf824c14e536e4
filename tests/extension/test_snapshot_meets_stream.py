"""A snapshot at a new slot, and then the slot's stream, leave no gap and repeat nothing."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from extension.calls import (
    PARTITIONED,
    at_new_slot,
    outline,
    reads,
    set_feed,
    snapshot,
    wait_for_lock,
)
from plugin.filtering.checks import case
from support import parse_lsn, raises_sqlstate, wait_until

WRITERS = 2


def write(connection, number, commits, stop):
    """Each writer has the ids with its own remainder, so none waits for another."""
    chance, keys = random.Random(number), itertools.count(1000 + number, WRITERS)
    while not stop.is_set():
        some = f"WHERE id % {WRITERS * 20} = {chance.randrange(20) * WRITERS + number}"
        statements = [
            f"INSERT INTO t VALUES ({next(keys)}, {chance.randrange(100)}, 's')",
            f"UPDATE t SET n = (n + {chance.randrange(100)}) % 100 {some}",
            f"UPDATE t SET id = {next(keys)} WHERE id = (SELECT min(id) FROM t {some})",
            f"DELETE FROM t WHERE id = (SELECT max(id) FROM t {some})",
        ]
        connection.run("BEGIN", *chance.sample(statements, 3))
        connection.run("ROLLBACK" if chance.random() < 0.2 else "COMMIT")
        commits.append(number)


def test_under_concurrent_writes(db, reader):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int, secret text) PARTITION BY HASH (id)")
    for part in range(3):
        db.run(
            f"CREATE TABLE t{part} PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER {part})",
            f"ALTER TABLE t{part} REPLICA IDENTITY FULL",
        )
    db.run("INSERT INTO t SELECT n, n % 100, 's' FROM generate_series(0, 399) n")
    tables, commits, stop = "t (id, n) WHERE (n < 50)", [], threading.Event()

    def let_them_write():
        goal = len(commits) + 30
        wait_until(lambda: len(commits) >= goal, "the writers have gone on")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, db.connect(), n, commits, stop) for n in range(WRITERS)]
        try:
            let_them_write()
            with at_new_slot(db) as loader:
                let_them_write()
                loaded = [row for _, row in reads(loader, tables=tables)]
            let_them_write()
        finally:
            stop.set()
        for writer in writers:
            writer.result()

    copy = {row["id"]: row for row in loaded}
    assert len(copy) == len(loaded) > 100
    db.wait_for_release("load")
    changes = type(reader)(db, "load").changes(tables=tables)
    for event in changes:
        if "old" in event:
            assert copy.pop(event["key"]["id"]) == event["old"]
        if "new" in event:
            assert copy.setdefault(event["new"]["id"], event["new"]) is event["new"]
    assert {event["op"] for event in changes} == {"insert", "update", "delete"}
    assert copy == dict(db.rows("SELECT id, to_json(r) FROM (SELECT id, n FROM t WHERE n < 50) r"))


def test_large_values_outlast_a_delete_and_a_vacuum(db):
    db.run(
        "CREATE TABLE t (v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL",
        "INSERT INTO t VALUES (repeat('x', 50000))",
    )
    with at_new_slot(db) as loader:
        db.run("DELETE FROM t", "VACUUM t")
        assert reads(loader) == [("t", {"v": "x" * 50000})]


def test_later_tables_and_feed_edits_are_left_to_the_stream(db, sql_reader):
    db.run("CREATE TABLE t AS SELECT generate_series(1, 2) id")
    set_feed(db, "* WHERE (id = 1)")
    with at_new_slot(db) as loader:
        db.run("CREATE TABLE later AS SELECT 1 id")
        set_feed(db, "t WHERE (id = 2), later WHERE (id = 1)")
        assert reads(loader, feed="f") == [("t", {"id": 1})]
    db.wait_for_release("load")
    sql_reader.slot = "load"
    assert outline(sql_reader.events(feed="f")) == ["insert later: 1", "resync t: feed"]


def fails_after(db, statement, **options):
    db.run(
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        PARTITIONED,
        "CREATE TABLE plain (LIKE t INCLUDING ALL); INSERT INTO plain VALUES (25, 'a')",
        "INSERT INTO t VALUES (1, 'a'), (11, 'b')",
    )
    loader = db.connect()
    loader.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    db.run(statement)
    with case(statement), raises_sqlstate("40001", "since the snapshot"):
        snapshot(loader, **options)
    loader.close()


def test_a_table_that_has_changed_since_is_an_error(db):
    for statement in [
        "ALTER TABLE plain ALTER id TYPE int8",
        "TRUNCATE plain",
        "VACUUM FULL plain",
        "ALTER TABLE plain SET UNLOGGED",
        "ALTER TABLE plain RENAME TO other",
    ]:
        fails_after(db, statement)
    for statement in [
        "TRUNCATE t2",
        "DROP TABLE t2",
        "ALTER TABLE t RENAME TO other",
        "ALTER TABLE t DETACH PARTITION t2",
        "ALTER TABLE t ATTACH PARTITION plain FOR VALUES FROM (20) TO (30)",
        "ALTER TABLE t RENAME TO other; ALTER TABLE plain RENAME TO t",
    ]:
        fails_after(db, statement, tables="t")


@pytest.mark.parametrize(
    "statement",
    ["ALTER TABLE plain RENAME v TO w; ALTER TABLE plain ADD v text", "ALTER TABLE plain DROP v"],
    ids=["replaced", "dropped"],
)
def test_a_column_that_has_changed_since_is_an_error(db, statement):
    """The stream starts with the old columns, and judges its first rows by them."""
    fails_after(db, statement, tables="plain WHERE (v = 'a')" if "ADD" in statement else "plain")


def test_a_column_added_since_is_read(db):
    db.run("CREATE TABLE t AS SELECT 1 id")
    with at_new_slot(db) as loader:
        db.run("ALTER TABLE t ADD v int DEFAULT 2")
        assert reads(loader) == [("t", {"id": 1, "v": 2})]


def test_a_rewrite_that_commits_while_it_waits_is_an_error(db):
    db.run("CREATE TABLE t AS SELECT 1 id")
    other, loader = db.connect(), db.connect()
    other.run("BEGIN", "ALTER TABLE t ALTER id TYPE int8")
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(snapshot, loader)
        wait_for_lock(db, loader)
        other.run("COMMIT")
        with raises_sqlstate("40001"):
            loading.result()


def test_unselected_tables_may_change_and_are_not_locked(db):
    db.run("CREATE TABLE t AS SELECT 1 id; CREATE TABLE u (); CREATE TABLE busy ()")
    with at_new_slot(db) as loader:
        db.run("TRUNCATE u", "BEGIN", "LOCK busy")
        loader.run("SET lock_timeout = '10s'")
        assert reads(loader, tables="t") == [("t", {"id": 1})]


def test_a_reload_meets_an_older_slot_at_the_new_slots_position(db, sql_reader):
    db.run("CREATE TABLE t AS SELECT 1 id")
    with at_new_slot(db) as loader:
        db.run("INSERT INTO t VALUES (2)")
        loaded = [row["id"] for _, row in reads(loader)]
    events = sql_reader.changes(include="commit_lsn")
    later = [
        e["new"]["id"] for e in events if parse_lsn(e["commit_lsn"]) >= db.confirmed_lsn("load")
    ]
    assert (len(events), loaded, later) == (2, [1], [2])
