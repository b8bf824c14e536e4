"""The events of ordinary transactions, field by field."""

import re
from datetime import datetime

import pytest

from scripts.scratch import Server
from support import Database, SqlReader, ops, parse_lsn, without_framing


def test_a_transaction_spelled_out(db, reader):
    db.run(
        "CREATE TABLE orders (order_id int PRIMARY KEY, region text, amount numeric(8,2))",
        """INSERT INTO orders VALUES (1, 'east', 9.5);
           UPDATE orders SET region = NULL;
           DELETE FROM orders;
           TRUNCATE orders;
           SELECT pg_logical_emit_message(true, 'outbox', 'order 1 paid')""",
    )
    begin, *changes, commit = reader.lines()
    table = '"schema":"public","table":"orders"'
    assert changes == [
        '{"op":"insert",' + table + ',"new":{"order_id":1,"region":"east","amount":9.50}}',
        '{"op":"update",' + table + ',"key":{"order_id":1},'
        '"new":{"order_id":1,"region":null,"amount":9.50}}',
        '{"op":"delete",' + table + ',"key":{"order_id":1}}',
        '{"op":"truncate","tables":[{' + table + '}],"cascade":false,"restart_identity":false}',
        '{"op":"message","transactional":true,"prefix":"outbox","text":"order 1 paid"}',
    ]
    lsn = '"[0-9A-F]+/[0-9A-F]+"'
    time = r'"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00"'
    assert re.fullmatch(rf'{{"op":"begin","xid":\d+,"commit_lsn":{lsn},"time":{time}}}', begin)
    assert re.fullmatch(
        rf'{{"op":"commit","xid":\d+,"commit_lsn":{lsn},"end_lsn":{lsn},"time":{time}}}', commit
    )


def test_begin_and_commit_describe_the_transaction(db, reader):
    db.run("CREATE TABLE t (a int)", "BEGIN", "INSERT INTO t VALUES (1)")
    xid, started, last_write = db.rows(
        "SELECT pg_current_xact_id()::text::int8, clock_timestamp(), pg_current_wal_insert_lsn()"
    )[0]
    db.run("COMMIT")
    ended, after = db.rows("SELECT clock_timestamp(), pg_current_wal_insert_lsn()")[0]

    begin, _, commit = reader.events()
    assert {**begin, "op": "commit", "end_lsn": commit["end_lsn"]} == commit
    assert commit["xid"] == xid
    assert started <= datetime.fromisoformat(commit["time"]) <= ended
    commit_lsn, end_lsn = parse_lsn(commit["commit_lsn"]), parse_lsn(commit["end_lsn"])
    assert parse_lsn(last_write) <= commit_lsn < end_lsn <= parse_lsn(after)


def test_the_xid_has_its_epoch():
    with Server() as server:
        server.stop()
        server.run_as_server("pg_resetwal", "--epoch=3", server.datadir)
        server.start()
        db = Database(server)
        db.run("CREATE TABLE t (a int)")
        xid = db.value("INSERT INTO t VALUES (1) RETURNING pg_current_xact_id()::text::int8")
        assert xid >> 32 == 3
        assert [event["xid"] for event in SqlReader(db).events(include="xid")] == [xid] * 3


def test_interleaved_transactions_come_whole_in_commit_order(db, reader):
    other = db.connect()
    db.run("CREATE TABLE t (a int)", "BEGIN", "INSERT INTO t VALUES (1)")
    other.run("INSERT INTO t VALUES (2)")
    db.run("INSERT INTO t VALUES (3)", "COMMIT")
    seen = [event["new"]["a"] if "new" in event else event["op"] for event in reader.events()]
    assert seen == ["begin", 2, "commit", "begin", 1, 3, "commit"]


def test_rolled_back_work_is_not_sent(db, reader):
    db.run(
        "CREATE TABLE t (a int)",
        "BEGIN; INSERT INTO t VALUES (1); ROLLBACK",
        """BEGIN; SAVEPOINT kept; INSERT INTO t VALUES (2);
           SAVEPOINT undone; INSERT INTO t VALUES (3); ROLLBACK TO undone; COMMIT""",
    )
    begin, insert, _ = reader.events(include="xid")
    assert insert["new"] == {"a": 2}
    assert insert["xid"] == begin["xid"]


