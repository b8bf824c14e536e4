"""A snapshot holds what the stream would have sent for the same rows."""

import pytest

from extension.calls import PARTITIONED, reads, snapshot, snapshot_lines
from plugin.filtering.checks import case
from support import ops, raises_sqlstate

ODD_SETTINGS = {
    "TimeZone": "Asia/Tokyo",
    "DateStyle": "German",
    "IntervalStyle": "sql_standard",
    "bytea_output": "escape",
    "extra_float_digits": "-3",
    "search_path": "crm",
}


def names(events):
    return [table["table"] for table in events[0]["tables"]]


def test_the_events(db):
    assert snapshot_lines(db) == [
        '{"op":"snapshot_begin","tables":[]}',
        '{"op":"snapshot_end","rows":0}',
    ]
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert snapshot_lines(db, tables="t WHERE (id > 1)", include="key") == [
        '{"op":"snapshot_begin","tables":[{"schema":"public","table":"t"}]}',
        '{"op":"read","schema":"public","table":"t","key":{"id":2},"new":{"id":2,"v":"b"}}',
        '{"op":"snapshot_end","rows":1}',
    ]


def test_each_read_is_the_insert_of_its_row(db, sql_reader, key_file):
    db.run(
        """CREATE SCHEMA crm;
        CREATE TYPE crm.mood AS ENUM ('calm', 'glad');
        CREATE TYPE pair AS (n int8, at timestamptz);
        CREATE TABLE crm.t (
            id int8 PRIMARY KEY, gone int, mood crm.mood, p pair, span interval, f float8,
            raw bytea, doc jsonb, list numeric[], day date, r regclass, packed text, far text,
            twice int8 GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE crm.t DROP gone, ALTER far SET STORAGE EXTERNAL;
        INSERT INTO crm.t
        SELECT n, (ARRAY['calm', 'glad', NULL])[n % 3 + 1]::crm.mood, (n, now())::pair,
               n * interval '25 hours', n / 7.0, '\\x00ff', jsonb_build_object('k', repeat('é', n)),
               ARRAY[n, NULL, 1.50], '2026-01-02', 'crm.t', repeat('ab', n * n * 2000),
               repeat(md5(n::text), n * 40)
        FROM generate_series(1, 9) n""",
        PARTITIONED,
        "INSERT INTO t VALUES (1, 'a'), (2, NULL), (11, 'c')",
        "CREATE TABLE up (id int); CREATE TABLE up_child (more int) INHERITS (up)",
        "INSERT INTO up VALUES (1); INSERT INTO up_child VALUES (2, 3)",
    )
    sql_reader.settings = {"walfeed.mask_key_file": key_file}
    loader = db.connect()
    for setting in {**ODD_SETTINGS, **sql_reader.settings}.items():
        loader.rows("SELECT set_config(%s, %s, false)", *setting)
    for options in [
        {},
        {"values": "text"},
        {"values": "safe", "include": "key"},
        {"max_value_bytes": 3000},
        {"relations": "on", "exclude_tables": "t"},
        {"partitions": "leaf"},
        {"partitions": "inherited"},
        {"tables": "crm.t (id, far) WHERE (mood = 'glad' AND length(packed) > 9000), t2"},
        {"tables": "crm.* EXCEPT (doc) MASK (id hash, far last4, packed hash, day null)"},
        {"tables": "t WHERE (v <> 'a')", "partitions": "leaf"},
    ]:
        with case(options):
            streamed = sql_reader.lines(peek=True, transactions=False, **options)
            expected = [line.replace('"op":"insert"', '"op":"read"', 1) for line in streamed]
            assert expected and snapshot_lines(loader, **options)[1:-1] == expected


def test_the_callers_settings_hold_between_rows(db):
    db.run("CREATE TABLE t AS SELECT now()", "SET TimeZone = 'Asia/Tokyo'")
    query = "SELECT to_timestamp(0 * length(e))::text FROM (SELECT walfeed.snapshot() e) s"
    assert db.column(query) == ["1970-01-01 09:00:00+09"] * 3


