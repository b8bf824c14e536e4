"""The table "Still buffered" of large-transactions.md: what is kept, and that it is no more."""

import pytest

from extension.calls import set_feed
from plugin.early_drop.comparing import (
    LONG,
    MUCH_DDL,
    NARROW,
    copy,
    create_table,
    measured,
    on_and_off,
    start_here,
)
from plugin.streaming.steps import fill


@pytest.fixture
def reader(db, sql_reader):
    db.run(create_table("wanted"), create_table("bulk"))
    start_here(db)
    return sql_reader


def rows_replayed(reader, **options):
    """In a log whose rows are all of one size, with no DDL. There is room for all of them."""
    reader.settings["logical_decoding_work_mem"] = "64MB"
    _, cost, control = on_and_off(reader, **options)
    return cost.replayed * reader.db.value("SELECT count(*) FROM bulk") / control.replayed


def test_rows_that_a_filter_holds_back(db, reader):
    db.run("CREATE PUBLICATION p FOR TABLE bulk WITH (publish = 'delete')")
    start_here(db)
    db.run(fill("bulk"))
    readings = [
        {"tables": "bulk WHERE (id < 0)"},
        {"tables": "bulk", "actions": "delete"},
        {"publications": "p"},
    ]
    for sent, cost in measured(reader, *readings):
        assert sent.events == [] and cost.spilled > 0


def test_one_row_after_the_start_and_with_a_feed_one_of_each_transaction(db, reader):
    db.run("CREATE EXTENSION walfeed")
    set_feed(db, "wanted")
    start_here(db)
    db.run(fill("bulk", 1, 100), fill("bulk", 101, 100))
    db.run("BEGIN", fill("bulk", 201, 100), "SAVEPOINT s", fill("bulk", 301, 100), "COMMIT")
    assert rows_replayed(reader, tables="wanted") == 1
    assert rows_replayed(reader, feed="f") == 3


def test_values_that_have_spilled_stay_and_reach_no_other_row(db, reader):
    db.run(NARROW, "INSERT INTO bulk VALUES (0)", "BEGIN")
    db.run("INSERT INTO bulk VALUES (1, repeat('x', 100000))")
    db.run("INSERT INTO narrow VALUES (1)")
    copy(db, "bulk", [(2, LONG * 30), (3, LONG)])
    db.run(f"INSERT INTO wanted VALUES (1, '{LONG}')", fill("bulk", 10, 10000), "COMMIT")
    sent, cost, control = on_and_off(reader, tables="wanted, narrow")
    assert sent.rows() == [{"id": 1}, {"id": 1, "v": LONG}]
    assert 0 < cost.spilled < control.spilled / 4


def test_a_transaction_that_spills_between_its_ddl_and_its_load_is_not_affected(db, reader):
    reader.settings["logical_decoding_work_mem"] = "256kB"
    db.run("BEGIN", "TRUNCATE bulk", fill("wanted", 1, 2200), fill("bulk", 1, 20000))
    db.run("TRUNCATE bulk", fill("bulk", 1, 20000), "COMMIT")
    sent, cost, control = on_and_off(reader, tables="wanted")
    assert len(sent.ids()) == 2200
    assert 0 < cost.spilled < control.spilled / 8


def test_the_rest_of_a_transaction_whose_ddl_has_itself_spilled(db, reader):
    db.run("BEGIN", fill("wanted", 1, 600), MUCH_DDL, fill("bulk", 1, 6000), "COMMIT")
    sent, cost, control = on_and_off(reader, tables="wanted")
    assert len(sent.ids()) == 600
    assert cost.spilled > control.spilled * 0.9


def test_a_transaction_that_spilled_before_its_ddl_is_not_affected(db, reader):
    reader.settings["logical_decoding_work_mem"] = "256kB"
    db.run("BEGIN", fill("wanted", 1, 2200), "TRUNCATE bulk", fill("bulk", 1, 20000), "COMMIT")
    sent, cost, control = on_and_off(reader, tables="wanted")
    assert len(sent.ids()) == 2200
    assert 0 < cost.spilled < control.spilled / 4


def test_at_most_4096_rows_after_a_table_leaves_the_selection(db, reader):
    db.run("CREATE PUBLICATION p FOR TABLE bulk")
    start_here(db)
    db.run("INSERT INTO bulk VALUES (0)", "ALTER PUBLICATION p DROP TABLE bulk")
    db.run(fill("bulk", 1, 20000))
    # The DDL's own changes weigh as much as some rows.
    assert 4000 < rows_replayed(reader, publications="p") < 4096 + 50


def test_a_load_after_much_ddl_is_soon_dropped_again(db, reader):
    """Each look at a table that turns out to be selected uses up credit."""
    db.run(*(f"CREATE TABLE t{n} AS VALUES (1), (2)" for n in range(300)))
    db.run(fill("bulk", 1, 20000))
    sent, cost, control = on_and_off(reader, exclude_tables="bulk")
    assert len(sent.rows()) == 600
    assert cost.spilled < control.spilled / 10


def test_what_is_read_again_after_a_reconnect_is_dropped_too(db, reader):
    writer = db.connect()
    writer.run("BEGIN", fill("bulk"), "INSERT INTO wanted VALUES (1)")
    db.run("CHECKPOINT", "INSERT INTO wanted VALUES (2)")
    assert reader.new_rows(tables="wanted") == [{"id": 2, "v": None}]
    writer.run("COMMIT")
    sent, cost, control = on_and_off(reader, tables="wanted")
    assert sent.ids() == [1]
    assert cost.spilled == 0 < control.spilled
