"""Options up to the stated limits work, and past them give a short error."""

import psycopg2
import pytest

from plugin.faults.processes import MB
from support import raises_sqlstate

LISTS = ["tables", "exclude-tables", "publications", "messages", "json-messages", "origins"]
NESTINGS = {
    "calls": ("abs(", "id", ")", " > 0"),
    "cases": ("CASE WHEN true THEN ", "true", " END", ""),
    "arrays": ("ARRAY[", "id", "]", " IS NULL"),
    "signs": ("- ", "id", "", " > 0"),
    "tests": ("", "true", " IS TRUE", ""),
    "collations": ("", "'a'", ' COLLATE "C"', " = 'a'"),
    "unions": ("", "(SELECT true", " UNION SELECT true", ")"),
}


@pytest.fixture(autouse=True)
def _one_row(db):
    db.run("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)")


def test_a_value_may_be_one_megabyte_and_no_more(reader):
    for name in LISTS:
        with raises_sqlstate("54000", f'"{name}"', "1 MB") as error:
            reader.frames((name, "t".ljust(MB + 1)))
        assert len(error.text) < 1000
    assert reader.new_rows(tables="t".ljust(MB)) == [{"id": 1}]


def test_a_list_of_twenty_thousand_names(sql_reader):
    names = ", ".join(f"absent_{n}" for n in range(20_000))
    sql_reader.settings = {"client_min_messages": "error", "log_min_messages": "error"}
    assert sql_reader.new_rows(tables=f"{names}, t") == [{"id": 1}]


def test_an_error_does_not_repeat_a_huge_word(sql_reader):
    word = "x" * 500_000
    for option in [(word, "on"), ("values", word), ("streaming", word), ("batch-bytes", word)]:
        with raises_sqlstate("22023") as error:
            sql_reader.frames(option)
        assert len(error.text) < 2000, option[0][:20]


def test_deep_expressions_of_every_shape_are_refused(sql_reader):
    for shape, (opening, core, closing, rest) in NESTINGS.items():
        for depth in (250, 30_000):
            where = opening * depth + core + closing * depth + rest
            with raises_sqlstate("") as error:
                sql_reader.frames(tables=f"t WHERE ({where})")
            # The server's parser may give up first, and no subquery is allowed at all.
            reasons = ("200 levels", "memory exhausted", "subquer")
            assert any(reason in error.text for reason in reasons), (shape, error.text[:300])
            assert len(error.text) < 1000, shape


def test_the_deepest_expression_on_the_smallest_stack(reader):
    reader.settings = {"max_stack_depth": "100kB"}
    tables = "t WHERE (" + "abs(" * 195 + "id" + ")" * 195 + " > 0)"
    try:
        assert reader.new_rows(tables=tables) == [{"id": 1}]
    except psycopg2.errors.StatementTooComplex:
        reader.settings = {"max_stack_depth": "2MB"}
        assert reader.new_rows(tables=tables) == [{"id": 1}]