def test_old_rows_have_the_default_of_a_later_column(db):
    db.run(
        "CREATE TABLE t (id int, gone text); INSERT INTO t VALUES (1, 'x'), (2, 'y'), (3, 'z')",
        "ALTER TABLE t DROP gone, ADD v text DEFAULT 'old', ADD n int",
        "UPDATE t SET v = 'new' WHERE id = 2; DELETE FROM t WHERE id = 3",
    )
    assert [row for _, row in reads(db)] == db.column("SELECT to_json(t) FROM t")
    assert reads(db, tables="t (id) WHERE (v = 'old')") == [("t", {"id": 1})]


def test_only_tables_that_the_stream_covers(db):
    db.run(
        """CREATE TABLE t AS SELECT 1 id;
        CREATE UNLOGGED TABLE u AS TABLE t;
        CREATE TEMP TABLE tmp AS TABLE t;
        CREATE VIEW v AS TABLE t;
        CREATE MATERIALIZED VIEW m AS TABLE t;
        CREATE SEQUENCE s;
        CREATE FOREIGN DATA WRAPPER w;
        CREATE SERVER far FOREIGN DATA WRAPPER w;
        CREATE TABLE p (id int) PARTITION BY LIST (id);
        CREATE FOREIGN TABLE p1 PARTITION OF p FOR VALUES IN (1) SERVER far;
        CREATE UNLOGGED TABLE p2 PARTITION OF p FOR VALUES IN (2);
        INSERT INTO p VALUES (2);
        INSERT INTO walfeed.feeds VALUES ('f', 't')"""
    )
    assert names(snapshot(db, tables="*.*")) == ["p", "t"]
    assert reads(db, tables="*.*") == [("t", {"id": 1})]


def test_empty_tables_are_described_once(db):
    db.run(PARTITIONED, "CREATE TABLE a (); CREATE TABLE bare (id int) PARTITION BY LIST (id)")
    for partitions, expected in {"root": ["a", "bare", "t"], "leaf": ["a", "t1", "t2"]}.items():
        events = snapshot(db, relations="on", partitions=partitions)
        assert ops(events[1:-1]) == ["relation"] * 3
        assert names(events) == [event["table"] for event in events[1:-1]] == expected


def test_options_of_the_stream_alone_change_nothing(db):
    db.run("CREATE TABLE t AS SELECT 1 id")
    for options in [
        {"streaming": "on", "two_phase": "on", "ddl": "on", "origins": "none"},
        {"include": "xid, commit_lsn, time, seq", "batch_bytes": "64kB"},
        {"actions": "delete", "transactions": "off", "updates": "changed"},
    ]:
        assert snapshot(db, **options) == snapshot(db), options


def test_bad_options(db):
    db.run("CREATE TABLE t (id int)")
    for arguments, sqlstate in {
        "'tables'": "22023",
        "'tables', NULL": "22023",
        "'tabels', 't'": "22023",
        "'tables', 't ('": "42601",
        "'tables', 't (nope)'": "42703",
        "'feed', 'nope'": "42704",
        "'publications', 'nope'": "42704",
    }.items():
        with case(arguments), raises_sqlstate(sqlstate):
            db.run(f"SELECT walfeed.snapshot({arguments})")


@pytest.mark.since(15)
def test_publications_filters_are_joined_whatever_their_actions(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text, secret text); CREATE TABLE u AS SELECT 1",
        "INSERT INTO t SELECT n, 'v', 's' FROM generate_series(1, 3) n",
        "CREATE PUBLICATION a FOR TABLE t (id, v) WHERE (id = 1) WITH (publish = 'insert')",
        "CREATE PUBLICATION b FOR TABLE t (id, v) WHERE (id = 3) WITH (publish = 'delete')",
    )
    assert reads(db, publications="a, b") == [("t", {"id": n, "v": "v"}) for n in (1, 3)]


@pytest.mark.database(encoding="LATIN1")
def test_another_encoding(db):
    db.run("CREATE TABLE größe (maß text); INSERT INTO größe VALUES ('é'), ('e')")
    assert reads(db, tables="größe WHERE (maß = 'é')") == [("größe", {"maß": "é"})]
