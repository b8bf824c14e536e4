"""A `ddl` event keeps its place among the rows, and shares the fate of its transaction."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from extension.calls import PARTITIONED, outline, skip_ahead, wait_for_lock
from support import ops, raises_sqlstate


@pytest.fixture(autouse=True)
def _table(db, user, capture):
    user.run("CREATE TABLE t (id int)")
    skip_ahead(db)


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE"])
def test_in_order_with_rows_and_savepoints(user, reader, isolation):
    user.run(
        f"""BEGIN ISOLATION LEVEL {isolation};
        INSERT INTO t VALUES (1); ALTER TABLE t ADD a int; INSERT INTO t VALUES (2, 2);
        SAVEPOINT s; ALTER TABLE t ADD lost int; ROLLBACK TO s;
        ALTER TABLE t RENAME TO u; RELEASE s;
        INSERT INTO u VALUES (3, 3); DROP TABLE u; COMMIT""",
        "BEGIN; CREATE TABLE never (); ROLLBACK",
    )
    events = reader.events(ddl=True)
    assert ops(events).count("begin") == 1
    assert outline(events) == [
        "insert t: 1",
        "ALTER TABLE: t(id a)",
        "insert t: 2 2",
        "ALTER TABLE: u(id a) was t",
        "insert u: 3 3",
        "DROP TABLE: u dropped",
    ]


def test_each_statement_of_a_string_has_its_own_text(user, reader):
    statements = [
        "ALTER TABLE t ADD \"é;\" text DEFAULT ';'",
        "ALTER TABLE t\n  ALTER id SET DEFAULT 1",
        "alter table t alter id set default 1",
        "CREATE TABLE u AS SELECT 1 WHERE false",
        "DROP TABLE t",
    ]
    user.run("SELECT 'é';  " + ";\n SELECT 1; ".join(statements))
    assert [event["sql"] for event in reader.changes(ddl=True)] == statements


def test_a_statement_inside_a_function_has_no_text(user, reader):
    user.run(
        "CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'ALTER TABLE t ADD a int'",
        """CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN
            ALTER TABLE t ADD b int; COMMIT;
            ALTER TABLE t ADD lost int; ROLLBACK;
            BEGIN ALTER TABLE t ADD lost int; ALTER TABLE t ADD lost int;
            EXCEPTION WHEN duplicate_column THEN EXECUTE 'ALTER TABLE t ADD c int'; END;
        END $$""",
        "SELECT f()",
        "CALL p()",
        "DO $$ BEGIN FOR n IN 1..2 LOOP CREATE TABLE u (); DROP TABLE u; END LOOP; END $$",
    )
    events = reader.changes(ddl=True)
    assert not any("sql" in event for event in events)
    assert outline(events) == [
        *(f"ALTER TABLE: t(id {columns})" for columns in ("a", "a b", "a b c")),
        *["CREATE TABLE: u()", "DROP TABLE: u dropped"] * 2,
    ]


def test_a_statement_within_a_statement(user, reader):
    outer = "CREATE TABLE u AS SELECT f()"
    user.run(
        """CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
            ALTER TABLE t ADD a int;
            BEGIN ALTER TABLE t ADD a int; EXCEPTION WHEN duplicate_column THEN END;
            RETURN 7;
        END $$""",
        outer,
    )
    events = reader.changes(ddl=True)
    assert outline(events) == ["ALTER TABLE: t(id a)", "insert u: 7", "CREATE TABLE AS: u(f)"]
    assert [event.get("sql") for event in events] == [None, None, outer]


def test_a_failed_statement_leaves_no_trace_in_the_next(user, sql_reader):
    user.run("INSERT INTO t VALUES (0)")
    for statement in (
        "ALTER TABLE t ALTER id TYPE int8 USING 1 / id",
        "CREATE INDEX ON t ((1/id))",
    ):
        with raises_sqlstate("22012"):
            user.run(statement)
    with raises_sqlstate("22012"):
        user.run("CREATE INDEX CONCURRENTLY ON t ((1 / id))")
    user.run("CREATE TABLE u ()")
    assert outline(sql_reader.events(ddl=True)) == ["insert t: 0", "CREATE TABLE: u()"]


def test_what_others_change_meanwhile_is_theirs(db, user, sql_reader):
    db.run("CREATE TABLE u ()", "BEGIN", "ALTER TABLE t ADD a int", "ALTER TABLE u ADD a int")
    with ThreadPoolExecutor() as pool:
        user.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
        altering = pool.submit(user.run, "ALTER TABLE t ADD b int", "COMMIT")
        wait_for_lock(db, user)
        db.run("COMMIT")
        altering.result()
    assert outline(sql_reader.events(ddl=True))[1:] == [
        "ALTER TABLE: t(id a)",
        "ALTER TABLE: u(a)",
        "ALTER TABLE: t(id a b)",
    ]


def test_an_interrupted_detach_is_sent_when_it_is_finished(db, sql_reader):
    db.run("DROP TABLE t", PARTITIONED)
    skip_ahead(db)
    detacher = db.connect()
    db.run("BEGIN", "TABLE t")
    with ThreadPoolExecutor() as pool:
        detaching = pool.submit(detacher.run, "ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY")
        wait_for_lock(db, detacher)
        detacher.raw.cancel()
        with raises_sqlstate("57014"):
            detaching.result()
    db.run("COMMIT")
    detacher.run("ALTER TABLE t DETACH PARTITION t2 FINALIZE")
    assert outline(sql_reader.events(ddl=True, tables="t")) == [
        "ALTER TABLE: t(id v)",
        "resync t: detach",
    ]


def test_in_a_stream_it_is_dropped_with_its_savepoint(db, user, walsender):
    walsender.settings = {"logical_decoding_work_mem": "64kB"}
    fill = "INSERT INTO t SELECT generate_series(1, 1500)"
    with walsender.stream(ddl=True, streaming=True, tables="t WHERE (id = 1)") as stream:
        user.run("BEGIN", "ALTER TABLE t ADD a int", fill)
        user.run("SAVEPOINT s", "ALTER TABLE t ALTER id TYPE int8", fill)
        events = stream.events()
        user.run("ROLLBACK TO s", "ALTER TABLE t ADD b int", fill, "COMMIT")
        events += stream.events()
    assert "resync" in ops(events) and len({event["xid"] for event in events}) == 1
    aborted = {event["subxid"] for event in events if event["op"] == "stream_abort"}
    assert outline(event for event in events if event.get("subxid") not in aborted) == [
        "ALTER TABLE: t(id a)",
        "insert t: 1 None",
        "ALTER TABLE: t(id a b)",
        "insert t: 1 None None",
    ]


@pytest.mark.database(two_phase=True)
def test_in_a_prepared_transaction_that_holds_the_lock(user, reader):
    reader.settings = {"lock_timeout": "10s"}
    user.run(
        "BEGIN; ALTER TABLE t ADD a text DEFAULT 'x', ALTER id TYPE int8",
        "CREATE TABLE u (r t); ALTER TABLE u ADD s t DEFAULT '(1,x)'; PREPARE TRANSACTION 'ddl'",
    )
    events = reader.events(ddl=True)
    assert ops(events) == ["begin_prepare", "ddl", "resync", "ddl", "ddl", "prepare"]
    user.run("COMMIT PREPARED 'ddl'", "DROP TABLE u")
    assert ops(reader.events(ddl=True)) == ["commit_prepared", "begin", "ddl", "commit"]


def test_ddl_of_a_replication_tool_is_captured_under_its_origin(db, reader):
    db.rows("SELECT pg_replication_origin_create(%s)", db.name)
    db.rows("SELECT pg_replication_origin_session_setup(%s)", db.name)
    db.run("SET session_replication_role = replica", "DROP TABLE t")
    db.run("SELECT pg_replication_origin_session_reset()")
    db.rows("SELECT pg_replication_origin_drop(%s)", db.name)
    assert reader.events(peek=True, ddl=True, origins="none") == []
    assert outline(reader.events(ddl=True)) == ["DROP TABLE: t dropped"]


def test_a_statement_prepared_by_the_client_has_its_text_each_time(
    db, server, sql_reader, tmp_path
):
    statement = "ALTER TABLE t ALTER id SET DEFAULT 1"
    script = tmp_path / "script.sql"
    script.write_text(f"{statement};\n")
    server.run("pgbench", "-n", "-M", "prepared", "-t", "3", "-f", script, database=db.name)
    assert [event["sql"] for event in sql_reader.changes(ddl=True)] == [statement] * 3
