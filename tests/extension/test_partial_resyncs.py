"""Under `load-details`, a `resync` says which rows it concerns, where it can."""

import pytest

NOTHING = {"added": [], "removed": []}


@pytest.fixture(autouse=True)
def _capture(db):
    db.run("CREATE EXTENSION IF NOT EXISTS walfeed", "SELECT walfeed.capture_ddl(true)")


def partials(reader, **options):
    events = reader.events(ddl="on", load_details="on", **options)
    return [event.get("partial") for event in events if event["op"] == "resync"]


@pytest.mark.parametrize(
    ("old", "change", "keeps_values"),
    [
        ("int", "bigint", True),
        ("bigint", "int USING v", True),
        ("int", "numeric(20) USING v::numeric(20), ALTER v SET NOT NULL", True),
        ("numeric(9,2)", "numeric(7,2)", True),
        ("numeric(9,2)", "numeric(9,3)", False),
        ("int", "numeric(9,2)", False),
        ("numeric(9,2)", "int", False),
        ("real", "float8", False),
        ("int", "bigint USING v * 100", False),
        ("int", "bigint USING other", False),
        ("int", "bigint USING v::bool::int", False),
        ("int", "bigint, ADD added int DEFAULT 1", False),
    ],
)
def test_a_change_of_type(db, sql_reader, old, change, keeps_values):
    db.run(f"CREATE TABLE t (v {old}, other int)", "INSERT INTO t VALUES (2.1, 3)")
    texts = "SELECT (t.*)::text FROM t"
    before = db.value(texts)
    db.run(f"ALTER TABLE t ALTER v TYPE {change}")
    assert (db.value(texts) == before) == keeps_values
    assert partials(sql_reader) == [NOTHING if keeps_values else None]


@pytest.mark.parametrize("options", [{"values": "safe"}, {"tables": "t WHERE (v / 2 = 1)"}])
def test_a_change_of_type_that_an_option_makes_a_difference(db, reader, options):
    db.run("CREATE TABLE t (v int)", "ALTER TABLE t ALTER v TYPE numeric")
    assert partials(reader, **options) == [None]


def partitioned(db):
    db.run(
        "CREATE TABLE t (k text, n int) PARTITION BY LIST (k)",
        "CREATE TABLE a PARTITION OF t FOR VALUES IN ('a', NULL) PARTITION BY RANGE (n)",
        "CREATE TABLE low PARTITION OF a FOR VALUES FROM (MINVALUE) TO (5)",
        "CREATE TABLE high PARTITION OF a FOR VALUES FROM (5) TO (9)",
        "INSERT INTO t VALUES ('a', 1)",
    )


def test_partitions_at_two_levels(db, reader):
    partitioned(db)
    low = [
        {"range": {"column": "n", "from": None, "to": "5"}},
        {"list": {"column": "k", "values": ["a", None]}},
    ]
    db.run(
        "ALTER TABLE t DETACH PARTITION a",
        "ALTER TABLE t ATTACH PARTITION a FOR VALUES IN ('a', NULL)",
        "DROP TABLE high",
        "TRUNCATE a",
    )
    added = NOTHING | {"added": [db.value("SELECT 'low'::regclass::oid")]}
    removed = NOTHING | {"removed": [low]}
    assert partials(reader, tables="t") == [removed, added, NOTHING, removed]


@pytest.mark.parametrize("rules", ["t (n)", "t MASK (k last4)", "t WHERE (k = 'b')", "t, lo* (n)"])
def test_a_bound_shows_nothing_that_the_selection_hides(db, reader, rules):
    partitioned(db)
    db.run("TRUNCATE low", "INSERT INTO t VALUES ('a', 1)", "DROP TABLE low")
    assert partials(reader, tables=rules) == [None, None]
