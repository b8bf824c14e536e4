"""The option publications, beyond what test_against_pgoutput.py draws at random."""

import pytest

from plugin.filtering import pgoutput
from plugin.filtering.checks import case, ids, refused, sent


def test_a_publication_is_read_as_of_each_change(db, reader):
    db.run("CREATE TABLE t (id int); CREATE PUBLICATION p")
    for number, alteration in enumerate(
        [
            "SELECT",
            "ALTER PUBLICATION p ADD TABLE t",
            "ALTER PUBLICATION p SET (publish = 'truncate')",
            "ALTER PUBLICATION p SET (publish = 'insert')",
            "ALTER PUBLICATION p DROP TABLE t",
            "DROP PUBLICATION p; CREATE PUBLICATION p FOR ALL TABLES",
            "ALTER PUBLICATION p RENAME TO q; CREATE PUBLICATION p",
        ]
    ):
        db.run(f"{alteration}; INSERT INTO t VALUES ({number})")
    assert ids(reader, publications="p") == [1, 3, 5]


@pytest.mark.since(15)
def test_a_running_reader_follows_filters_lists_and_schemas(db, walsender):
    db.run("CREATE SCHEMA s; CREATE TABLE t (id int, a int); CREATE PUBLICATION p")
    with walsender.stream(publications="p") as stream:
        for alteration, table, expected in [
            ("ALTER PUBLICATION p SET TABLE t (id) WHERE (id = 1)", "t", [{"id": 1}]),
            ("ALTER PUBLICATION p SET TABLE t (a) WHERE (id = 2)", "t", [{"a": 20}]),
            ("ALTER PUBLICATION p SET TABLES IN SCHEMA s", "t", []),
            ("ALTER TABLE t DROP a; ALTER TABLE t SET SCHEMA s", "s.t", [{"id": 1}, {"id": 2}]),
            ("ALTER PUBLICATION p DROP TABLES IN SCHEMA s", "s.t", []),
        ]:
            rows = "(1, 10), (2, 20)" if table == "t" else "(1), (2)"
            db.run(alteration, f"INSERT INTO {table} VALUES {rows}")
            with case(alteration):
                assert [event["new"] for event in stream.events() if "new" in event] == expected


def test_a_missing_publication_is_an_error_with_a_way_past(db, reader):
    db.run(
        "CREATE TABLE t (id int); INSERT INTO t VALUES (1)",
        'CREATE PUBLICATION "Läte" FOR TABLE t; CREATE PUBLICATION empty',
        "INSERT INTO t VALUES (2)",
    )
    assert "missing-names" in refused(reader, "42704", "Läte", publications='"Läte"').hint
    assert ids(reader, publications=' EMPTY,\r\n"Läte",', missing_names="ignore") == [2]
    assert ids(reader, publications="Läte", missing_names="ignore") == []


@pytest.mark.since(15)
def test_publications_and_the_other_options_narrow_one_another(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int); CREATE TABLE u (id int)",
        "CREATE PUBLICATION p FOR TABLE t (id, a) WHERE (id > 1) WITH (publish = 'insert, delete')",
        "INSERT INTO t SELECT n, n, n FROM generate_series(1, 3) n; INSERT INTO u VALUES (2)",
        "UPDATE t SET a = 0; DELETE FROM t; SELECT pg_logical_emit_message(true, 'p', '')",
    )
    tables = "* (id, b) WHERE (id < 3)"
    insert, delete = ("insert", "t", {"id": 2}), ("delete", "t", {"id": 2})
    assert sent(reader, publications="p", tables=tables) == [insert, delete]
    assert sent(reader, publications="p", tables=tables, actions="update, delete") == [delete]
    assert sent(reader, publications="p", exclude_tables="t") == []
    refused(reader, "42P10", "key", publications="p", tables="t EXCEPT (id)")


@pytest.mark.since(15)
def test_column_lists_must_agree(db, reader):
    db.run(
        "CREATE TABLE t (id int, a int)",
        "CREATE PUBLICATION narrow FOR TABLE t (id); CREATE PUBLICATION wide FOR TABLE t (a, id)",
        "CREATE PUBLICATION unlisted FOR TABLE t",
        "INSERT INTO t VALUES (1, 2)",
    )
    for names in ("narrow, wide", "narrow, unlisted"):
        refused(reader, "0A000", "column lists", "public.t", publications=names)
    assert reader.new_rows(publications="wide, unlisted") == [{"id": 1, "a": 2}]