def test_a_large_transaction_is_not_streamed_unasked(db, reader):
    db.run(
        "CREATE TABLE t (a int)",
        """BEGIN; INSERT INTO t SELECT generate_series(1, 2000);
           SAVEPOINT s; INSERT INTO t SELECT generate_series(2001, 4000); ROLLBACK TO s;
           INSERT INTO t VALUES (0); COMMIT""",
    )
    reader.settings = {"logical_decoding_work_mem": "64kB"}
    assert ops(reader.events()) == ["begin", *["insert"] * 2001, "commit"]


def test_a_prepared_transaction_is_an_ordinary_one_at_its_commit(db, reader):
    db.run(
        "CREATE TABLE t (a int)",
        "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'undone'",
        "BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'kept'",
    )
    assert reader.events() == []
    db.run("ROLLBACK PREPARED 'undone'", "COMMIT PREPARED 'kept'")
    events = reader.events()
    assert ops(events) == ["begin", "insert", "commit"]
    assert events[1]["new"] == {"a": 2}


def test_an_upsert_is_an_insert_or_an_update(db, reader):
    upsert = "INSERT INTO t VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET n = t.n + 1"
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int)", upsert, upsert)
    db.run("INSERT INTO t VALUES (1, 9) ON CONFLICT DO NOTHING")
    assert [(e["op"], e["new"]["n"]) for e in reader.changes()] == [("insert", 0), ("update", 1)]


@pytest.mark.parametrize(
    ("statement", "tables", "cascade", "restart"),
    [
        ("TRUNCATE parent CASCADE", ["parent", "child"], True, False),
        ("TRUNCATE child, parent RESTART IDENTITY", ["child", "parent"], False, True),
    ],
)
def test_truncate(db, reader, statement, tables, cascade, restart):
    db.run(
        "CREATE TABLE parent (id serial PRIMARY KEY)",
        "CREATE TABLE child (id int REFERENCES parent)",
        statement,
    )
    assert reader.changes() == [
        {
            "op": "truncate",
            "tables": [{"schema": "public", "table": name} for name in tables],
            "cascade": cascade,
            "restart_identity": restart,
        }
    ]


def test_names_that_need_quoting_and_percent_signs(db, reader):
    db.run(
        r'''CREATE SCHEMA "Ops %s"; CREATE TYPE "Ops %s"."Hue" AS ENUM ('a"b');
            CREATE TABLE "Ops %s"."T ""x""" ("c\d" "Ops %s"."Hue"[], U&"%n\000A\2028é" text)''',
        r'''INSERT INTO "Ops %s"."T ""x""" VALUES ('{"a\"b"}', '100%s %d%n %');
            TRUNCATE "Ops %s"."T ""x"""''',
    )
    relation, insert, *_, truncate = reader.changes(relations=True)
    name = {"schema": "Ops %s", "table": 'T "x"'}
    new = {"c\\d": ['a"b'], "%n\n\u2028é": "100%s %d%n %"}
    assert insert == {"op": "insert", **name, "new": new}
    assert truncate["tables"] == [name]
    assert [column["name"] for column in relation["columns"]] == list(new)
    assert relation["columns"][0]["type"] == '"Ops %s"."Hue"[]'


def test_a_table_without_columns(db, reader):
    db.run("CREATE TABLE t ()", "INSERT INTO t DEFAULT VALUES")
    assert reader.new_rows() == [{}]


def test_begin_names_the_origin_even_once_it_is_dropped(db, reader):
    db.run(
        "CREATE TABLE t (a int); SELECT pg_replication_origin_create('up\"stream')",
        "SELECT pg_replication_origin_session_setup('up\"stream')",
        """SELECT pg_replication_origin_xact_setup('0/AB', '2031-02-03 04:05:06+00');
           INSERT INTO t VALUES (1)""",
        "SELECT pg_replication_origin_session_reset()",
        "SELECT pg_replication_origin_drop('up\"stream')",
        "INSERT INTO t VALUES (2)",
    )
    remote, local = (event for event in reader.events() if event["op"] == "begin")
    assert remote["origin"] == 'up"stream'
    assert remote["time"] == "2031-02-03T04:05:06.000000+00:00"
    assert "origin" not in local


def test_transactions_off_drops_only_begin_and_commit(db, reader):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1), (2)", "TRUNCATE t")
    framed = reader.events(peek=True)
    assert len(framed) == 7
    assert reader.events(transactions=False) == without_framing(framed)
