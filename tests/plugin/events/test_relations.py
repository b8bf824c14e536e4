"""`relation` events."""

import pytest

from support import ops


def types(relation):
    return [column["type"] for column in relation["columns"]]


def test_the_description_matches_the_catalog(db, reader):
    db.run(
        """CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('calm');
           CREATE DOMAIN code AS varchar(5); CREATE DOMAIN short_code AS code;
           CREATE TABLE t (id int8 PRIMARY KEY, gone int, price numeric(8,2) NOT NULL, c short_code,
                           m s.mood[], z timestamptz(3), g int8 GENERATED ALWAYS AS (id) STORED);
           ALTER TABLE t DROP gone""",
        "INSERT INTO t (id, price) VALUES (1, 2)",
        "SET search_path = pg_catalog",
    )
    reader.settings = {"search_path": "s, public", "quote_all_identifiers": "on"}
    relation, _ = reader.changes(relations=True)
    columns = relation.pop("columns")
    table_id = db.value("SELECT 'public.t'::regclass::oid")
    assert relation == {"op": "relation", "schema": "public", "table": "t", "table_id": table_id}

    fields = ("name", "attnum", "type", "key", "nullable", "generated")
    assert [tuple(column[field] for field in fields) for column in columns] == db.rows(
        """SELECT attname, attnum, format_type(atttypid, atttypmod), attname = 'id',
                  NOT attnotnull, attgenerated <> ''
           FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY 2""",
        table_id,
    )
    assert columns[2]["base_type"] == "character varying(5)"


def test_sent_once_before_each_tables_first_row(db, reader):
    db.run("CREATE TABLE a (n int); CREATE TABLE b (n int)")
    db.run("INSERT INTO a VALUES (1), (2)", "INSERT INTO b VALUES (1); INSERT INTO a VALUES (3)")
    assert [(event["op"], event.get("table")) for event in reader.events(relations=True)] == [
        ("begin", None),
        ("relation", "a"),
        ("insert", "a"),
        ("insert", "a"),
        ("commit", None),
        ("begin", None),
        ("relation", "b"),
        ("insert", "b"),
        ("insert", "a"),
        ("commit", None),
    ]
    # A new reader has heard nothing yet.
    db.run("DELETE FROM b")
    assert ops(reader.changes(relations=True)) == ["relation", "delete"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("ALTER TABLE t ALTER v TYPE int8 USING v * 100", ["bigint", "s.mood"]),
        ("ALTER TABLE t ADD extra date", ["integer", "s.mood", "date"]),
        ("ALTER TYPE s.mood RENAME TO temper", ["integer", "s.temper"]),
        ("ALTER SCHEMA s RENAME TO z", ["integer", "z.mood"]),
    ],
)
def test_sent_again_after_the_shape_changes(db, reader, change, expected):
    db.run("CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM (); CREATE TABLE t (v int, m s.mood)")
    db.run("INSERT INTO t VALUES (1)", change, "INSERT INTO t VALUES (2)")
    events = reader.changes(relations=True)
    assert ops(events) == ["relation", "insert"] * 2
    assert [types(event) for event in events[::2]] == [["integer", "s.mood"], expected]
    assert events[0]["table_id"] == events[2]["table_id"]
