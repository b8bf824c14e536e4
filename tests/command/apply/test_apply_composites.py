"""A composite's value lists its fields by position, and the type changes without an event."""

import pytest

TABLE = """CREATE TYPE pair AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, p pair[]);
           INSERT INTO t VALUES (1, ARRAY[(1, 2)::pair])"""
SHIFT = "ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE z int"
ROW = "INSERT INTO t VALUES (2, ARRAY[(3, 4)::pair])"


@pytest.fixture
def loaded(source, apply):
    source.run(TABLE)
    apply.run()
    return apply


def test_other_fields_stop_it_before_a_row_goes_under_them(source, target, loaded):
    loaded.start()
    loaded.wait_until_confirmed()
    source.run(SHIFT, ROW)
    assert "{b,z} at the source" in loaded.wait_until_failed()
    assert target.column("SELECT id FROM t") == [1]
    assert "{b,z} at the source" in loaded.fails()
    target.run(SHIFT)
    loaded.run()
    loaded.assert_copied("t")


def test_a_row_from_before_a_change_made_on_both_sides_is_right(source, target, loaded):
    source.run(ROW, SHIFT)
    target.run(SHIFT)
    loaded.run()
    loaded.assert_copied("t")
    assert loaded.run() == ""


def test_a_field_that_is_dropped_and_added_again_loses_its_values(source, loaded):
    source.run("ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b int")
    loaded.run()
    loaded.assert_copied("t")


def test_a_type_that_changed_before_its_table_was_copied(source, apply):
    apply.run()
    source.run(TABLE, SHIFT, ROW)
    apply.run()
    apply.assert_copied("t")


def test_a_field_added_on_both_sides_needs_no_reload(source, target, apply):
    source.run(TABLE, SHIFT)
    assert apply.run() == ""
    for db in (source, target):
        db.run("ALTER TYPE pair ADD ATTRIBUTE c int")
    source.run("INSERT INTO t VALUES (2, ARRAY[(3, 4, 5)::pair])")
    assert apply.run() == ""
    apply.assert_copied("t")
