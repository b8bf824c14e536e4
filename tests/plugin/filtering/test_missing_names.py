"""Names that match nothing: an error where data could leak, and otherwise a warning."""

import pytest

from plugin.filtering.checks import case, ids, refused, sent, warnings
from support import raises_sqlstate


@pytest.fixture(autouse=True)
def _tables(db):
    db.run(
        "CREATE TABLE t (id int, secret text); CREATE TABLE u (id int)",
        "CREATE TABLE root (id int) PARTITION BY LIST (id)",
        "CREATE TABLE leaf PARTITION OF root DEFAULT",
        "INSERT INTO u VALUES (1)",
    )


def test_typos_that_could_leak_are_errors_before_any_row(reader):
    for tables, sqlstate, name in [
        ("u, t (id, secrte)", "42703", "secrte"),
        ("u, t EXCEPT (secrte)", "42703", "secrte"),
        ('u, t MASK ("Secret" null)', "42703", "Secret"),
        ("* EXCEPT (secrte)", "42703", "secrte"),
        ("* MASK (secrte last4)", "42703", "secrte"),
        ("*.*, crm.* EXCEPT (secret)", "42703", "secret"),
        ("*, tt EXCEPT (secret)", "42P01", "tt"),
        ("*, tt (id)", "42P01", "tt"),
        ("*, tt WHERE (id = 1)", "42P01", "tt"),
        ("u, root, laef WHERE (id = 1)", "42P01", "laef"),
        ("u, leaf, roto WHERE (id = 1)", "42P01", "roto"),
    ]:
        hint = refused(reader, sqlstate, name, tables=tables).hint
        assert "on-table-error=resync" in hint
        assert ("missing-names=ignore" in hint) == (tables == "u, t (id, secrte)")
        with case(tables):
            assert ids(reader, tables=tables, missing_names="ignore") == [1]
    refused(reader, "42703", "secrte", tables="u, t WHERE (secrte = '')")


def test_other_names_warn_once(db, reader):
    db.run("CREATE VIEW v AS SELECT 1", "CREATE SCHEMA s", "INSERT INTO u VALUES (2)")
    options = {"tables": "u, absent, gone (id), v", "exclude_tables": "never, x*"}
    assert ids(reader, missing_names="ignore", **options) == [1, 2]
    assert warnings(db) == []
    assert ids(reader, **options) == [1, 2]
    names = ["absent", "gone", "v", "never", "x*"]
    for name, warning in zip(names, warnings(db), strict=True):
        assert f"public.{name}" in warning


def test_a_pattern_needs_its_hidden_column_in_one_table_only(db, reader):
    db.run("INSERT INTO t VALUES (2, 's')")
    expected = [("insert", "u", {"id": 1}), ("insert", "t", {"id": 2})]
    assert sent(reader, tables="* EXCEPT (secret)") == expected
    assert sent(reader, tables="* (id, absent)") == expected
    assert sent(reader, tables="* (absent)") == [("insert", "u", {}), ("insert", "t", {})]
    refused(reader, "42703", "secret", "public.u", tables="* WHERE (secret = 's')")


def test_names_are_those_at_the_change_not_todays(db, reader):
    db.run(
        "INSERT INTO t VALUES (2, 's')", "ALTER TABLE t DROP secret", "ALTER TABLE t RENAME TO w"
    )
    assert reader.new_rows(tables="*, t EXCEPT (secret)") == [{"id": 1}, {"id": 2}]


def test_a_table_may_be_created_later(db, reader):
    db.run("CREATE TABLE later (id int, secret text)", "INSERT INTO later VALUES (2, 's')")
    assert sent(reader, tables="later EXCEPT (secret)") == [("insert", "later", {"id": 2})]


def test_ignore_reads_across_an_added_and_a_dropped_column(db, reader):
    db.run(
        "ALTER TABLE u ADD a int, ADD b int; INSERT INTO u VALUES (2, 2, 2)",
        "ALTER TABLE u DROP a; INSERT INTO u VALUES (3, 3)",
    )
    refused(reader, "42703", '"a"', tables="u (id, a)")
    rows = reader.new_rows(tables="u (id, a)", missing_names="ignore")
    assert rows == [{"id": 1}, {"id": 2, "a": 2}, {"id": 3}]


def test_a_running_reader_checks_again_after_ddl(db, walsender):
    with walsender.stream(tables="*, t EXCEPT (secret)") as stream:
        assert len(stream.events()) == 3
        db.run("ALTER TABLE t RENAME secret TO renamed", "INSERT INTO t VALUES (2, 's')")
        with raises_sqlstate("42703", "secret"):
            stream.events()
