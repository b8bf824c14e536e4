"""`peek`, `confirm` and `load` give what the server's own functions would."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from extension.calls import PARTITIONED, wait_for_lock
from extension.readers.granting import SHARED, new_rows
from support import SqlReader, ops, parse_lsn, raises_sqlstate, wait_until


def insert(db, *numbers):
    db.rows("INSERT INTO people SELECT n, 'name', 'hidden' FROM unnest(%s) AS n", list(numbers))


def test_peek_gives_the_stream_and_confirms_nothing(db, analyst):
    analyst.grant()
    insert(db, 1, -1, 2)
    db.run("DELETE FROM people", "TRUNCATE people")
    start = db.confirmed_lsn(analyst.slot)
    expected = SqlReader(db, analyst.slot).events(SHARED[:2], SHARED[2:], peek=True)
    assert analyst.peek()[0] == expected and len(expected) == 11
    assert db.confirmed_lsn(analyst.slot) == start
    assert analyst.read() == expected
    assert analyst.read() == []


@pytest.mark.parametrize("transactions", ["on", "off"])
def test_any_limit_gives_whole_transactions_each_once(db, analyst, transactions):
    analyst.grant(*SHARED, "transactions", transactions, "messages", "*")
    early = db.connect()
    early.run("BEGIN")
    insert(early, 1, 2, 3)
    insert(db, 4, 5)
    db.run("SELECT pg_logical_emit_message(false, 'note', '')")
    early.run("COMMIT")
    batches = [analyst.read(limit=1) for _ in range(4)]
    assert [[row["id"] for row in new_rows(each)] for each in batches] == [
        [4, 5],
        [],
        [1, 2, 3],
        [],
    ]
    assert ops(batches[1]) == ["message"] and batches[3] == []


def test_the_slot_moves_while_only_others_write(db, analyst, make_db):
    analyst.grant()
    make_db().run("CREATE TABLE elsewhere AS SELECT generate_series(1, 1000)")
    db.run("CREATE TABLE unselected AS SELECT 1")
    end = db.flush_wal()
    assert analyst.read() == []
    assert db.confirmed_lsn(analyst.slot) >= end


def test_confirm_goes_only_forward_and_within_the_log(db, analyst):
    analyst.grant()
    insert(db, 1)
    _, position = analyst.peek()
    with raises_sqlstate("22023", "past the end of the log"):
        analyst.confirm("FFFF/0")
    for lsn in (position, position, "0/1", "0/0"):
        analyst.confirm(lsn)
        assert db.confirmed_lsn(analyst.slot) == parse_lsn(position)


def test_bad_arguments(analyst):
    analyst.grant()
    for call in ("peek(%s, 0)", "peek(%s, NULL)", "confirm(%s, NULL)", "load(nullif(%s, %s))"):
        with raises_sqlstate("22023"):
            analyst.connection.rows(f"SELECT walfeed.{call}", *[analyst.slot] * call.count("%s"))


def test_a_result_larger_than_work_mem_and_a_query_that_stops_early(db, analyst):
    analyst.grant()
    db.run("INSERT INTO people SELECT n, repeat('x', 500) FROM generate_series(1, 3000) AS n")
    analyst.connection.run("SET work_mem = '64kB'")
    assert len(new_rows(analyst.peek()[0])) == 3000
    for function in ("peek", "load"):
        assert (
            len(analyst.connection.rows(f"SELECT walfeed.{function}(%s) LIMIT 2", analyst.slot))
            == 2
        )
    assert analyst.connection.raw.notices == []


def test_a_load_meets_the_stream_by_its_snapshot(db, analyst):
    analyst.grant()
    running = db.connect()
    running.run("BEGIN")
    insert(running, 1)
    insert(db, 2, -2)
    begin, *loaded = analyst.load()
    running.run("COMMIT")
    insert(db, 3)
    ids, is_visible = [row["id"] for row in new_rows(loaded)], False
    for event in analyst.read():
        if event["op"] == "begin":
            visible = "SELECT pg_visible_in_snapshot(%s::text::xid8, %s)"
            is_visible = db.value(visible, event["xid"], begin["snapshot"])
        ids += [event["new"]["id"]] if "new" in event and not is_visible else []
    assert ids == [2, 1, 3]


def test_a_load_waits_for_a_commit_that_was_sent_before_it_is_visible(db, analyst, alter_system):
    analyst.grant()
    alter_system("synchronous_standby_names = 'absent'")
    writer = db.connect()
    writer.run("SET synchronous_commit = on")
    pid = writer.raw.get_backend_pid()
    waits = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = 'SyncRep'"
    # The checkpointer has to take up the setting first.
    with ThreadPoolExecutor() as pool:
        for number in range(1, 1000):
            commit = pool.submit(insert, writer, number)
            wait_until(lambda commit=commit: commit.done() or db.rows(waits, pid), "it commits")
            if not commit.done():
                break
        try:
            assert new_rows(analyst.read())[-1]["id"] == number
            load = pool.submit(analyst.load)
            wait_for_lock(db, analyst.connection)
        finally:
            db.rows("SELECT pg_cancel_backend(%s)", pid)
        assert new_rows(load.result())[-1]["id"] == number


def test_a_load_is_narrowed_by_names_alone(db, analyst):
    db.run(PARTITIONED, "INSERT INTO t VALUES (1, 'a'), (11, 'b')", "CREATE TABLE secret ()")
    analyst.grant("tables", "people (id), t (id)", "strict", "on")
    insert(db, 5)
    assert new_rows(analyst.load()) == [{"id": 5}, {"id": 1}, {"id": 11}]
    assert new_rows(analyst.load(" public.T,")) == [{"id": 1}, {"id": 11}]
    for tables in ("people WHERE (ssn > 'g')", "people (ssn)", "*", "people MASK (id null)"):
        with raises_sqlstate("22023", "only names"):
            analyst.load(tables)
    for name in ("secret", "t1", "absent"):
        assert new_rows(analyst.load(f"{name}, people")) == [{"id": 5}]
        assert f'under the name "public.{name}"' in analyst.connection.raw.notices[-1]


def test_an_error_that_is_caught_leaves_the_slot_free(db, analyst):
    analyst.grant()
    db.run("ALTER TABLE people DROP name", "INSERT INTO people VALUES (1)")
    db.flush_wal()
    analyst.connection.run(
        f"""DO $$ BEGIN PERFORM walfeed.peek('{analyst.slot}'); RAISE 'it did not fail';
            EXCEPTION WHEN undefined_column THEN END $$"""
    )
    assert not db.value(
        "SELECT active FROM pg_replication_slots WHERE slot_name = %s", analyst.slot
    )
    assert analyst.connection.value("SELECT current_user") == analyst.role
    analyst.grant("tables", "people (id)")
    assert new_rows(analyst.read()) == [{"id": 1}]
