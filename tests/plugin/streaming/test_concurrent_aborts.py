"""A catalog look-up fails once the transaction being decoded has rolled back, and decoding goes on.

Everything here is read after the rollback. A first row fills the caches, so the look-up that fails
is the plugin's own, in the middle of a later row. That row and those behind it then never come.
"""

import re
from pathlib import Path

import pytest

from plugin.streaming.consumer import committed
from plugin.streaming.steps import LARGE, fill, numbers, only
from support import ops, raises_sqlstate, wait_until

# A column's type, a value whose text is cached, and one that needs the catalogs.
LOOK_UPS = {
    "enum": ("mood", "'known'", "'unknown'"),
    "nested": ("pair[]", "ARRAY[(1, 'known')::pair]", "ARRAY[(1, 'unknown')::pair]"),
    "output function": ("regclass", "'pg_class'", "'unseen'"),
}


def create_table(db, column_type, known):
    db.run(
        "CREATE TYPE mood AS ENUM ('known', 'unknown'); CREATE TYPE pair AS (n int, m mood)",
        f"CREATE TABLE unseen (); CREATE TABLE t (a int, v {column_type} DEFAULT {known})",
        "INSERT INTO t VALUES (0)",
    )


def abort_midway(unknown, rows=LARGE):
    return f"""BEGIN; SAVEPOINT s; INSERT INTO t VALUES (1); INSERT INTO t VALUES (2, {unknown});
               {fill(first=3, count=rows)}; ROLLBACK TO s; RELEASE s"""


@pytest.mark.parametrize("values", ["json", "text"])
@pytest.mark.parametrize("look_up", LOOK_UPS)
def test_a_row_cut_short_leaves_no_trace(db, reader, look_up, values):
    column_type, known, unknown = LOOK_UPS[look_up]
    create_table(db, column_type, known)
    db.run(abort_midway(unknown), f"INSERT INTO t VALUES (-1, {unknown})", "COMMIT")
    options = {"values": values, "batch_bytes": "64kB", "relations": True}
    events = reader.events(streaming=True, peek=True, **options)
    assert [int(a) for a in numbers(events)] == [0, 1, -1]
    assert committed(events, relations=True) == committed(reader.events(**options))


def test_the_callers_settings_survive(db, sql_reader):
    column_type, known, unknown = LOOK_UPS["output function"]
    create_table(db, column_type, known)
    db.run(abort_midway(unknown), "COMMIT")
    sql_reader.settings = {"search_path": "elsewhere", "TimeZone": "Asia/Tokyo"}
    assert numbers(sql_reader.events(streaming=True)) == [0, 1]
    for name, value in sql_reader.settings.items():
        assert sql_reader.connection.value(f"SHOW {name}") == value


@pytest.mark.database(two_phase=True)
def test_a_prepared_transaction_is_cut_short_and_still_ends(db, reader):
    create_table(db, "mood", "'known'")
    db.run("BEGIN", "INSERT INTO t VALUES (1), (2)", "INSERT INTO t VALUES (3, 'unknown')")
    db.run("PREPARE TRANSACTION 'g'", "ROLLBACK PREPARED 'g'")
    db.run("INSERT INTO t VALUES (4, 'unknown')")
    events = reader.events(batch_bytes="64kB")
    assert ops(events[3:-3]) == [
        *("begin_prepare", "insert", "insert", "prepare", "rollback_prepared")
    ]
    assert numbers(committed(events)) == [0, 4]


@pytest.mark.database(two_phase=True)
def test_a_streamed_and_prepared_transaction_is_cut_short_and_still_ends(db, walsender):
    create_table(db, "mood", "'known'")
    with walsender.stream(streaming=True) as stream:
        db.run("BEGIN", fill(), "INSERT INTO t VALUES (-1, 'unknown')")
        events = stream.events()
        # The walsender needs this catalog for the last row, so it waits for the rollback.
        blocker = db.connect()
        blocker.run("BEGIN", "LOCK pg_enum")
        db.run("PREPARE TRANSACTION 'g'", "ROLLBACK PREPARED 'g'")
        blocker.run("ROLLBACK")
        events += stream.events()
    assert numbers(events) == list(range(LARGE + 1))
    assert ops(events[-3:]) == ["stream_stop", "stream_prepare", "rollback_prepared"]
    assert numbers(committed(events)) == [0]


