"""After DDL a reader checks only some of its names. It must find what a new reader finds."""

import re
from collections import Counter

import psycopg2
import pytest

from extension.calls import skip_ahead
from plugin.filtering.checks import case
from support import SqlReader, raises_sqlstate
from support.samples import seeded

STEPS = 60
TABLES = ["a", "b", "c", "d"]
SCHEMAS = ["s", "r", "q"]
START = """
    DROP SCHEMA IF EXISTS s, r, q CASCADE; CREATE SCHEMA s;
    CREATE TABLE s.a (id int, secret text); CREATE TABLE s.b (id int, secret text)"""
ROW = "INSERT INTO public.always VALUES (1)"
SELECTIONS = {
    "exact": {"tables": "always, s.a EXCEPT (secret), s.b, s.c (id, secret), r.a WHERE (id > 0)"},
    "patterns": {"tables": "always, s.* EXCEPT (secret), r.*, s.a MASK (secret null)"},
    "excluded": {"tables": "always, s.b, r.c", "exclude_tables": "s.a, r.b, q.*, s.d"},
}


def random_ddl(db, random):
    def table():
        return f"{random.choice(SCHEMAS[:2])}.{random.choice(TABLES)}"

    existing = db.column(
        """SELECT schemaname || '.' || tablename FROM pg_tables
           WHERE schemaname = ANY (%s) ORDER BY 1""",
        SCHEMAS,
    ) or [table()]
    one, other = random.choice(existing), random.choice(existing)
    return random.choice(
        [
            f"CREATE TABLE {table()} (id int, secret text)",
            f"CREATE TABLE {table()} (id int)",
            f"CREATE TABLE {table()} (id int, secret text) PARTITION BY LIST (id)",
            f"CREATE TABLE {table()} PARTITION OF {one} DEFAULT",
            f"CREATE TABLE {table()} () INHERITS ({one})",
            f"CREATE VIEW {table()} AS SELECT 1",
            f"DROP TABLE {one} CASCADE",
            f"ALTER TABLE {one} RENAME TO {random.choice(TABLES)}",
            f"ALTER TABLE {one} SET SCHEMA {random.choice(SCHEMAS)}",
            f"ALTER TABLE {one} RENAME secret TO renamed",
            f"ALTER TABLE {one} DROP secret",
            f"ALTER TABLE {one} ADD secret text",
            f"ALTER TABLE {one} INHERIT {other}",
            f"ALTER TABLE {one} NO INHERIT {other}",
            f"ALTER TABLE {one} ATTACH PARTITION {other} DEFAULT",
            f"ALTER TABLE {one} DETACH PARTITION {other}",
            f"CREATE SCHEMA {random.choice(SCHEMAS)}",
            f"DROP SCHEMA {random.choice(SCHEMAS)} CASCADE",
            "ALTER SCHEMA {} RENAME TO {}".format(*random.sample(SCHEMAS, 2)),
        ]
    )


def run_some_ddl(db, random):
    """Most random statements make no sense, and are passed over."""
    done, count = [], random.choice([1, 1, 2, 3])
    while len(done) < count:
        statement = random_ddl(db, random)
        try:
            db.run(statement)
            done.append(statement)
        except psycopg2.Error:
            pass
    return done


def reports(db, read):
    """Whether reading failed for a name, and the warnings."""
    start = db.server.log_path.stat().st_size
    try:
        read()
        has_failed = False
    except psycopg2.Error as error:
        assert error.pgcode in ("42P01", "42703"), error
        has_failed = True
    return has_failed, set(re.findall(r"WARNING: +(.*)", db.server.log(start)))


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_running_reader_reports_what_a_new_one_does(db, walsender, selection):
    random, options = seeded(f"names/{selection}"), SELECTIONS[selection]
    db.run("CREATE TABLE always (id int)")
    seen = Counter()
    while seen["steps"] < STEPS:
        db.run(START)
        skip_ahead(db)
        fresh, history, warned = SqlReader(db, db.create_slot("fresh")), [], set()
        with walsender.stream(**options) as stream:
            for _ in range(12):
                with case(history):
                    failed, warnings = reports(db, lambda: (db.run(ROW), stream.events()))
                    must_fail, due = reports(db, lambda fresh=fresh: fresh.events(**options))
                    assert failed == must_fail
                    seen.update(steps=1, errors=failed, late=bool(history and warnings))
                    if failed:
                        break
                    assert warnings == due - warned
                warned |= warnings
                history += run_some_ddl(db, random)
        fresh.connection.close()
        db.drop_slot("fresh")
    assert seen["errors"] or seen["late"], seen


@pytest.mark.parametrize(
    "relatives",
    [
        "CREATE TABLE child () INHERITS (listed)",
        "ALTER TABLE listed INHERIT unlisted",
        "ALTER TABLE root ATTACH PARTITION listed DEFAULT",
        "CREATE TABLE leaf PARTITION OF listed_root DEFAULT",
    ],
)
def test_a_listed_table_gains_relatives_while_a_restricted_one_is_missing(db, reader, relatives):
    db.run(
        *(f"CREATE TABLE {name} (id int)" for name in ("always", "listed", "unlisted")),
        *(
            f"CREATE TABLE {name} (id int) PARTITION BY LIST (id)"
            for name in ("root", "listed_root")
        ),
    )
    tables = "always, missing (id), listed, listed_root"
    db.run(ROW)
    assert reader.new_rows(tables=tables, peek=True) == [{"id": 1}]
    db.run(relatives, ROW)
    with raises_sqlstate("42P01", "missing"):
        reader.events(tables=tables)
