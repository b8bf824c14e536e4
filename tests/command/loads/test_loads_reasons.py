"""When a table is loaded, what that costs, and what is refused."""

import re

import pytest

from command.loads.copies import INCREMENTAL, table_of
from support import ops

PARTITIONED = """
    CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (MINVALUE) TO (10);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
    INSERT INTO p SELECT generate_series(1, 19), 0"""


def test_the_events_of_a_load(source, file):
    source.run("CREATE TABLE orders (order_id int PRIMARY KEY, region text)")
    source.run("INSERT INTO orders VALUES (1, 'east')")
    file.options = {"ddl": "on", "values": None, "relations": None}
    file.run()
    assert file.path.read_text().splitlines() == [
        '{"op":"load_begin","schema":"public","table":"orders","reason":"first"}',
        '{"op":"read","schema":"public","table":"orders","key":{"order_id":1},'
        '"new":{"order_id":1,"region":"east"}}',
        '{"op":"load_end","schema":"public","table":"orders","rows":1}',
    ]


@pytest.mark.parametrize("sink", ["stdout", "file"])
def test_each_reason(source, make_copy, sink):
    copy = make_copy(sink, source)
    source.run(table_of(3, "a"), table_of(3, "b"), table_of(3, "c"))
    seen = []

    def assert_loads(*expected, flags=()):
        copy.run(*flags)
        seen.extend(expected)
        assert copy.loads() == seen

    copy.options["tables"] = "a, b, new*"
    assert_loads(("a", "first"), ("b", "first"))
    source.run(table_of(2, "new_one"), "CREATE TABLE new_copy AS TABLE a")
    source.run("ALTER TABLE new_copy RENAME TO new_two", "ALTER TABLE a ADD added int")
    assert_loads()
    copy.options["tables"] = "a, b WHERE (id > 10), c, new*"
    assert_loads(("b", "selection"), ("c", "selection"))
    source.run("ALTER TABLE a ALTER n TYPE int USING 5")
    assert_loads(("a", "resync"))
    source.run("SELECT walfeed.request_reload('b')", "SELECT walfeed.request_reload('c', 'other')")
    assert_loads(("b", "request"))
    assert_loads(("c", "request"), flags=["--reload", "C"])
    copy.options["tables"] = "b WHERE (id > 10), c, new*"
    assert_loads()
    source.run("DELETE FROM a WHERE id = 10")
    assert_loads()
    copy.options["tables"] += ", a"
    assert_loads(("a", "selection"))
    for table in ("a", "c", "new_one", "new_two"):
        copy.assert_equal(table)
    copy.assert_equal("b", "SELECT * FROM b WHERE id > 10")


def test_without_capture_a_table_that_is_added_to_a_publication_is_loaded(source, copy):
    source.run(table_of(2, "a"), table_of(2, "b"), table_of(2, "c"))
    source.run("CREATE PUBLICATION chosen FOR TABLE a", "SELECT walfeed.capture_ddl(false)")
    copy.options["publications"] = "chosen"
    running = copy.start()
    running.wait_until(lambda: copy.rows("a"), "a is loaded")
    source.run("ALTER PUBLICATION chosen ADD TABLE b, c", "UPDATE b SET n = 1 WHERE id = 10")
    running.wait_until(lambda: len(copy.rows("b")) == 2, "b is loaded at its first change")
    running.stop()
    copy.run()
    copy.assert_equal("b")
    copy.assert_equal("c")


def test_a_load_resumes_at_its_chunk_after_a_kill(source, copy):
    source.run(table_of(6))
    running = copy.start("--chunk-rows", 2, "--load-rate", 2)
    running.wait_until(copy.scanned, "a chunk is stored")
    copy.kill()
    # The stream leaves this change out, so only the rows that are read from now on show it.
    source.run("SELECT pg_replication_origin_create('hidden')")
    source.run("SELECT pg_replication_origin_session_setup('hidden')", "UPDATE t SET n = 1")
    source.run("SELECT pg_replication_origin_session_reset()")
    try:
        copy.run("-o", "origins=none")
    finally:
        source.run("SELECT pg_replication_origin_drop('hidden')")
    read_later = {row["id"]: row["n"] == "1" for row in copy.rows("t")}
    assert (len(read_later), read_later["10"], read_later["60"]) == (6, False, True)
    if not copy.target:
        assert copy.loads() == [("t", "first")] and copy.events()[-1]["rows"] == 6


