"""Sources that use other extensions, as Debian builds them."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from command.apply.applying import (
    assert_verified,
    contents,
    follow_hint,
    restore_schema,
    table_names,
)
from support import wait_until

OWN_SRID = "INSERT INTO spatial_ref_sys (srid, auth_name) VALUES ({}, 'mine')"
PLACES = """CREATE TABLE places (id int PRIMARY KEY, at geometry(Point, 4326));
            INSERT INTO places VALUES (1, 'SRID=4326;POINT(1 2)')"""


@pytest.fixture(params=["before the copy", "after it began"])
def install(request, source, apply):
    """`install(name, *databases)` creates an extension, with or without a first run before."""

    def install(name, *databases, schema="public"):
        if not source.rows("SELECT FROM pg_available_extensions WHERE name = %s", name):
            pytest.skip(f"needs {name}")
        if request.param == "after it began":
            apply.run()
        for db in databases:
            db.run(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            db.run(f"CREATE EXTENSION {name}" + (f" SCHEMA {schema}" if schema != "public" else ""))

    return install


def test_only_the_users_own_rows_of_spatial_ref_sys_are_copied(source, target, apply, install):
    install("postgis", source, target)
    target.run("UPDATE spatial_ref_sys SET auth_name = 'altered' WHERE srid = 4326")
    scripted = "SELECT srid, auth_name, xmin FROM spatial_ref_sys WHERE srid < 990000"
    own = "SELECT * FROM spatial_ref_sys WHERE srid >= 990000"
    before = contents(target, scripted)

    def check(*flags):
        apply.run(*flags)
        apply.assert_copied("places")
        assert contents(target, own) == contents(source, own)
        assert contents(target, scripted) == before

    source.run(PLACES, OWN_SRID.format(990001))
    check()
    source.run(
        OWN_SRID.format(990002),
        "DELETE FROM spatial_ref_sys WHERE srid IN (990001, 3857)",
        "UPDATE places SET at = 'SRID=4326;POINT(3 4)'",
    )
    check()
    target.run(OWN_SRID.format(990003))
    check("--reload", "spatial_ref_sys")
    assert_verified(apply)


def test_a_target_needs_postgis_only_for_a_geometry(source, target, apply, install):
    install("postgis", source)
    source.run("CREATE TABLE t AS SELECT 1 AS id", OWN_SRID.format(990001))
    apply.run()
    assert table_names(target) == ["t"]
    assert_verified(apply)
    source.run(PLACES)
    assert "CREATE EXTENSION" in follow_hint(target, apply.fails())
    apply.run()
    apply.assert_copied("t", "places")


@pytest.fixture(params=["ltree", "citext"])
def keyed(request, source, target, apply, install):
    """A copy of `t`, whose key has operators outside the search path."""
    install(request.param, source, target, schema="extensions")
    source.run(
        f"CREATE TABLE t (id extensions.{request.param} PRIMARY KEY, n int)",
        f"INSERT INTO t SELECT ('k' || g)::extensions.{request.param}, g"
        " FROM generate_series(1, 5000) g",
    )
    apply.run()
    return apply


def test_a_key_of_an_extensions_type_finds_its_rows(source, target, keyed):
    source.run(
        "UPDATE t SET n = -n WHERE n < 5; DELETE FROM t WHERE n = 5",
        "UPDATE t SET id = 'K6' WHERE n = 6; UPDATE t SET id = 'other' WHERE n = 7",
    )
    keyed.run()
    keyed.assert_copied("t")
    target.run("INSERT INTO t VALUES ('new', 0); DELETE FROM t WHERE n = 8")
    source.run("INSERT INTO t VALUES ('new', 1); UPDATE t SET n = 0 WHERE n = 8")
    keyed.run("--on-conflict", "upsert")
    keyed.assert_copied("t")
    target.run("INSERT INTO t VALUES ('stray', 0); UPDATE t SET n = 0 WHERE n = 9")
    keyed.run("--reload", "t")
    keyed.assert_copied("t")


def test_a_key_of_an_extensions_type_uses_its_index(source, target, keyed):
    # A session reports its counts at the latest when it ends.
    others = """SELECT FROM pg_stat_activity
                WHERE datname = current_database() AND application_name = 'walfeed'"""
    wait_until(lambda: not target.rows(others), "the load's sessions have ended")
    target.run("ANALYZE t", "SELECT pg_stat_reset()")
    source.run("UPDATE t SET n = 0 WHERE n = 1", "DELETE FROM t WHERE n = 2")
    keyed.run()
    counts = """SELECT idx_scan, seq_tup_read FROM pg_stat_user_tables
                WHERE relid = 't'::regclass AND n_tup_del > 0"""
    [(index_scans, rows_scanned)] = wait_until(lambda: target.rows(counts), "it is counted")
    assert index_scans >= 2 and rows_scanned < 1000


def test_the_tables_of_pg_repack_are_not_copied(server, source, target, apply, install):
    install("pg_repack", source)
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)",
        # This holds pg_repack up once it has copied the rows, while it builds the indexes.
        """CREATE FUNCTION gate(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
           IF current_query() ^@ 'CREATE INDEX' THEN PERFORM pg_advisory_xact_lock(1); END IF;
           RETURN n; END $$""",
        "CREATE INDEX ON t (gate(n))",
    )
    apply.run()
    file = source.value("SELECT pg_relation_filenode('t')")
    waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    source.run("SELECT pg_advisory_lock(1)")
    with ThreadPoolExecutor() as pool:
        repack = pool.submit(server.run, "pg_repack", "--table=t", database=source.name)
        try:
            wait_until(lambda: repack.done() or source.rows(waiting), "pg_repack is under way")
            assert not repack.done(), repack.result()
            source.run("UPDATE t SET n = 1 WHERE id = 1")
        finally:
            source.run("SELECT pg_advisory_unlock(1)")
        repack.result()
    assert source.value("SELECT pg_relation_filenode('t')") != file
    source.run("UPDATE t SET n = 2 WHERE id = 2")
    apply.run()
    assert table_names(target) == ["t"]
    apply.assert_copied("t")


@pytest.mark.parametrize("is_restored", [False, True], ids=["made", "restored"])
def test_pg_partman_needs_partitions_leaf(source, target, apply, make_apply, install, is_restored):
    install("pg_partman", source, schema="partman")
    version = source.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_partman'")
    source.run(
        # The key lacks the partition column, so it is unique only within each partition.
        "CREATE TABLE p (id int NOT NULL, day int NOT NULL, n int) PARTITION BY RANGE (day)",
        "CREATE TABLE template (LIKE p, PRIMARY KEY (id))",
        f"""SELECT partman.create_parent(p_parent_table => 'public.p', p_control => 'day',
            p_type => '{"native" if version.startswith("4.") else "range"}', p_interval => '10',
            p_premake => 2, p_template_table => 'public.template')""",
        "INSERT INTO p SELECT g, g, 0 FROM generate_series(0, 19) g",
    )
    if is_restored:
        restore_schema(source, target)
    apply.run()
    source.run("UPDATE p SET n = 1 WHERE id = 1")
    hint = apply.fails().partition("hint: ")[2]
    assert "partitions=leaf" in hint
    flags = re.findall(r"--snapshot\S*", hint)
    by_leaf = make_apply(source, target, "-o", "ddl=on", "-o", "partitions=leaf")
    leaves = "SELECT relid::text FROM pg_partition_tree('p') WHERE isleaf"
    by_leaf.run(*flags)
    first = source.column(leaves)
    by_leaf.assert_copied(*first)
    source.run(
        "UPDATE partman.part_config SET retention = '15', retention_keep_table = false",
        "INSERT INTO p VALUES (29, 29); SELECT partman.run_maintenance()",
        "INSERT INTO p VALUES (35, 35); UPDATE p SET n = 2; DELETE FROM p WHERE id = 29",
    )
    by_leaf.run()
    last = source.column(leaves)
    by_leaf.assert_copied(*last)
    [dropped] = set(first) - set(last)
    assert target.value("SELECT to_regclass(%s)", dropped) is None
    if is_restored:
        by_leaf.assert_copied("p")