def test_a_rollback_in_the_middle_of_a_block(db, walsender):
    create_table(db, "mood", "'known'")
    blocker = db.connect()
    with walsender.stream(streaming=True) as stream:
        db.run("BEGIN", fill())
        events = stream.events()
        db.run("INSERT INTO t VALUES (-1, 'unknown')")
        blocker.run("BEGIN", "LOCK pg_enum")
        db.run(fill(first=LARGE + 1))
        db.flush_wal()
        waits = "SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted"
        wait_until(lambda: blocker.rows(waits, stream.pid), "the walsender is inside the row")
        db.run("ROLLBACK")
        blocker.run("ROLLBACK")
        db.run("INSERT INTO t VALUES (-2, 'unknown')")
        events += stream.events()
    assert numbers(events) == [*range(LARGE + 1), -2]
    assert [event["new"] for event in committed(events)] == [
        {"a": 0, "v": "known"},
        {"a": -2, "v": "unknown"},
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"tables": "t (a, v) WHERE (a <> 7 AND v <> 'unknown')"}, {"tables": "* EXCEPT (v)"}],
    ids=["all", "filter", "pattern"],
)
def test_rolled_back_ddl_leaves_no_stale_plan(db, reader, options):
    create_table(db, "mood", "'known'")
    db.run("BEGIN", "SAVEPOINT s", "INSERT INTO t VALUES (1)", "ALTER TABLE t ADD lost int")
    db.run(fill(first=2), "ROLLBACK TO s", "INSERT INTO t VALUES (-1)", "COMMIT")
    db.run("BEGIN", "ALTER TABLE t RENAME TO lost", fill("lost"), "ROLLBACK")
    db.run("INSERT INTO t VALUES (-2)")
    events = reader.events(streaming=True, relations=True, peek=True, **options)
    assert 2 not in numbers(events), "the rolled-back rows were not cut short"
    assert committed(events, relations=True) == committed(reader.events(**options))


def test_an_abort_does_not_skip_the_check_of_names(db, reader):
    """The origin hides the first row from the plugin, whose first look-up is then the check."""
    db.run("CREATE TABLE t (a int, secret text)", "SELECT pg_replication_origin_create('hidden')")
    db.run("SELECT pg_replication_origin_session_setup('hidden')", "INSERT INTO t VALUES (0)")
    db.run("SELECT pg_replication_origin_session_reset()")
    db.run("SELECT pg_replication_origin_drop('hidden')")
    db.run("BEGIN", "SAVEPOINT s", fill(), "ROLLBACK TO s", "COMMIT")
    options = {"streaming": True, "exclude_origins": "hidden", "tables": "* EXCEPT (secert)"}
    assert reader.events(peek=True, **options) == []
    db.run("INSERT INTO t VALUES (1, 'secret')")
    with raises_sqlstate("42703", "secert"):
        reader.events(**options)


def test_aborts_leave_nothing_behind(db, walsender):
    column_type, known, unknown = LOOK_UPS["nested"]
    create_table(db, column_type, known)
    db.run("ALTER TABLE t ADD wide text DEFAULT repeat('x', 1500)", "INSERT INTO t VALUES (0)")
    db.run(f"SELECT {unknown}")  # The writer must not need the catalog that is locked below.
    blocker = db.connect()

    def abort_often(stream):
        # Held up at the first look-up, the walsender finds each savepoint already rolled back.
        blocker.run("BEGIN", "LOCK pg_enum")
        for _ in range(200):
            db.run(abort_midway(unknown, rows=45) + "; COMMIT")
        blocker.run("ROLLBACK")
        events = stream.events()
        assert numbers(events) == [1] * 200 and len(only(events, "stream_abort")) == 200
        return int(
            re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{stream.pid}/status").read_text())[1]
        )

    with walsender.stream(streaming=True) as stream:
        assert numbers(stream.events()) == [0, 0]
        before = abort_often(stream)
        assert abort_often(stream) - before < 400


def test_ddl_that_committed_within_the_part_that_was_cut_off_still_counts(db, reader):
    db.run(*(f"CREATE TABLE {name} (a int)" for name in ("t", "unseen", "late")))
    db.run("CREATE PUBLICATION p FOR TABLE t, unseen")
    writer = db.connect()
    writer.run("BEGIN", "INSERT INTO t VALUES (1)", "SAVEPOINT s", "INSERT INTO unseen VALUES (2)")
    db.run("ALTER PUBLICATION p ADD TABLE late")
    writer.run(fill(first=10), "ROLLBACK TO s", "INSERT INTO late VALUES (3)", "COMMIT")
    events = reader.events(streaming=True, publications="p")
    assert "stream_commit" in ops(events)
    assert numbers(committed(events)) == [1, 3]
