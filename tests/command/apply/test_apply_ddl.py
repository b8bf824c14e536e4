"""Schema changes and reloads."""

import pytest

from command.apply.applying import primary_key, table_names

TABLE = """CREATE TABLE t (id int PRIMARY KEY, note varchar(9), at timestamp);
           INSERT INTO t VALUES (1, '10', '2026-01-01'), (2, '20', NULL)"""

PARTITIONED = """
    CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
    CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20);
    INSERT INTO p SELECT generate_series(0, 19), 0"""


def assert_all_copied(apply):
    tables = table_names(apply.source)
    assert table_names(apply.target) == tables
    apply.assert_copied(*tables)
    for table in tables:
        assert primary_key(apply.target, table) == primary_key(apply.source, table)


def test_tables_and_columns_are_followed_without_a_reload(source, target, apply):
    source.run(TABLE)
    apply.run()
    target.run(f"ALTER DATABASE {target.name} SET TimeZone = 'Asia/Tokyo'")
    source.run(
        "CREATE TYPE mood AS ENUM ('ok', 'sad')",
        r"ALTER TABLE t ADD a text DEFAULT 'it''s \', ADD b mood DEFAULT 'sad', ADD c int",
        "INSERT INTO t (id, a) VALUES (3, NULL); ALTER TABLE t RENAME note TO memo",
        "UPDATE t SET memo = 'm' WHERE id = 1",
        "ALTER TABLE t ALTER memo TYPE text, ALTER at TYPE timestamptz",
        "ALTER TABLE t DROP c, ADD c date DEFAULT now()",
        "CREATE TABLE made AS SELECT id, b FROM t",
        "ALTER TABLE made ADD PRIMARY KEY (id); DELETE FROM made WHERE id = 1",
        "CREATE TABLE gone (id int); INSERT INTO gone VALUES (1); DROP TABLE gone",
        "CREATE TABLE empty ()",
        "ALTER TABLE t RENAME TO x; ALTER TABLE made RENAME TO t; ALTER TABLE x RENAME TO made",
        "CREATE SCHEMA s; ALTER TABLE made SET SCHEMA s; ALTER SCHEMA s RENAME TO moved",
        "UPDATE moved.made SET memo = 'longer than nine'",
        "ALTER TABLE t DROP CONSTRAINT made_pkey; ALTER TABLE t ALTER id DROP NOT NULL",
        "INSERT INTO t VALUES (2), (NULL); INSERT INTO empty DEFAULT VALUES",
    )
    assert apply.run() == ""
    assert_all_copied(apply)


def test_a_rewrite_reloads_that_table_in_step_with_the_stream(source, target, apply):
    source.run(TABLE, "CREATE TABLE other AS SELECT 1 AS id")
    apply.run()
    untouched = target.value("SELECT xmin::text FROM other")
    source.run(
        "ALTER TABLE t ALTER note TYPE int[] USING ARRAY[note::int + 1]",
        "INSERT INTO t VALUES (3, '{3}'); ALTER TABLE t ADD r float8 DEFAULT random()",
        "ALTER TABLE t RENAME note TO x; ALTER TABLE t RENAME at TO note",
        "ALTER TABLE t RENAME TO u; DELETE FROM u WHERE id = 1",
    )
    assert apply.run().count("reloading") == 1
    assert_all_copied(apply)
    assert target.value("SELECT xmin::text FROM other") == untouched
    source.run("UPDATE u SET r = 0")
    assert apply.run() == ""
    assert_all_copied(apply)


def test_partitions_that_come_and_go(source, apply):
    source.run(PARTITIONED)
    apply.run()
    for change in [
        "TRUNCATE p1; INSERT INTO p VALUES (1, 1)",
        "ALTER TABLE p DETACH PARTITION p2; UPDATE p2 SET n = 2",
    ]:
        source.run(change)
        apply.run()
        assert_all_copied(apply)
    source.run("ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20); DROP TABLE p1")
    apply.run()
    apply.assert_copied("p")


