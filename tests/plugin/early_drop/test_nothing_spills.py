"""A load into a table that is not selected spills nothing, where without `early-drop` it does."""

import pytest

from extension.calls import set_feed
from plugin.early_drop.comparing import (
    LONG,
    WAL2JSON,
    copy,
    create_table,
    measured,
    on_and_off,
    start_here,
)
from plugin.filtering.checks import case
from scripts.scratch.commands import give_to_server

SELECTIONS = [
    {"tables": "wanted"},
    {"exclude_tables": "bulk*"},
    {"publications": "p"},
    {"feed": "f"},
    {**WAL2JSON, "add_tables": "public.wanted"},
    {**WAL2JSON, "filter_tables": "public.bulk,public.bulk_new,public.bulk_0,public.bulk_1"},
]
# The DDL of a transaction and a batch of COPY must fit, and a load is several times as much.
MEMORY = "256kB"
WIDE = "w" * 400
ROWS = f"SELECT n, '{WIDE}' FROM generate_series(1, 1500) n"
TOASTED = f"SELECT n, '{LONG}' FROM generate_series(1, 300) n"
UPSERT = "ON CONFLICT (id) DO UPDATE SET v = excluded.v"
FILLED = f"INSERT INTO bulk {ROWS}"
RENAME_TWICE = "ALTER TABLE bulk RENAME TO away; ALTER TABLE away RENAME TO bulk"
ROW_BY_ROW = f"""DO $$ BEGIN FOR n IN 1..200 LOOP
    BEGIN INSERT INTO bulk VALUES (n, '{WIDE * 4}'); EXCEPTION WHEN unique_violation THEN NULL; END;
    END LOOP; END $$"""
