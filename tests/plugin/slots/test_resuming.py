"""Nothing is lost by a disconnection, an error or a crash."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg2
import pytest
from psycopg2.extras import LogicalReplicationConnection

from scripts.scratch import Server
from support import ops, parse_lsn, raises_sqlstate, wait_until
from support.readers import Stream


def test_confirming_end_lsn_resumes_with_the_next_transaction(db, walsender):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1), (2)", "INSERT INTO t VALUES (3)")
    with walsender.stream() as stream:
        stream.confirm(parse_lsn(stream.events()[3]["end_lsn"]))
    assert walsender.new_rows() == [{"a": 3}]


def test_confirming_a_message_keeps_the_one_right_behind_it(db, walsender):
    db.run("SELECT pg_logical_emit_message(false, 'p', n::text) FROM generate_series(1, 2) n")
    with walsender.stream() as stream:
        stream.confirm(parse_lsn(stream.events()[0]["end_lsn"]))
    assert [event["text"] for event in walsender.events()] == ["2"]


@pytest.mark.parametrize("batch_bytes", [0, "1kB"])
def test_a_transaction_cut_short_starts_again(db, walsender, batch_bytes):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t SELECT generate_series(1, 20000)")
    whole = walsender.lines(peek=True)
    assert len(whole) == 20002
    with walsender.stream(batch_bytes=batch_bytes) as stream:
        # As pg_recvlogical does, confirm the highest position seen.
        stream.confirm(max(stream.next_frame().lsn for _ in range(5)))
    assert walsender.lines(batch_bytes=batch_bytes) == whole


def write_a_row_that_fails(db):
    db.run("CREATE TABLE t (s text)")
    db.run(r"INSERT INTO t VALUES ('before'), (E'\xff'), ('after')")


@pytest.mark.database(encoding="SQL_ASCII")
def test_an_error_leaves_the_slot_where_it_was(db, reader):
    write_a_row_that_fails(db)
    for _ in range(2):
        with raises_sqlstate("22"):
            reader.frames(batch_bytes="64kB")
    assert reader.new_rows(encoding="LATIN1") == [{"s": "before"}, {"s": "ÿ"}, {"s": "after"}]


@pytest.mark.database(encoding="SQL_ASCII")
def test_an_error_leaves_the_connection_usable(db, sql_reader):
    write_a_row_that_fails(db)
    position = db.confirmed_lsn()
    connection = sql_reader.connection
    connection.run("SET TimeZone = 'Asia/Tokyo'")
    for _ in range(20):
        with raises_sqlstate("22"):
            sql_reader.frames(values="text", include="seq")
    assert db.confirmed_lsn() == position
    assert connection.value("SHOW TimeZone") == "Asia/Tokyo"

    # This sets off invalidation callbacks, now that their cache is gone.
    connection.run("ALTER TABLE t ADD n int", "INSERT INTO t VALUES ('later', 1)")
    events = sql_reader.events(encoding="LATIN1")
    assert ops(events) == ["begin", *["insert"] * 3, "commit", "begin", "insert", "commit"]
    assert events[-2] == {
        "op": "insert",
        "schema": "public",
        "table": "t",
        "new": {"s": "later", "n": 1},
    }


@pytest.mark.database(encoding="SQL_ASCII")
def test_advancing_the_slot_skips_a_failing_change(db, reader):
    write_a_row_that_fails(db)
    db.rows("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", db.slot)
    db.run("INSERT INTO t VALUES ('later')")
    assert reader.new_rows() == [{"s": "later"}]


def test_the_same_events_come_after_a_crash(db, walsender):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")
    before = walsender.lines(peek=True, include="commit_lsn, seq")
    assert len(before) == 6
    db.server.restart("immediate")
    db.reconnect()
    assert walsender.lines(include="commit_lsn, seq") == before


@pytest.mark.since(16)
def test_decoding_on_a_standby_goes_on_after_its_promotion(db):
    db.run("CREATE TABLE t (a int)")
    with Server(standby_of=db.server, settings={"hot_standby_feedback": "on"}) as standby:
        # Making a slot on a standby waits for a record that only the primary can write.
        create = "SELECT pg_create_logical_replication_slot('s', 'walfeed')"
        read = "SELECT data::json -> 'new' FROM pg_logical_slot_get_changes('s', NULL, NULL)"
        with ThreadPoolExecutor() as pool:
            created = pool.submit(standby.psql, create, db.name)
            wait_until(
                lambda: db.value("SELECT pg_log_standby_snapshot()") and created.done(), "a slot"
            )
            created.result()
        db.run("INSERT INTO t VALUES (1)")
        replayed = f"SELECT pg_last_wal_replay_lsn() - '0/0' >= {db.flush_wal()}"
        wait_until(lambda: standby.psql(replayed) == "t", "the standby has caught up")
        assert standby.psql(read, db.name).split() == ['{"a":1}']

        standby.psql("SELECT pg_promote(); INSERT INTO t VALUES (2)", db.name)
        assert standby.psql(read, db.name).split() == ['{"a":2}']


@pytest.mark.parametrize("before", ["query", "failed start"])
def test_what_the_connection_did_before_does_not_change_how_old_rows_are_read(
    db, walsender, before
):
    db.run("CREATE TABLE t (id int, a int, secret text)")
    slot = db.create_slot(f"{db.slot}_later")  # To decode the table's creation would clear caches.
    db.run(
        "INSERT INTO t VALUES (1, 10, 'gone')",
        "ALTER TABLE t ALTER a TYPE real, DROP secret",
        "INSERT INTO t VALUES (2, 0)",
    )
    connection = psycopg2.connect(db.dsn, connection_factory=LogicalReplicationConnection)
    with closing(connection):
        if before == "query":
            connection.cursor().execute("SELECT count(*) FROM t")
        else:
            failing = Stream(db, connection, slot, [("tables", "t WHERE (1 / a > 0)")], {})
            with raises_sqlstate("22012"):
                failing.frames()
        events = Stream(db, connection, slot, [], {}).events()
    db.wait_for_release(slot)
    rows = [event["new"] for event in events if "new" in event]
    assert rows == [{"id": 1, "a": 10, "secret": "gone"}, {"id": 2, "a": 0}]


@pytest.mark.parametrize("transactions", ["on", "off"])
def test_sql_calls_with_a_limit_lose_and_repeat_nothing(db, sql_reader, transactions):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1), (2)")
    db.run("SELECT pg_logical_emit_message(false, 'p', 'm')", "INSERT INTO t VALUES (3)")
    whole = sql_reader.lines(peek=True, transactions=transactions)
    query = "SELECT data FROM pg_logical_slot_get_changes(%s, NULL, 1, 'transactions', %s)"
    parts = [db.column(query, db.slot, transactions) for _ in range(3)]
    assert all(parts)
    assert [line for part in parts for line in part] == whole


def test_an_error_while_the_server_stores_an_event_loses_nothing(db, sql_reader):
    db.run("CREATE TABLE t AS SELECT repeat('x', 500) FROM generate_series(1, 2000)")
    sql_reader.settings = {"work_mem": "64kB", "temp_file_limit": "100kB"}
    with raises_sqlstate("53400"):
        sql_reader.frames()
    sql_reader.settings["temp_file_limit"] = "-1"
    assert len(sql_reader.new_rows()) == 2000


def test_a_query_that_fails_on_peeked_events_loses_none(db, sql_reader):
    db.run("CREATE TABLE t (j json)", r"""INSERT INTO t VALUES ('1'), ('"\u0000"')""")
    with raises_sqlstate("22P05"):
        db.rows("SELECT data::jsonb FROM pg_logical_slot_peek_changes(%s, NULL, NULL)", db.slot)
    query = "SELECT lsn, data::jsonb FROM pg_logical_slot_peek_changes(%s, NULL, NULL, %s, %s)"
    rows = db.rows(query, db.slot, "values", "text")
    assert [event["new"]["j"] for _, event in rows[1:-1]] == ["1", r'"\u0000"']
    db.run("INSERT INTO t VALUES ('2')")
    db.rows("SELECT pg_replication_slot_advance(%s, %s)", db.slot, rows[-1][0])
    assert sql_reader.new_rows() == [{"j": 2}]