def test_a_table_swapped_in_takes_the_place_of_the_old_one(source, target, make_apply):
    source.run(TABLE)
    apply = make_apply(source, target, "--snapshot", "-o", "ddl", "-o", "tables=t")
    apply.run()
    source.run("ALTER TABLE t RENAME TO old")
    apply.run()
    assert target.column("SELECT id FROM t ORDER BY id") == [1, 2]
    source.run(
        "CREATE TABLE new (id bigint PRIMARY KEY, extra int); INSERT INTO new VALUES (5, 5)",
        "ALTER TABLE new RENAME TO t; UPDATE t SET extra = 6",
    )
    apply.run()
    apply.assert_copied("t")


def test_an_edited_feed_reloads_what_it_changed(source, target, make_apply):
    source.run(TABLE, "CREATE TABLE u AS SELECT 1 AS id; CREATE TABLE v AS SELECT 1 AS id")
    source.run("INSERT INTO walfeed.feeds VALUES ('f', 't (id) WHERE (id = 1), u')")
    apply = make_apply(source, target, "--snapshot", "-o", "feed=f")
    apply.run()
    source.run("UPDATE walfeed.feeds SET tables = 't WHERE (id > 1), v'", "DELETE FROM u")
    apply.run()
    apply.assert_copied("t", where="id > 1")
    apply.assert_copied("v")
    assert target.column("SELECT id FROM u") == [1]


def test_enum_labels_are_followed(source, target, apply):
    source.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, moods mood[])",
        "INSERT INTO t VALUES (1, '{ok}')",
    )
    apply.run()
    apply.start()
    source.run("INSERT INTO t VALUES (2, '{ok}')")
    apply.wait_until_confirmed()
    source.run("ALTER TYPE mood ADD VALUE 'sad' BEFORE 'ok'", "INSERT INTO t VALUES (3, '{sad}')")
    apply.wait_until_confirmed()
    apply.stop()
    assert "reloading" not in apply.stderr()
    assert target.value("SELECT enum_range(NULL::mood)::text") == "{sad,ok}"
    source.run("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'")
    apply.run()
    apply.assert_copied("t")
    source.run(
        "ALTER TYPE mood ADD VALUE 'brief'",
        "INSERT INTO t VALUES (4, '{brief}')",
        "ALTER TYPE mood RENAME VALUE 'brief' TO 'lasting'",
    )
    apply.run()
    apply.assert_copied("t")


def test_a_change_that_was_not_captured_is_mended_by_a_reload(source, apply):
    source.run(TABLE)
    apply.run()
    source.run(
        "SELECT walfeed.capture_ddl(false)",
        "ALTER TABLE t ADD n int DEFAULT 7; CREATE TABLE u AS SELECT 1 AS id",
        "INSERT INTO t VALUES (3)",
    )
    apply.run()
    assert_all_copied(apply)


def test_a_change_that_cannot_be_made_stops_it_and_can_be_made_by_hand(source, target, apply):
    source.run(TABLE)
    apply.run()
    target.run("CREATE VIEW notes AS SELECT note FROM t")
    source.run("INSERT INTO t VALUES (3)", "ALTER TABLE t DROP note", "INSERT INTO t VALUES (4)")
    error = apply.fails()
    assert "commits at" in error and "view notes depends" in error and "hint:" in error
    assert target.value("SELECT max(id) FROM t") == 3
    target.run("ALTER TABLE t DROP note CASCADE")
    apply.run()
    assert_all_copied(apply)


@pytest.mark.parametrize(
    "change", ["ALTER TABLE t ADD n int; UPDATE t SET n = 1", "CREATE TABLE u AS SELECT 1 AS n"]
)
def test_without_ddl_it_stops_rather_than_alter_the_target(source, target, make_apply, change):
    source.run(TABLE)
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    source.run(change)
    assert "is not in the target" in apply.fails()
    apply.run("--reload", "t", "--reload", "public.u")
    assert_all_copied(apply)