def test_a_load_that_fails_leaves_its_table_stale_and_is_retried(source, copy, plain_role):
    source.run(table_of(2, "a"), table_of(2, "b"), f"ALTER ROLE {plain_role} REPLICATION")
    source.run(f"GRANT SELECT ON b TO {plain_role}")
    copy.dsn += f" user={plain_role}"
    log = copy.fails()
    assert 'table "public.a" is stale, and cannot be loaded: permission denied' in log
    assert 'caught up, except for table "public.a"' in log
    copy.assert_equal("b")
    if not copy.target:
        assert [each["table"] for each in copy.events() if each["op"] == "load_end"] == ["b"]
    running = copy.start()
    running.wait_until(lambda: "cannot be loaded" in running.stderr(), "it fails again")
    source.run(f"GRANT SELECT ON a TO {plain_role}")
    running.wait_until(lambda: "all tables are loaded" in running.stderr(), "it is retried")
    running.stop()
    copy.assert_equal("a")


@pytest.mark.parametrize("mode", ["root", "leaf", "inherited"])
def test_each_partition_mode(source, copy, mode):
    source.run(PARTITIONED, "CREATE TABLE empty (id int PRIMARY KEY) PARTITION BY HASH (id)")
    source.run(table_of(3), "CREATE TABLE child () INHERITS (t)", "INSERT INTO child VALUES (10)")
    copy.options["partitions"] = mode
    copy.run("--chunk-rows", 4)
    if mode == "leaf":
        copy.assert_equal("p0")
        copy.assert_equal("p1")
    else:
        copy.assert_equal("p", "TABLE p")
    copy.assert_equal("t", "TABLE t" if mode == "inherited" else None)


def test_what_keeps_every_row_needs_no_reload(source, copy):
    source.run(PARTITIONED, "CREATE TABLE p2 (LIKE p)", "CREATE TABLE p3 (LIKE p)")
    source.run("INSERT INTO p3 VALUES (30), (31), (32)")
    copy.options["tables"] = "p"
    copy.run()
    before = len(copy.events())
    source.run(
        "ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (20) TO (30)",
        "ALTER TABLE p DETACH PARTITION p2",
        "CREATE TABLE p4 PARTITION OF p DEFAULT",
        "DROP TABLE p4",
        "ALTER TABLE p ALTER n TYPE bigint USING n::bigint",
        "ALTER TABLE p ALTER n TYPE numeric",
        "ALTER TABLE p3 ALTER n TYPE numeric",
        "ALTER TABLE p ATTACH PARTITION p3 FOR VALUES FROM (30) TO (40)",
        "UPDATE p SET n = 0.5 WHERE id IN (1, 31)",
    )
    assert "reloading" not in copy.run("--chunk-rows", 2)
    copy.assert_equal("p", "TABLE p")
    if not copy.target:
        assert ops(copy.events()[before:]).count("read") == 3


def test_a_partition_that_leaves_takes_its_rows_along(source, copy):
    source.run(PARTITIONED)
    copy.options["tables"] = "p"
    copy.run()
    for statements in ["TRUNCATE p0; INSERT INTO p VALUES (3)", "DROP TABLE p1"]:
        source.run(statements)
        # Only a sink with a copy can delete by the partition's bounds.
        assert ("reloading" in copy.run()) == (copy.sink != "apply")
        copy.assert_equal("p", "TABLE p")


def test_a_wider_selection_needs_consent(source, copy):
    source.run(table_of(3))
    copy.options["tables"] = "t WHERE (id > 10)"
    copy.run()
    copy.options["tables"] = "t"
    log = copy.fails()
    assert "has lost a row filter" in log
    copy.run("--accept-selection", re.search(r"--accept-selection (\w+)", log)[1])
    copy.assert_equal("t")
    copy.options["tables"] = "t EXCEPT (body)"
    copy.run()
    copy.options["tables"] = "t"
    assert "was hidden" in copy.fails()
    copy.run("--reload", "t")
    copy.assert_equal("t")


def test_a_run_without_the_flag_notes_what_needs_a_load(source, file):
    source.run(table_of(3))
    file.run()
    file.flags = []
    source.run("ALTER TABLE t ALTER n TYPE int USING 5")
    file.run()
    assert 'need a load: 1, such as "public.t"' in file.run()
    file.flags = [INCREMENTAL]
    file.run()
    file.assert_equal("t")


