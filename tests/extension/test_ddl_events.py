"""What each kind of statement sends."""

import pytest

from extension.calls import PARTITIONED, outline, skip_ahead, snapshot
from plugin.filtering.checks import case

pytestmark = pytest.mark.usefixtures("capture")


def play(connection, reader, script, **options):
    """Runs each (statement, *lines), and compares the lines. The slot is read only at the end,
    so the reader is behind every later change."""
    for statement, *_ in script:
        connection.run(statement, "SELECT pg_logical_emit_message(true, 'next', '')")
    lines = iter(outline(reader.events(ddl=True, messages="next", **options)))
    sent = [(statement, *iter(lambda: next(lines), "message")) for statement, *_ in script]
    assert [pair for pair in zip(sent, script, strict=True) if pair[0] != pair[1]] == []


def test_the_whole_event(db, reader):
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    table_id = db.value("SELECT 't'::regclass::oid")
    db.run("ALTER TABLE t RENAME TO u", "DROP TABLE u")
    columns = (
        '"columns":[{"name":"id","attnum":1,"type":"integer","base_type":"integer",'
        '"key":true,"nullable":false,"generated":false}]'
    )
    t, u = (f'"schema":"public","table":"{name}"' for name in "tu")
    assert reader.lines(ddl=True, transactions=False) == [
        '{"op":"ddl","tag":"CREATE TABLE","sql":"CREATE TABLE t (id int PRIMARY KEY)",'
        f'"tables":[{{{t},"table_id":{table_id},{columns}}}]}}',
        '{"op":"ddl","tag":"ALTER TABLE","sql":"ALTER TABLE t RENAME TO u",'
        f'"tables":[{{{u},"table_id":{table_id},{columns},"previous":{{{t}}}}}]}}',
        '{"op":"ddl","tag":"DROP TABLE","sql":"DROP TABLE u",'
        f'"tables":[{{{u},"table_id":{table_id},"dropped":true}}]}}',
    ]


def test_tables_and_columns(user, reader):
    rewrite = "resync t: rewrite"
    script = [
        ("CREATE TABLE t (id int)", "CREATE TABLE: t(id)"),
        ("CREATE TABLE IF NOT EXISTS t (other int)",),
        ("ALTER TABLE t ADD a varchar(5) DEFAULT 'x', ADD b int", "ALTER TABLE: t(id a b)"),
        ("ALTER TABLE t RENAME b TO c", "ALTER TABLE: t(id a c)"),
        ("ALTER TABLE t DROP c", "ALTER TABLE: t(id a)"),
        ("INSERT INTO t VALUES (1)", "insert t: 1 x"),
        ("ALTER TABLE t ALTER a TYPE text", "ALTER TABLE: t(id a)"),
        ("ALTER TABLE t ALTER id TYPE int USING id + 1", "ALTER TABLE: t(id a)", rewrite),
        ("ALTER TABLE t ADD r float8 DEFAULT random()", "ALTER TABLE: t(id a r)", rewrite),
        ("ALTER TABLE t DROP r, ADD PRIMARY KEY (id)", "ALTER TABLE: t(id a)"),
        ("ALTER TABLE t SET UNLOGGED", "ALTER TABLE: t left"),
        ("ALTER TABLE t SET LOGGED", "ALTER TABLE: t(id a)", rewrite),
        ("VACUUM FULL t",),
        ("CLUSTER t USING t_pkey",),
        ("COMMENT ON TABLE t IS 'c'; GRANT SELECT ON t TO PUBLIC",),
        ("CREATE TABLE copy AS TABLE t", "insert copy: 2 x", "CREATE TABLE AS: copy(id a)"),
        ("SELECT id INTO ids FROM t", "insert ids: 2", "SELECT INTO: ids(id)"),
        ("CREATE SCHEMA s CREATE TABLE a () CREATE TABLE b ()", "CREATE SCHEMA: s.a(), s.b()"),
        ("ALTER SCHEMA s RENAME TO z", "ALTER SCHEMA: z.a() was s.a, z.b() was s.b"),
        ("ALTER TABLE t SET SCHEMA z", "ALTER TABLE: z.t(id a) was t"),
        ("DROP TABLE copy, ids", "DROP TABLE: copy dropped, ids dropped"),
        ("DROP TABLE IF EXISTS ids; ALTER TABLE IF EXISTS nowhere.ids ADD a int",),
    ]
    play(user, reader, script)


