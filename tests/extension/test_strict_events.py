"""`strict` and `on-table-error` with feeds, DDL events, snapshots and `check_options`."""

from extension.calls import PARTITIONED, outline, reads, set_feed
from extension.test_check_options import problems
from plugin.filtering.checks import refused
from support import raises_sqlstate

TABLES = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY)"


def test_a_feed_is_held_to_it_as_of_each_change(db, reader):
    db.run(TABLES)
    set_feed(db, "*")
    set_feed(db, "t (id)")
    db.run("INSERT INTO t VALUES (1, 'hidden')")
    assert outline(reader.events(feed="f", strict=True)) == ["resync t: feed", "insert t: 1"]
    set_feed(db, "*")
    assert outline(reader.events(feed="f", strict=True)) == ["resync t: feed"]
    db.run("INSERT INTO t VALUES (2, 'hidden')")
    assert "t (id, v), u (id)" in refused(reader, "22023", '"f"', feed="f", strict=True).hint
    assert outline(reader.events(tables="t (id)", strict=True)) == ["insert t: 2"]


def test_a_ddl_event_has_no_name_that_was_not_named(db, reader, capture):
    db.run(TABLES, "ALTER TABLE t RENAME TO merger", "ALTER TABLE u RENAME TO t")
    assert outline(reader.events(tables="t (id)", strict=True, ddl=True)) == [
        "CREATE TABLE: t(id)",
        "ALTER TABLE: t left",
        "ALTER TABLE: t(id)",
        "resync t: rename",
    ]


def test_ddl_that_breaks_a_rule_gives_its_resync_at_once(db, reader, capture):
    db.run(TABLES)
    options = {"tables": "t MASK (v null), u", "ddl": True}
    reader.events(**options)
    db.run("ALTER TABLE t RENAME v TO w; ALTER TABLE u ADD a int", "ALTER TABLE t RENAME w TO v")
    assert "on-table-error" in refused(reader, "42703", **options).hint
    assert outline(reader.events(on_table_error="resync", **options)) == [
        "resync t: error",
        "ALTER TABLE: u(id a)",
        "ALTER TABLE: t(id v)",
    ]


def test_a_snapshot_still_raises_the_error(db):
    db.run(TABLES, "INSERT INTO u VALUES (1)")
    options = {"tables": "t EXCEPT (gone), u", "on-table-error": "resync"}
    with raises_sqlstate("42703", "gone") as error:
        reads(db, **options)
    assert "on-table-error" not in error.hint
    assert reads(db, **options, **{"exclude-tables": "t"}) == [("u", {"id": 1})]


def test_check_options_finds_what_would_leak(db, key_file):
    db.run(TABLES, "ALTER TABLE t ADD initial text GENERATED ALWAYS AS (left(v, 1)) STORED")
    assert "matches no table" in problems(db, **{"exclude-tables": "tt"})["public.tt"]
    assert "matches no table" in problems(db, **{"exclude-tables": "x*"})[None]
    assert '"initial"' in problems(db, tables="t MASK (v last4)")["public.t"]
    db.run(f"SET walfeed.mask_key_file = '{key_file}'")
    assert problems(db, tables="u MASK (id hash)") == {}
    with open(key_file, "w") as file:
        file.write("k")
    assert "shorter than 16" in problems(db, tables="u MASK (id hash)")["public.u"]


def test_check_options_finds_updates_without_a_key(db, sql_reader):
    db.run(
        PARTITIONED.replace(" PRIMARY KEY", ""),
        "ALTER TABLE t1 ADD PRIMARY KEY (v); ALTER TABLE t2 ADD PRIMARY KEY (id)",
        "CREATE TABLE u (id int)",
        "INSERT INTO t VALUES (1, 'a'), (11, 'b'); INSERT INTO u VALUES (1)",
        "UPDATE t SET id = id + 1; UPDATE u SET id = 2",
    )
    updates = [each for each in sql_reader.changes() if each["op"] == "update"]
    assert [each["key"] for each in updates] == [None, {"id": 11}, None]
    found = problems(db)
    assert list(found) == ["public.t", "public.u"]
    assert "public.t1" in found["public.t"] and "public.t2" not in found["public.t"]
    assert "partitions=leaf" in found["public.t"] and "primary key" in found["public.u"]
    assert list(problems(db, partitions="leaf")) == ["public.u"]
    assert problems(db, actions="insert,truncate") == {}
