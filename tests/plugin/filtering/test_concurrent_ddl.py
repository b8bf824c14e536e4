"""DDL that takes no strong lock commits while a transaction that writes the table is open."""

import pytest


def overlap(db, statement, writes_after):
    """Row 1 comes before the statement, and rows 2 and 3 after it."""
    writer = db.connect()
    writer.run("BEGIN", "INSERT INTO t VALUES (1)")
    # Enough to be streamed, where that is on.
    writer.run("INSERT INTO public.noise SELECT generate_series(1, 2000)")
    db.run(statement)
    if writes_after:
        writer.run("INSERT INTO t VALUES (2)")
    writer.run("COMMIT")
    db.run("INSERT INTO t VALUES (3)")
    return [2, 3] if writes_after else [3]


@pytest.fixture(autouse=True)
def _table(db):
    db.run("CREATE TYPE mood AS ENUM ('old'); CREATE TABLE t (id int, m mood DEFAULT 'old')")
    db.run("CREATE TABLE noise (a int)")


both_orders = pytest.mark.parametrize("writes_after", [False, True])


@both_orders
@pytest.mark.parametrize("streaming", [False, True])
def test_a_table_enters_a_publication(db, reader, writes_after, streaming):
    reader.settings["logical_decoding_work_mem"] = "64kB"
    db.run("CREATE PUBLICATION p")
    later = overlap(db, "ALTER PUBLICATION p ADD TABLE t", writes_after)
    rows = reader.new_rows(publications="p", streaming=streaming, early_drop=not streaming)
    assert [row["id"] for row in rows] == later


@both_orders
def test_a_table_leaves_a_publication(db, reader, writes_after):
    db.run("CREATE PUBLICATION p FOR TABLE t")
    overlap(db, "ALTER PUBLICATION p DROP TABLE t", writes_after)
    assert [row["id"] for row in reader.new_rows(publications="p")] == [1]


@both_orders
def test_a_label_is_renamed(db, reader, writes_after):
    later = overlap(db, "ALTER TYPE mood RENAME VALUE 'old' TO 'new'", writes_after)
    assert [row["id"] for row in reader.new_rows(tables="t") if row["m"] == "new"] == later


@both_orders
def test_a_schema_is_renamed(db, reader, writes_after):
    db.run("CREATE SCHEMA old; ALTER TABLE t SET SCHEMA old")
    db.run(f"ALTER DATABASE {db.name} SET search_path = old, new", "SET search_path = old, new")
    later = overlap(db, "ALTER SCHEMA old RENAME TO new", writes_after)
    assert [row["id"] for row in reader.new_rows(tables="new.*")] == later