def test_what_is_no_logged_table_sends_nothing(db, user, sql_reader):
    user.run("CREATE TABLE t (id int)")
    skip_ahead(db)
    user.run(
        "CREATE TEMP TABLE tmp (id serial); ALTER TABLE tmp ALTER id TYPE int8; DROP TABLE tmp",
        "CREATE UNLOGGED TABLE u (id int); ALTER TABLE u RENAME TO w; DROP TABLE w",
        "CREATE VIEW v AS TABLE t; ALTER TABLE v RENAME id TO n; DROP VIEW v",
        "CREATE MATERIALIZED VIEW m AS SELECT 1 id; CREATE UNIQUE INDEX ON m (id)",
        "REFRESH MATERIALIZED VIEW m; REFRESH MATERIALIZED VIEW CONCURRENTLY m",
        "CREATE TYPE pair AS (a int); ALTER TYPE pair ADD ATTRIBUTE b int",
        "CREATE TYPE mood AS ENUM ('calm'); ALTER TYPE mood RENAME VALUE 'calm' TO 'glad'",
    )
    db.run("ALTER TABLE walfeed.feeds SET (fillfactor = 90)")
    assert sql_reader.events(ddl=True) == []
    assert user.raw.notices == []


def test_cascades(db, user, reader):
    user.run(
        """CREATE DOMAIN d AS int; CREATE TYPE shape AS (a int); CREATE SCHEMA s;
        CREATE TABLE t (id int, d d); CREATE TABLE typed OF shape;
        CREATE TABLE s.up (id int); CREATE TABLE s.child (more int) INHERITS (s.up)"""
    )
    skip_ahead(db)
    script = [
        ("DROP DOMAIN d CASCADE", "DROP DOMAIN: t(id)"),
        ("ALTER TYPE shape ADD ATTRIBUTE b int CASCADE", "ALTER TYPE: typed(a b)"),
        ("ALTER TABLE s.up RENAME id TO n", "ALTER TABLE: s.child(n more), s.up(n)"),
        ("DROP SCHEMA s CASCADE", "DROP SCHEMA: s.child dropped, s.up dropped"),
        ("DROP OWNED BY CURRENT_USER", "DROP OWNED: t dropped, typed dropped"),
    ]
    play(user, reader, script)


PARTITION_STATEMENTS = [
    "CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30)",
    "ALTER TABLE t3 RENAME TO t4",
    "ALTER TABLE t DETACH PARTITION t4",
    "ALTER TABLE t ATTACH PARTITION t4 FOR VALUES FROM (20) TO (30)",
    "ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY",
    "DROP TABLE t1",
    "ALTER TABLE t ALTER v TYPE int USING 0",
    "DROP TABLE t",
]


def test_partitions_under_their_root(db, user, reader):
    user.run(PARTITIONED)
    skip_ahead(db)
    altered = "ALTER TABLE: t(id v)"
    expected = [
        ["CREATE TABLE: t(id v)"],
        [altered],
        [altered, "resync t: detach"],
        [altered, "resync t: attach"],
        [altered, "resync t: detach"],
        ["DROP TABLE: t(id v)", "resync t: drop"],
        [altered, "resync t: rewrite"],
        ["DROP TABLE: t dropped"],
    ]
    script = [(s, *lines) for s, lines in zip(PARTITION_STATEMENTS, expected, strict=True)]
    play(user, reader, script, tables="t")


def test_partitions_under_their_own_names(db, user, sql_reader):
    user.run(PARTITIONED)
    skip_ahead(db)
    expected = [
        ["CREATE TABLE: t3(id v)"],
        ["ALTER TABLE: t4(id v) was t3"],
        ["ALTER TABLE: t4 left"],
        ["ALTER TABLE: t4(id v)", "resync t4: attach"],
        ["ALTER TABLE: t2 left"],
        ["DROP TABLE: t1 dropped"],
        ["ALTER TABLE: t4(id v)", "resync t4: rewrite"],
        ["DROP TABLE: t4 dropped"],
    ]
    script = [(s, *lines) for s, lines in zip(PARTITION_STATEMENTS, expected, strict=True)]
    play(user, sql_reader, script, tables="t", partitions="leaf")


def test_a_partition_that_is_a_table_of_its_own_outside(db, sql_reader):
    db.run(PARTITIONED)
    skip_ahead(db)
    script = [
        (
            "ALTER TABLE t DETACH PARTITION t2",
            "ALTER TABLE: t(id v), t2(id v)",
            "resync t2: detach",
            "resync t: detach",
        ),
        (
            "ALTER TABLE t ATTACH PARTITION t2 DEFAULT",
            "ALTER TABLE: t(id v), t2 left",
            "resync t: attach",
        ),
        ("ALTER TABLE t2 SET UNLOGGED", "ALTER TABLE: t(id v)", "resync t: rewrite"),
    ]
    play(db, sql_reader, script)


def test_inheritance_children_under_their_parent(db, sql_reader):
    db.run("CREATE TABLE t (id int); CREATE TABLE c (id int)")
    skip_ahead(db)
    script = [
        ("ALTER TABLE c INHERIT t", "ALTER TABLE: t(id)", "resync t: attach"),
        ("ALTER TABLE c NO INHERIT t", "ALTER TABLE: t(id)", "resync t: detach"),
    ]
    play(db, sql_reader, script, tables="t", partitions="inherited")


