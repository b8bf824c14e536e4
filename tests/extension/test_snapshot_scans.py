"""A snapshot that is stopped, fails or runs long gives back what it took.

The check of the log after each test finds leaked buffers and relations.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg2
import pytest

from extension.calls import snapshot_lines
from support import raises_sqlstate, wait_until

TOLERANCE_KB = 2048


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE a AS SELECT generate_series(1, 500) id; CREATE TABLE b AS TABLE a")


def memory_kb(connection):
    status = Path(f"/proc/{connection.raw.get_backend_pid()}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1])


def test_a_limit_closes_the_scan(db):
    whole = snapshot_lines(db)
    db.run("BEGIN")
    for limit in (0, 1, 2, 501, 502, 1001, 1002):
        assert db.column(f"SELECT walfeed.snapshot() LIMIT {limit}") == whole[:limit]
    assert db.column("SELECT * FROM walfeed.snapshot() LIMIT 3") == whole[:3]
    again = "SELECT (SELECT walfeed.snapshot('tables', n) OFFSET 1 LIMIT 1)::json ->> 'table'"
    assert db.column(f"{again} FROM unnest('{{a,b,a}}'::text[]) n") == ["a", "b", "a"]
    db.run("DROP TABLE a, b", "COMMIT")  # Refused if either is still open.


def test_cursors_keep_their_place_and_their_view(db):
    whole = snapshot_lines(db)
    db.run("BEGIN", "DECLARE one CURSOR FOR SELECT walfeed.snapshot()")
    db.run("DECLARE held CURSOR WITH HOLD FOR SELECT walfeed.snapshot()", "SAVEPOINT s")
    assert db.column("FETCH 3 one") == db.column("FETCH 3 held") == whole[:3]
    db.run("ROLLBACK TO s", "DELETE FROM b", "INSERT INTO a VALUES (0)")
    assert db.column("FETCH 600 one") == whole[3:603]
    db.run("COMMIT")
    assert db.column("FETCH ALL held") == whole[3:]


def test_a_cursor_may_be_abandoned(db):
    whole = snapshot_lines(db)
    for ending in ("CLOSE c; COMMIT", "COMMIT", "ROLLBACK", "ROLLBACK TO s; TRUNCATE a; ROLLBACK"):
        db.run("BEGIN", "SAVEPOINT s", "DECLARE c CURSOR FOR SELECT walfeed.snapshot()")
        assert db.column("FETCH 5 c") == whole[:5]
        db.run(ending)


def test_every_table_is_locked_from_the_first_event(db):
    loader = db.connect()
    loader.run("BEGIN", "DECLARE c CURSOR FOR SELECT walfeed.snapshot()", "FETCH 1 c")
    db.run("SET lock_timeout = 1", "INSERT INTO b VALUES (0)")
    with raises_sqlstate("55P03"):
        db.run("TRUNCATE b")


@pytest.mark.parametrize("statement", ["ALTER TABLE b ALTER id TYPE text", "DROP TABLE b"])
def test_its_own_transaction_cannot_take_a_table_away_unnoticed(db, statement):
    db.run("BEGIN", "DECLARE c CURSOR FOR SELECT walfeed.snapshot()", "FETCH 2 c")
    with pytest.raises(psycopg2.Error) as caught:
        db.run(statement, "FETCH ALL c")
    assert caught.value.pgcode in ("55006", "40001")


def test_errors_in_mid_scan_leave_nothing_behind(db):
    whole = snapshot_lines(db)
    failing = [
        "walfeed.snapshot('tables', 'a WHERE (1 / (id - 30) = 0)')",
        "1 / (length(e) - length(e)) FROM (SELECT walfeed.snapshot() e OFFSET 9) s",
    ]

    def fail(times):
        for query in failing:
            with raises_sqlstate("22012"):
                db.run(f"SELECT {query}")
            db.run(
                f"""DO $$ BEGIN FOR n IN 1..{times} LOOP
                    BEGIN PERFORM {query}; EXCEPTION WHEN division_by_zero THEN END;
                END LOOP; END $$"""
            )
        return memory_kb(db)

    before = fail(20)
    assert fail(150) - before < TOLERANCE_KB
    assert snapshot_lines(db) == whole


def test_a_scan_that_sends_nothing_can_be_cancelled(db):
    db.run("INSERT INTO a SELECT generate_series(1, 50000)")
    loader = db.connect()
    slow = "a WHERE (md5(repeat('x', 5000000 + id)) = '')"
    locks = "SELECT count(*) FROM pg_locks WHERE relation = 'a'::regclass"
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(snapshot_lines, loader, tables=slow)
        wait_until(lambda: db.value(locks), "the scan has begun")
        loader.raw.cancel()
        with raises_sqlstate("57014"):
            loading.result()
    assert len(snapshot_lines(loader, tables="b")) == 502


def test_memory_is_constant(db):
    db.run(
        """CREATE TABLE t AS
        SELECT n, interval '1 day' i, '{"k": [1]}'::jsonb j, repeat('x', 2100) packed,
               CASE WHEN n % 500 = 0 THEN repeat(md5(n::text), 10000) END far
        FROM generate_series(1, 8000) n"""
    )
    loader = db.connect()
    loader.run(
        "SET temp_file_limit = 0",
        "BEGIN",
        "DECLARE c CURSOR FOR SELECT walfeed.snapshot('tables', 't WHERE (upper(packed) > $$$$)')",
        "MOVE 1000 c",
    )
    before = memory_kb(loader)
    loader.run("MOVE 6999 c")
    assert memory_kb(loader) - before < TOLERANCE_KB
    assert loader.column("FETCH ALL c")[-1] == '{"op":"snapshot_end","rows":8000}'
