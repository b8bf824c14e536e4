"""`check_options` tells beforehand what a reader would get, and what would stop it."""

import pytest

from extension.calls import PARTITIONED, set_feed, words
from plugin.filtering.checks import case
from support import raises_sqlstate


def check(db, **options):
    return db.rows("SELECT * FROM walfeed.check_options(VARIADIC %s::text[])", words(options))


def problems(db, **options):
    return {table: problem for table, _, _, problem in check(db, **options) if problem}


def test_a_row_for_each_reported_table(db):
    db.run(
        PARTITIONED,
        'CREATE TABLE "Odd one" (id int PRIMARY KEY, "a,""b\\" int, "NULL" int, secret int)',
        "CREATE UNLOGGED TABLE unlogged ()",
    )
    odd = ["id", 'a,"b\\', "NULL"]
    assert check(db) == [
        ('public."Odd one"', [*odd, "secret"], None, None),
        ("public.t", ["id", "v"], None, None),
    ]
    set_feed(db, "* WHERE (id < 9)")
    assert check(db, feed="f", tables='"Odd one" EXCEPT (secret) WHERE (id > 1)') == [
        ('public."Odd one"', odd, "(id < 9) AND (id > 1)", None)
    ]
    assert check(db, tables="t (id)", partitions="leaf") == [
        (f"public.t{n}", ["id"], None, None) for n in (1, 2)
    ]


def test_a_problem_is_the_error_that_a_reader_meets(db, sql_reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int)",
        "INSERT INTO t VALUES (1, 1); UPDATE t SET n = 2; DELETE FROM t",
    )
    for tables, about in {
        "t (id, nope)": "public.t",
        "t (n)": "public.t",
        "t MASK (id last4)": "public.t",
        "t MASK (n hash)": "public.t",
        "t WHERE (n > 0)": "public.t",
        "t WHERE (nope > 0)": "public.t",
        "t WHERE (id > random())": "public.t",
        "* WHERE (nope > 0)": "public.t",
        "*, gone EXCEPT (secret)": "public.gone",
        "* EXCEPT (nope)": None,
    }.items():
        with case(tables):
            with raises_sqlstate("") as error:
                sql_reader.events(tables=tables)
            found = problems(db, tables=tables)
            assert list(found) == [about] and error.message in found[about]
    for options in [
        {"tables": "t (n)", "actions": "insert"},
        {"tables": "t WHERE (n > 0)", "actions": "insert"},
        {"tables": "t WHERE (n > 0)", "filter_mode": "upsert"},
        {"tables": "t WHERE (id > 0)"},
        {"tables": "t (id, nope)", "missing_names": "ignore"},
    ]:
        with case(options):
            assert sql_reader.changes(peek=True, **options) and not problems(db, **options)


def test_every_partition_is_examined(db):
    db.run(PARTITIONED, "ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t1 REPLICA IDENTITY FULL")
    problem = problems(db, tables="t WHERE (v = 'a')")["public.t"]
    assert "public.t2" in problem and "public.t1" not in problem
    db.run("ALTER TABLE t2 REPLICA IDENTITY FULL")
    assert not problems(db, tables="t WHERE (v = 'a')")


def test_large_values_are_warned_of(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, note text)")
    options = {"tables": "t WHERE (note <> '')", "filter_mode": "upsert"}
    on_filter, on_entering = problems(db, **options)["public.t"].split("\n")
    assert "stops the reader" in on_filter and "unchanged" in on_entering
    assert problems(db, tables="t WHERE (id > 0)") == {"public.t": on_entering}
    assert not problems(db, tables="t (id) WHERE (id > 0)")
    db.run("ALTER TABLE t REPLICA IDENTITY FULL")
    assert not problems(db, **options)


def test_ddl_needs_capture(db):
    assert "capture_ddl(true)" in problems(db, ddl="on")[None]
    db.run("SELECT walfeed.capture_ddl(true)")
    assert check(db, ddl="on") == []


def test_bad_options_fail_as_for_a_reader(db, sql_reader):
    db.run("CREATE TABLE t AS SELECT 1 id")
    for options in [
        {"tabels": "t"},
        {"tables": "t (id"},
        {"streaming": "on", "transactions": "off"},
        {"feed": "nope"},
        {"publications": "nope"},
    ]:
        with raises_sqlstate("") as expected:
            sql_reader.events(**options)
        with raises_sqlstate("", expected.message):
            check(db, **options)


def test_a_name_that_matches_nothing_is_a_warning(db):
    assert check(db, tables="nope") == []
    assert "matches no table" in db.raw.notices[-1]


def test_the_path_of_the_mask_key_is_for_superusers(db, user):
    db.run(
        "CREATE TABLE t (v text)",
        "SET walfeed.mask_key_file = '/nonexistent/hidden.key'",
        f"SET ROLE {user.name}",
    )
    assert "hidden.key" not in problems(db, tables="t MASK (v hash)")["public.t"]


@pytest.mark.since(15)
def test_a_publications_filter_is_shown(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int)",
        "CREATE PUBLICATION p FOR TABLE t (id) WHERE (id > 5)",
    )
    shown = db.value("SELECT rowfilter FROM pg_publication_tables")
    assert check(db, publications="p") == [("public.t", ["id"], shown, None)]