def test_a_rename_into_and_out_of_the_selection(db, sql_reader):
    db.run("CREATE TABLE t (id int); CREATE TABLE staging (id int)")
    skip_ahead(db)
    script = [
        ("ALTER TABLE staging ADD v int",),
        ("ALTER TABLE t RENAME TO old", "ALTER TABLE: old left was t"),
        ("ALTER TABLE staging RENAME TO t", "ALTER TABLE: t(id v) was staging", "resync t: rename"),
        ("DROP TABLE old",),
    ]
    play(db, sql_reader, script, tables="t")


def test_a_renamed_root_takes_its_leaves_along(db, sql_reader):
    db.run(PARTITIONED)
    skip_ahead(db)
    script = [
        ("ALTER TABLE t RENAME TO old", "ALTER TABLE: t1 left, t2 left"),
        (
            "ALTER TABLE old RENAME TO t",
            "ALTER TABLE: t1(id v), t2(id v)",
            "resync t1: rename",
            "resync t2: rename",
        ),
    ]
    play(db, sql_reader, script, tables="t", partitions="leaf")


def test_a_rename_that_changes_the_filter_asks_for_a_reload(db, sql_reader):
    db.run("CREATE SCHEMA s; CREATE TABLE t AS SELECT 1 id")
    skip_ahead(db)
    script = [("ALTER TABLE t SET SCHEMA s", "ALTER TABLE: s.t(id) was t", "resync s.t: rename")]
    play(db, sql_reader, script, tables="public.* WHERE (id > 5), s.*")


def test_a_dropped_table_was_in_its_publication(db, sql_reader):
    db.run("CREATE TABLE t (); CREATE TABLE u (); CREATE PUBLICATION p FOR TABLE t")
    skip_ahead(db)
    play(db, sql_reader, [("DROP TABLE t, u", "DROP TABLE: t dropped")], publications="p")


def test_indexes(db, user, reader):
    user.run("CREATE TABLE t (id int NOT NULL)")
    skip_ahead(db)
    script = [
        ("CREATE UNIQUE INDEX CONCURRENTLY i ON t (id)", "CREATE INDEX: t(id)"),
        ("CREATE INDEX j ON t (id)", "CREATE INDEX: t(id)"),
        ("REINDEX TABLE CONCURRENTLY t",),
        ("DROP INDEX CONCURRENTLY j",),
        ("ALTER TABLE t REPLICA IDENTITY USING INDEX i", "ALTER TABLE: t(id)"),
        ("DROP INDEX i", "DROP INDEX: t(id)"),
    ]
    play(user, reader, script)
    assert user.raw.notices == []


def test_dropping_the_identitys_index_concurrently_loses_the_key(db, sql_reader):
    db.run(
        "CREATE TABLE t (id int NOT NULL); CREATE UNIQUE INDEX i ON t (id)",
        "ALTER TABLE t REPLICA IDENTITY USING INDEX i",
    )
    skip_ahead(db)
    play(db, sql_reader, [("DROP INDEX CONCURRENTLY i", "DROP INDEX: t(id)")])


def test_a_table_is_described_as_a_relation_event_would(db, sql_reader):
    db.run("CREATE DOMAIN amount AS numeric(8, 2)")
    for statement in [
        PARTITIONED,
        "ALTER TABLE t ADD a amount, ADD g int GENERATED ALWAYS AS (id + 1) STORED",
        "ALTER TABLE t ALTER v SET NOT NULL, ALTER v TYPE varchar(9)",
        "ALTER TABLE t DROP a",
        "ALTER TABLE t ADD CHECK (id > 0)",
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
    ]:
        db.run(statement)
        with case(statement):
            last = [event for event in sql_reader.events(ddl=True) if event["op"] == "ddl"][-1]
            [table] = last["tables"]
            assert {"op": "relation", **table} == snapshot(db, relations="on")[1]


def test_backfill_is_the_value_of_the_older_rows(db, reader):
    db.run(PARTITIONED, "CREATE TABLE u (id int); INSERT INTO t VALUES (1); INSERT INTO u SELECT 1")
    skip_ahead(db)
    for table in "tu":
        db.run(
            f"ALTER TABLE {table} ADD at timestamptz DEFAULT now(), ADD list int[] DEFAULT '{{1}}'",
            f"ALTER TABLE {table} ALTER list SET DEFAULT '{{2}}', ADD plain int",
        )
    events = reader.changes(ddl=True)
    assert len(events) == 4
    for [table] in (event["tables"] for event in events):
        row = db.value(f"SELECT to_json(r) FROM (SELECT at, list FROM {table['table']}) r")
        assert {c["name"]: c["backfill"] for c in table["columns"] if "backfill" in c} == row


@pytest.mark.database(encoding="LATIN1")
def test_another_encoding(db, reader):
    statements = ["CREATE TABLE größe (maß int)", "DROP TABLE größe"]
    db.run("; ".join(statements))
    events = reader.changes(ddl=True, tables="gr*")
    assert [event["sql"] for event in events] == statements
    assert outline(events) == ["CREATE TABLE: größe(maß)", "DROP TABLE: größe dropped"]
