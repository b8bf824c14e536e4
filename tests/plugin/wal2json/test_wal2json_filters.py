"""walfeed's own selection, under wal2json's formats."""

import pytest

from plugin.wal2json.twins import records, values
from support import raises_sqlstate

EVERY_DETAIL = {f"include_{name}": True for name in ("pk", "default", "not_null", "type_oids")}


def summary(reader, **options):
    return [(record["action"], record.get("table")) for record in records(reader, **options)]


def test_a_row_enters_and_leaves_a_filter(db, drop_in):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, region text, large text)",
        "ALTER TABLE t REPLICA IDENTITY FULL, ALTER large SET STORAGE EXTERNAL",
        "INSERT INTO t VALUES (1, 'west', repeat('x', 3000))",
        "UPDATE t SET region = 'east'",
        "UPDATE t SET id = 2",
        "UPDATE t SET region = 'west'",
    )
    entered, stayed, left = records(drop_in, tables="t WHERE (region = 'east' AND large <> '')")
    assert [each["action"] for each in (entered, stayed, left)] == ["I", "U", "D"]
    assert values(entered["columns"]) == {"id": 1, "region": "east", "large": "x" * 3000}
    assert values(stayed["columns"]) == {"id": 2, "region": "east"}
    assert "identity" not in entered and "columns" not in left
    assert values(left["identity"])["region"] == "east"


def test_a_filter_outside_the_identity_stops_unless_upserting(db, drop_in):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1)")
    db.run("UPDATE t SET n = 2")
    with raises_sqlstate("42P10", "replica identity"):
        records(drop_in, tables="t WHERE (n = 1)")
    _, left = records(drop_in, tables="t WHERE (n = 1)", filter_mode="upsert")
    assert (left["action"], values(left["identity"])) == ("D", {"id": 1})


@pytest.mark.parametrize("version", [1, 2])
def test_what_is_hidden_appears_nowhere(db, drop_in, version):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, secret text DEFAULT 'secret',"
        " card numeric NOT NULL DEFAULT 987654321, pin text NOT NULL DEFAULT 'secret')",
        "CREATE MATERIALIZED VIEW v AS SELECT id, pin FROM t; CREATE UNIQUE INDEX ON v (id)",
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t VALUES (1); REFRESH MATERIALIZED VIEW CONCURRENTLY v",
        "UPDATE t SET id = 2; DELETE FROM t; SELECT pg_logical_emit_message(true, 'p', 'secret')",
    )
    tables = "*.*, t EXCEPT (secret) MASK (card last4, pin null)"
    frames = drop_in.frames(tables=tables, format_version=version, **EVERY_DETAIL)
    output = b"".join(frame.payload for frame in frames)
    assert output.count(b'"****4321"') == 4
    assert b"secret" not in output and b"98765" not in output and b"numeric" not in output


def test_a_part_of_a_primary_key_is_not_named(db, drop_in):
    db.run("CREATE TABLE t (a int, b int, PRIMARY KEY (a, b))", "INSERT INTO t VALUES (1, 2)")
    with raises_sqlstate("42P10", "key"):
        records(drop_in, tables="t (a)")
    [record] = records(drop_in, tables="t (a)", actions="insert", include_pk=True)
    assert (values(record["columns"]), record["pk"]) == ({"a": 1}, [])


def test_both_kinds_of_option_narrow_one_another(db, drop_in):
    for table in "abc":
        db.run(f"CREATE TABLE {table} (n int)", f"INSERT INTO {table} VALUES (1)")
    db.run("SELECT pg_logical_emit_message(true, 'p', '')")
    options = {"tables": "a, b", "add_tables": "*.b, *.c"}
    assert summary(drop_in, peek=True, **options) == [("I", "b")]
    assert summary(drop_in, add_msg_prefixes="p", **options) == [("I", "b"), ("M", None)]


def test_a_feed_applies_from_its_commit(db, drop_in):
    db.run(
        "CREATE EXTENSION walfeed; CREATE TABLE t (n int)",
        "INSERT INTO walfeed.feeds VALUES ('f', 't WHERE (n = 1)')",
        "INSERT INTO t VALUES (1), (2)",
        "UPDATE walfeed.feeds SET tables = 't WHERE (n = 4)'",
        "INSERT INTO t VALUES (1), (4)",
    )
    assert [values(each["columns"])["n"] for each in records(drop_in, feed="f")] == [1, 4]


def test_partitions_go_by_their_own_names_unless_asked(db, drop_in):
    db.run(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)",
        "CREATE TABLE leaf PARTITION OF p DEFAULT",
        "CREATE PUBLICATION own FOR TABLE p",
        "CREATE PUBLICATION rooted FOR TABLE p WITH (publish_via_partition_root)",
        "INSERT INTO p VALUES (1)",
        "TRUNCATE p",
        "TRUNCATE leaf",
    )
    as_leaf = [("I", "leaf"), ("T", "p"), ("T", "leaf"), ("T", "leaf")]
    assert summary(drop_in, peek=True, tables="p") == as_leaf
    assert summary(drop_in, peek=True, publications="own")[0] == ("I", "leaf")
    assert summary(drop_in, peek=True, publications="rooted") == [("I", "p"), ("T", "p")]
    assert summary(drop_in, partitions="root") == [("I", "p"), ("T", "p")]
    assert 'a part of table "public.p" was truncated' in db.log()


def test_a_native_option_says_where_it_belongs(drop_in):
    with raises_sqlstate("22023", 'option "streaming" = "on" is unknown') as error:
        drop_in.frames(streaming=True)
    assert '"walfeed"' in error.hint