PARTITIONED = """
    CREATE TABLE bulk_parts (id int, v text) PARTITION BY HASH (id);
    CREATE TABLE bulk_0 PARTITION OF bulk_parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE bulk_1 PARTITION OF bulk_parts FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""


def copying(table, value, count):
    return lambda db: copy(db, table, ((n, value) for n in range(count)))


# What comes before the slot, and the load.
LOADS = {
    "insert": (None, FILLED),
    "partitions": (PARTITIONED, f"INSERT INTO bulk_parts {ROWS}"),
    "copy": (None, copying("bulk", WIDE, 1500)),
    "copy into partitions": (PARTITIONED, copying("bulk_parts", WIDE, 1500)),
    "update": (FILLED, "UPDATE bulk SET v = v || '!'"),
    "delete": (f"{FILLED}; ALTER TABLE bulk REPLICA IDENTITY FULL", "DELETE FROM bulk"),
    "toast": (None, f"INSERT INTO bulk {TOASTED}"),
    "toast replaced": (f"INSERT INTO bulk {TOASTED}", "UPDATE bulk SET v = v || '!'"),
    "copy with toast": (None, copying("bulk", LONG, 300)),
    "upsert": (f"{FILLED} WHERE n % 2 = 0", f"{FILLED} {UPSERT}"),
    "upsert with toast": (None, f"INSERT INTO bulk {TOASTED} {UPSERT}"),
    "savepoints": (None, f"SAVEPOINT a; {FILLED}; ROLLBACK TO a; {FILLED}; RELEASE a"),
    "truncate": (None, f"TRUNCATE bulk; {FILLED}"),
    "exception blocks": (None, f"TRUNCATE bulk; {ROW_BY_ROW}"),
    "truncate rolled back": (None, f"SAVEPOINT a; TRUNCATE bulk; {FILLED}; ROLLBACK TO a"),
    "create": (None, f"{create_table('bulk_new')}; INSERT INTO bulk_new {TOASTED}"),
    "rename twice": (None, f"{RENAME_TWICE}; {FILLED}"),
    "create as": (None, f"CREATE TABLE bulk_new AS {ROWS}"),
    "rewrite": (FILLED, "ALTER TABLE bulk ALTER id TYPE bigint"),
    "rewrite with toast": (f"INSERT INTO bulk {TOASTED}", "ALTER TABLE bulk ALTER id TYPE bigint"),
}


@pytest.fixture(autouse=True)
def _tables(db, reader):
    db.run("CREATE EXTENSION walfeed", create_table("wanted"), create_table("bulk"))
    db.run("CREATE PUBLICATION p FOR TABLE wanted")
    set_feed(db, "wanted")
    reader.settings["logical_decoding_work_mem"] = MEMORY


def load_between_wanted_rows(db, load):
    start_here(db)
    db.run("BEGIN", f"INSERT INTO wanted VALUES (1, '{LONG}')")
    load(db) if callable(load) else db.run(load)
    db.run(f"INSERT INTO wanted VALUES (2, '{LONG}')", "COMMIT")


def assert_only_the_control_spills(reader, is_rolled_back=False):
    # From 18, the server itself discards a transaction that it knows to have aborted.
    control_spills = not (is_rolled_back and reader.db.server.major >= 18)
    readings = [{**each, "early_drop": switch} for each in SELECTIONS for switch in (True, False)]
    results = measured(reader, *readings)
    for selection, (on, cost), (off, control) in zip(
        SELECTIONS, results[::2], results[1::2], strict=True
    ):
        with case(selection):
            assert on.events == off.events
            assert on.rows() == [{"id": 1, "v": LONG}, {"id": 2, "v": LONG}]
            assert cost.spilled == 0
            assert (control.spilled > 0) == control_spills


@pytest.mark.parametrize("kind", LOADS)
def test_each_kind_of_load_under_each_way_of_selecting(db, reader, kind):
    before, load = LOADS[kind]
    if before:
        db.run(before)
    load_between_wanted_rows(db, load)
    assert_only_the_control_spills(reader, is_rolled_back=kind == "truncate rolled back")


def test_a_load_that_was_rolled_back_with_its_file_long_ago(db, reader):
    start_here(db)
    db.run("BEGIN", "TRUNCATE bulk", FILLED, "ROLLBACK", "VACUUM pg_class")
    db.run(*(f"INSERT INTO wanted VALUES ({n}, '{LONG}')" for n in (1, 2)))
    assert_only_the_control_spills(reader, is_rolled_back=True)


def test_hundreds_of_partitions_that_are_truncated_and_filled(db, reader):
    reader.settings["logical_decoding_work_mem"] = "1MB"
    partition = "CREATE TABLE bulk_{0} PARTITION OF bulk_parts FOR VALUES IN ({0})"
    db.run("CREATE TABLE bulk_parts (part int) PARTITION BY LIST (part)")
    db.run(*map(partition.format, range(400)))
    load = "INSERT INTO bulk_parts SELECT n % 400 FROM generate_series(1, 30000) n"
    load_between_wanted_rows(db, f"TRUNCATE bulk_parts; {load}")
    sent, cost, control = on_and_off(reader, tables="wanted")
    assert sent.ids() == [1, 2]
    assert cost.spilled == 0 < control.spilled


def test_another_tablespace(db, reader):
    folder = db.server.folder / db.name
    folder.mkdir()
    give_to_server(folder)
    db.run(f"CREATE TABLESPACE {db.name} LOCATION '{folder}'")
    try:
        db.run(*(f"ALTER TABLE {each} SET TABLESPACE {db.name}" for each in ("bulk", "wanted")))
        load_between_wanted_rows(db, FILLED)
        assert_only_the_control_spills(reader)
    finally:
        db.run("ROLLBACK", "DROP TABLE bulk, wanted", f"DROP TABLESPACE {db.name}")


def test_a_load_is_not_streamed_either(db, reader):
    start_here(db)
    db.run(f"INSERT INTO bulk {TOASTED}", "INSERT INTO wanted VALUES (1)")
    sent, cost, control = on_and_off(reader, tables="wanted", streaming=True)
    assert sent.ids() == [1]
    assert cost.spilled == cost.streamed == 0 < control.streamed


def test_wanted_rows_are_still_streamed_after_values_were_freed(db, reader):
    """The server streams no transaction that it thinks is in the middle of a row."""
    start_here(db)
    db.run("BEGIN", f"INSERT INTO bulk {TOASTED}")
    db.run(f"SELECT pg_logical_emit_message(true, 'p', v) FROM ({ROWS}) rows (id, v)", "COMMIT")
    [(_, cost)] = measured(reader, {"tables": "wanted", "streaming": True})
    assert cost.spilled == 0 < cost.streamed
