"""Decoding never waits for a lock that a prepared transaction holds."""

import pytest

from plugin.streaming.consumer import committed
from plugin.streaming.steps import fill, only

pytestmark = pytest.mark.database(two_phase=True)


def read_while_prepared(db, reader, *statements, **options):
    """The rows, which must equal those that a plain slot gives after the commit."""
    plain = type(reader)(db, db.create_slot("plain"))
    reader.settings = {"lock_timeout": "2s"}  # Turns an endless wait into a failure.
    db.run("BEGIN", *statements, "PREPARE TRANSACTION 'g'")
    assert db.rows("SELECT FROM pg_locks WHERE pid IS NULL AND mode = 'AccessExclusiveLock'")
    events = reader.events(relations=True, **options)
    db.run("COMMIT PREPARED 'g'")
    expected = committed(plain.events(**{**options, "streaming": False}))
    assert committed(events + reader.events(), relations=True) == expected
    return only(expected, "insert", "update", "delete")


@pytest.mark.parametrize(
    "options",
    [
        {"tables": "t (a, s) WHERE (a > 0)"},
        {"tables": "* MASK (s last4)", "partitions": "leaf", "streaming": True},
        {"publications": "everything", "include": "key"},
    ],
    ids=["filter", "streamed", "publication"],
)
def test_tables_parents_and_indexes(db, reader, options):
    db.run(
        """CREATE TABLE t (a int PRIMARY KEY, s text) PARTITION BY LIST (a);
           CREATE TABLE leaf PARTITION OF t DEFAULT; ALTER TABLE t ALTER s SET STORAGE EXTERNAL;
           CREATE PUBLICATION everything FOR ALL TABLES"""
    )
    statements = [
        "TRUNCATE t",
        fill(),
        "UPDATE t SET s = repeat('x', 5000) WHERE a = 1",
        "REINDEX TABLE leaf",
        "ALTER TABLE t ADD b int",
        "CLUSTER leaf USING leaf_pkey",
        "DELETE FROM t WHERE a = 1",
    ]
    *_, update, delete = read_while_prepared(db, reader, *statements, **options)
    assert update["key"] == delete["key"] == {"a": 1}


ROW_TYPES = {
    "row": ("", "part", "ROW(1)"),
    "array": ("", "part[]", "ARRAY[ROW(1)::part]"),
    "domain": ("CREATE DOMAIN whole AS part", "whole", "ROW(1)::part"),
    "nested": ("CREATE TYPE nest AS (p part)", "nest", "ROW(ROW(1)::part)"),
    "range": (
        "CREATE TYPE span AS RANGE (subtype = part)",
        "span",
        "span(ROW(1)::part, ROW(2)::part)",
    ),
    "multirange": (
        "CREATE TYPE span AS RANGE (subtype = part, multirange_type_name = spans)",
        "spans",
        "spans(span(ROW(1)::part, ROW(2)::part))",
    ),
}


@pytest.mark.parametrize("values", ["json", "text"])
@pytest.mark.parametrize("case", ROW_TYPES)
def test_the_table_behind_a_row_type(db, walsender, case, values):
    definition, column_type, value = ROW_TYPES[case]
    db.run(f"CREATE TABLE part (n int); {definition}; CREATE TABLE t (v {column_type})")
    statements = [f"INSERT INTO t VALUES ({value})", "ALTER TABLE part ADD extra int"]
    [row] = read_while_prepared(db, walsender, *statements, values=values)
    assert "1" in str(row["new"]["v"])


def test_a_row_type_under_a_mask(db, walsender):
    db.run("CREATE TABLE part (n int); CREATE TABLE t (v part)")
    statements = ["INSERT INTO t VALUES (ROW(12345))", "LOCK part"]
    [row] = read_while_prepared(db, walsender, *statements, tables="t MASK (v last4)")
    assert row["new"] == {"v": "****345)"}


@pytest.mark.database(two_phase=True)
def test_the_table_of_feeds(db, reader):
    db.run(
        "CREATE EXTENSION walfeed; CREATE TABLE t (a int)",
        "INSERT INTO walfeed.feeds VALUES ('f', 't')",
        """BEGIN; LOCK walfeed.feeds; REINDEX TABLE walfeed.feeds;
           UPDATE walfeed.feeds SET tables = 't WHERE (a > 1)';
           INSERT INTO t VALUES (1), (2); PREPARE TRANSACTION 'g'""",
    )
    reader.settings = {"lock_timeout": "2s"}
    assert reader.new_rows(feed="f") == [{"a": 2}]