@pytest.mark.since(15)
def test_the_name_is_pgoutputs_unless_partitions_is_leaf(db, reader):
    db.run(
        "CREATE TABLE root (id int, a int) PARTITION BY LIST (id)",
        "CREATE TABLE leaf (a int, id int); ALTER TABLE root ATTACH PARTITION leaf DEFAULT",
        "CREATE PUBLICATION own FOR TABLE root",
        "CREATE PUBLICATION via FOR TABLE root (id) WHERE (a = 20)"
        " WITH (publish_via_partition_root)",
        "INSERT INTO root VALUES (1, 10), (2, 20)",
    )
    assert [table for _, table, _ in sent(reader, publications="own")] == ["leaf", "leaf"]
    assert sent(reader, publications="via") == [("insert", "root", {"id": 2})]
    assert sent(reader, publications="via", partitions="leaf") == [("insert", "leaf", {"id": 2})]


def test_generated_columns_go_out_as_in_pgoutput(db, reader):
    oracle = db.create_slot(f"{db.slot}_oracle", "pgoutput")
    db.run("CREATE TABLE t (id int, stored int GENERATED ALWAYS AS (id + 1) STORED)")
    publications = {"plain": ("", ["id"])}
    if db.server.major >= 18:
        db.run("ALTER TABLE t ADD virtual int GENERATED ALWAYS AS (id + 2) VIRTUAL")
        publications |= {
            "flagged": ("WITH (publish_generated_columns = stored)", ["id", "stored"]),
            "listed": ("(stored)", ["stored"]),
            "both_": ("(id) WITH (publish_generated_columns = stored)", ["id"]),
        }
    for name, (clause, _) in publications.items():
        db.run(f"CREATE PUBLICATION {name} FOR TABLE t {clause}")
    db.run("INSERT INTO t VALUES (1)")
    for name, (_, columns) in publications.items():
        [expected] = pgoutput.peek(db, oracle, name)
        assert list(expected["new"]) == columns
        assert reader.new_rows(peek=True, publications=name, values="text") == [expected["new"]]
    if db.server.major >= 18:
        refused(reader, "0A000", "column lists", publications="plain, flagged")


def test_a_generated_key_that_is_not_published_does_not_stop_the_feed(db, reader):
    if db.server.major >= 18:
        pytest.skip("the server refuses the update")
    db.run(
        "CREATE TABLE t (a int, id int GENERATED ALWAYS AS (a + 1) STORED PRIMARY KEY)",
        "CREATE PUBLICATION p FOR TABLE t",
        "INSERT INTO t VALUES (1); UPDATE t SET a = 2",
    )
    assert sent(reader, publications="p") == [("insert", "t", {"a": 1}), ("update", "t", {"a": 2})]


def test_inheritance_children_are_published_one_by_one(db, reader):
    db.run(
        "CREATE TABLE parent (id int); CREATE TABLE early () INHERITS (parent)",
        "CREATE PUBLICATION p FOR TABLE parent WITH (publish_via_partition_root)",
        "CREATE TABLE late () INHERITS (parent)",
        "INSERT INTO early VALUES (1); INSERT INTO late VALUES (2)",
    )
    for partitions in ("root", "inherited"):
        events = sent(reader, publications="p", partitions=partitions)
        assert events == [("insert", "early", {"id": 1})]


@pytest.mark.since(15)
def test_a_very_long_filter(db, reader):
    texts = db.value(
        "SELECT string_agg(quote_literal(md5(n::text)), ',') FROM generate_series(1, 900) n"
    )
    db.run(
        "CREATE TABLE t (id int, code text)",
        f"CREATE PUBLICATION p FOR TABLE t WHERE (code IN ({texts}))",
        "INSERT INTO t VALUES (1, md5('900')), (2, md5('901'))",
        "ALTER PUBLICATION p SET TABLE t",
        "VACUUM pg_publication_rel",
    )
    assert ids(reader, publications="p") == [1]