@pytest.mark.parametrize("is_clean", [True, False])
def test_other_options_after_an_unclean_stop_reload_all_on_standard_output(
    source, stdout, is_clean
):
    source.run(table_of(1, "a"), table_of(1, "b"))
    stdout.options["tables"] = "a"
    running = stdout.start()
    running.wait_until(lambda: "all tables are loaded" in running.stderr(), "a is loaded")
    running.stop() if is_clean else stdout.kill()
    stdout.options["tables"] = "a, b"
    stdout.run()
    assert [table for table, _ in stdout.loads()] == (["a", "b"] if is_clean else ["a", "a", "b"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "actions=insert,update,delete"], "No copy could stay equal"),
        (["-o", "updates=changed"], "updates"),
        (["-o", "reload-requests=off"], "reload-requests"),
        (["--reload", "t*"], "is not the name of a table"),
    ],
)
def test_a_contradiction_is_refused_before_a_slot_is_made(source, copy, flags, words):
    assert words in copy.fails(*flags)
    assert not source.rows("SELECT FROM pg_replication_slots WHERE slot_name = %s", copy.slot)


def test_what_it_needs_is_said(db, make_copy):
    file = make_copy("file", db)
    assert "CREATE EXTENSION walfeed" in file.fails()
    db.run("CREATE EXTENSION walfeed VERSION '1.0.0'")
    assert "ALTER EXTENSION walfeed UPDATE" in file.fails()
    db.run("ALTER EXTENSION walfeed UPDATE")
    assert "capture is off" in file.run()
    del file.options["ddl"]
    assert "without -o ddl=on" in file.run()
    assert "--unchanged keep" in file.fails("--unchanged", "keep")


@pytest.mark.parametrize("sink", ["file", "apply"])
def test_a_bare_snapshot_says_that_new_tables_are_not_loaded(source, make_copy, sink):
    copy = make_copy(sink, source)
    source.run(table_of(2, "a"), table_of(2, "b"), table_of(2, "c"))
    copy.flags, copy.options["tables"] = ["--snapshot"], "a"
    copy.run()
    copy.options["tables"] = "a, b, c"
    [advice] = [line for line in copy.run().splitlines() if "loads nothing" in line]
    assert '"public.b", "public.c"' in advice and "--reload" in advice and INCREMENTAL in advice
    copy.run("--reload", "b")
    copy.assert_equal("b")
    copy.flags = [INCREMENTAL]
    log = copy.run()
    copy.assert_equal("c")
    # A target knows which tables it has whole, and a file does not.
    assert f"while the stream goes on: {1 if copy.target else 3}" in log


def test_a_publication_that_is_changed_and_changed_back_leaves_no_gap(source, copy):
    source.run(PARTITIONED, table_of(3), table_of(1, "other"), "CREATE PUBLICATION unread")
    source.run("CREATE PUBLICATION chosen FOR TABLE t, other, p WITH (publish_via_partition_root)")
    copy.options["publications"] = "chosen"
    copy.run()
    alter = "ALTER PUBLICATION chosen"
    source.run(f"{alter} DROP TABLE t", "DELETE FROM t WHERE id = 10", f"{alter} ADD TABLE t")
    source.run("ALTER PUBLICATION unread ADD TABLE other", f"{alter} SET TABLE t, other, p")
    assert re.findall(r'reloading table "public.(\w+)', copy.run()) == ["t"]
    copy.assert_equal("t")
    source.run(f"{alter} SET (publish = 'insert')", "DELETE FROM p WHERE id = 1")
    assert "does not publish all four actions" in copy.run()
    source.run("DELETE FROM p WHERE id = 2")
    source.run(f"{alter} SET (publish = 'insert, update, delete, truncate')")
    copy.run()
    copy.assert_equal("p", "TABLE p")


def test_without_capture_a_table_that_a_run_found_unpublished_is_loaded_again(source, copy):
    source.run(table_of(3), "CREATE PUBLICATION chosen FOR TABLE t")
    source.run("SELECT walfeed.capture_ddl(false)")
    copy.options["publications"] = "chosen"
    copy.run()
    source.run("ALTER PUBLICATION chosen DROP TABLE t", "DELETE FROM t WHERE id = 10")
    copy.run()
    source.run("ALTER PUBLICATION chosen ADD TABLE t")
    copy.run()
    copy.assert_equal("t")
