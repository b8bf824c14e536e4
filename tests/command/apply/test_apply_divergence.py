"""Whatever could silently leave the copy wrong must end in correct data or in an error."""

import pytest

from command.apply.applying import prepare_source

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2)); INSERT INTO t VALUES (1, 1)"
ORDERS = """CREATE TABLE orders (id int PRIMARY KEY, region text, n int);
            ALTER TABLE orders REPLICA IDENTITY FULL"""


def region(name):
    return "-o", f"tables=* WHERE (region = '{name}')"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("ALTER TABLE t ALTER n TYPE numeric", "became numeric"),
        ("ALTER TABLE t DROP n, ADD n numeric(5, 2)", 'column "n"'),
        ("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2))", "was replaced"),
    ],
    ids=["type", "column", "table"],
)
def test_without_ddl_a_new_meaning_of_a_name_stops_it(source, target, make_apply, change, words):
    source.run(TABLE)
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    source.run(change, "INSERT INTO t VALUES (2, 1.239)")
    assert words in apply.fails()
    apply.run("--reload", "t")
    apply.assert_copied("t")


def test_without_ddl_a_type_can_be_changed_by_hand(source, target, make_apply):
    source.run(TABLE)
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    for db in (source, target):
        db.run("ALTER TABLE t ALTER n TYPE numeric")
    source.run("INSERT INTO t VALUES (2, 1.239)")
    assert apply.run() == ""
    apply.assert_copied("t")


def test_a_row_that_moves_between_sources_is_not_lost(source, target, make_apply, make_db):
    east, west = source, prepare_source(make_db())
    east.run(ORDERS, "INSERT INTO orders VALUES (1, 'east')")
    west.run(ORDERS)
    flags = "--snapshot", "--on-conflict", "upsert"
    from_east = make_apply(east, target, *flags, *region("east"))
    from_west = make_apply(west, target, *flags, *region("west"))
    from_east.run()
    from_west.run()
    east.run("UPDATE orders SET n = 1", "DELETE FROM orders")
    west.run("INSERT INTO orders VALUES (1, 'west')")
    assert "another source's" in from_west.fails()
    from_east.run()
    from_west.run()
    from_west.assert_copied("orders")
    east.run("INSERT INTO orders VALUES (2, 'east')")
    from_east.run()
    target.run("UPDATE orders SET region = 'west'")
    east.run("DELETE FROM orders")
    from_east.run()
    assert target.column("SELECT id FROM orders ORDER BY id") == [1, 2]


@pytest.mark.parametrize("change", ["TRUNCATE orders", "DROP TABLE orders"])
def test_a_source_that_has_not_written_keeps_its_rows(source, target, make_apply, make_db, change):
    east, west = source, prepare_source(make_db())
    for db in (east, west, target):
        db.run(ORDERS)
    target.run("INSERT INTO orders VALUES (1, 'east'), (2, 'west')")
    from_east = make_apply(east, target, "--create", "-o", "ddl", *region("east"))
    from_east.run()
    make_apply(west, target, "--create", *region("west")).run()
    east.run(change)
    from_east.run()
    assert target.column("SELECT id FROM orders") == [2]


@pytest.mark.parametrize("flag", ["--snapshot", "--create"])
def test_a_slot_that_another_has_read_is_refused(source, target, make_apply, flag):
    source.run(TABLE)
    target.run("CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2))")
    apply = make_apply(source, target)
    apply.run(flag)
    source.run("INSERT INTO t VALUES (2)")
    source.rows("SELECT FROM pg_logical_slot_get_changes(%s, NULL, NULL)", apply.slot)
    source.run("INSERT INTO t VALUES (3)")
    assert "the slot has moved past" in apply.fails(flag)
    source.drop_slot(apply.slot)
    apply.run("--snapshot", "--on-conflict", "upsert")
    apply.assert_copied("t")


def test_a_snapshot_is_not_passed_over_for_a_target_that_never_had_one(source, apply):
    source.run(TABLE)
    source.rows("SELECT FROM pg_create_logical_replication_slot(%s, 'walfeed')", apply.slot)
    assert "never loaded" in apply.fails()


def test_a_first_load_does_not_double_the_rows_of_a_table_without_a_key(source, target, apply):
    for db in (source, target):
        db.run("CREATE TABLE t AS SELECT 1 AS id")
    assert "has no key" in apply.fails()
    target.run("DELETE FROM t")
    apply.run()
    apply.assert_copied("t")


def test_filtered_sources_can_share_a_table_without_a_key(source, target, make_apply):
    source.run("CREATE TABLE t AS SELECT 'east' AS region")
    target.run("CREATE TABLE t AS SELECT 'west' AS region")
    make_apply(source, target, "--snapshot", *region("east")).run()
    assert target.column("SELECT region FROM t ORDER BY 1") == ["east", "west"]


def test_a_last_column_that_is_renamed_into_the_selection_is_loaded(source, target, make_apply):
    source.run("CREATE TABLE t (id int PRIMARY KEY, c text); INSERT INTO t VALUES (1, 'v')")
    options = "-o", "ddl", "-o", "tables=t (id, x)", "-o", "missing-names=ignore"
    apply = make_apply(source, target, "--snapshot", *options)
    apply.run()
    source.run("ALTER TABLE t RENAME c TO x")
    apply.run()
    apply.assert_copied("t")
