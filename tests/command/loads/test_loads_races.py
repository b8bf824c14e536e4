"""The orders of events in which a load could lose a value or a row, each forced."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from command.loads.copies import LARGE, table_of
from scripts.scratch import Server
from support import wait_until

# With the rows 10 to 60, and the first chunk read: 10 and 20.
BETWEEN_CHUNKS = {
    "an update of an unread row": "UPDATE t SET n = 1 WHERE id = 30",
    "an update of a read row": "UPDATE t SET n = 1 WHERE id = 10",
    "a key that moves into the read part": "UPDATE t SET id = 15 WHERE id = 50",
    "a key that moves out of the read part": "UPDATE t SET id = 55 WHERE id = 10",
    "a row that is gone at the fetch": """UPDATE t SET id = 15 WHERE id = 50;
                                          UPDATE t SET n = 1 WHERE id = 15;
                                          DELETE FROM t WHERE id = 15""",
    "another row that has taken the key": """UPDATE t SET id = 15 WHERE id = 50;
                                             UPDATE t SET id = 5 WHERE id = 15;
                                             UPDATE t SET id = 15 WHERE id = 60""",
    "a column that is renamed before the fetch": """UPDATE t SET id = 15 WHERE id = 50;
                                                    ALTER TABLE t RENAME body TO text""",
    "a column that is widened before the fetch": """UPDATE t SET id = 15 WHERE id = 50;
                                                    ALTER TABLE t ALTER body TYPE varchar""",
    "a key that becomes a bigint": """UPDATE t SET id = 15 WHERE id = 50;
                                      ALTER TABLE t ALTER id TYPE bigint""",
    "another key": """UPDATE t SET id = 15 WHERE id = 50; UPDATE t SET n = -id;
                      ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)""",
    "a new column": "ALTER TABLE t ADD added int DEFAULT 7",
    "a rewrite": "ALTER TABLE t ALTER n TYPE int USING id + 1",
    "a truncate": f"TRUNCATE t; INSERT INTO t VALUES (5, 0, {LARGE}), (35, 0, {LARGE})",
    "a second resync": """DELETE FROM t WHERE id = 10; SELECT walfeed.request_reload('t');
                          SELECT walfeed.request_reload('t')""",
    "VACUUM FULL": "VACUUM FULL t",
}


@pytest.mark.parametrize("is_reload", [False, True], ids=["first", "reload"])
def test_changes_between_two_chunks(source, copy, is_reload):
    """Each case has a table of its own, whose load is stopped after a chunk."""
    tables = [f"t{number}" for number in range(len(BETWEEN_CHUNKS))]
    for table, statements in zip(tables, BETWEEN_CHUNKS.values(), strict=True):
        if not is_reload:
            copy.run()
        # A table that is created as unlogged needs a load once it is logged.
        source.run(table_of(6, table).replace("CREATE TABLE", "CREATE UNLOGGED TABLE"))
        source.run(f"ALTER TABLE {table} SET LOGGED")
        if is_reload:
            copy.run()
            source.run(f"ALTER TABLE {table} ALTER id TYPE int USING id + 0")
        copy.load_one_chunk(2)
        for statement in statements.split(";"):
            source.run(re.sub(r"\bt(?=\b|_pkey)", table, statement))
    copy.run()
    for table in tables:
        copy.assert_equal(table)


def test_a_table_that_is_renamed_between_two_chunks(source, copy):
    source.run(table_of(6))
    copy.load_one_chunk(2)
    source.run("UPDATE t SET id = 15 WHERE id = 50", "ALTER TABLE t RENAME TO u", table_of(2))
    copy.run()
    copy.assert_equal("u")
    copy.assert_equal("t")


def test_rows_that_enter_and_leave_a_filter_and_an_edit_of_the_feed(source, copy):
    source.run(table_of(6), "INSERT INTO walfeed.feeds VALUES ('f', 't WHERE (id <> 50)')")
    copy.options["feed"] = "f"
    copy.load_one_chunk(2)
    source.run("UPDATE t SET id = 15 WHERE id = 50", "UPDATE t SET id = 50 WHERE id = 10")
    copy.run()
    copy.assert_equal("t", "SELECT * FROM t WHERE id <> 50")
    copy.load_one_chunk(2, "--reload", "t")
    source.run("UPDATE walfeed.feeds SET tables = 't WHERE (id > 15)'")
    copy.run()
    copy.assert_equal("t", "SELECT * FROM t WHERE id > 15")


def test_a_masked_key_is_followed_and_shows_nowhere(source, copy):
    source.run(table_of(6, key="text PRIMARY KEY"), "UPDATE t SET id = 'secret' || id")
    copy.options["tables"] = "t MASK (id hash)"
    copy.load_one_chunk(2)
    stored = copy.stored_text()
    assert '"cursor":' in stored and "secret" not in stored
    source.run("UPDATE t SET id = 'secret05' WHERE id = 'secret50'")
    assert "reloading" not in copy.run()
    copy.assert_equal("t", hashing="id")


@contextmanager
def holder(source, alter_system, statement):
    """Two functions: one commits the statement without making it visible, and one lets it go."""
    alter_system("synchronous_standby_names = 'absent'")
    writer = source.connect()
    writer.run("SET synchronous_commit = on")
    pid = writer.raw.get_backend_pid()
    waits = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = 'SyncRep'"
    with ThreadPoolExecutor() as pool:

        def is_held(sql):
            commit = pool.submit(writer.run, sql)
            wait_until(lambda: commit.done() or source.rows(waits, pid), "it commits")
            return None if commit.done() else commit

        # The checkpointer has to take up the setting first.
        probe = wait_until(lambda: is_held("SELECT pg_logical_emit_message(true, '', '')"), "so")
        source.rows("SELECT pg_cancel_backend(%s)", pid)
        probe.result()

        def release():
            source.rows("SELECT pg_cancel_backend(%s)", pid)

        def hold():
            assert is_held(statement)

        try:
            yield hold, release
        finally:
            release()


@contextmanager
def held_commit(source, alter_system, statement):
    """The statement's commit is in the log, and is not visible until the block ends."""
    with holder(source, alter_system, statement) as (hold, _):
        hold()
        yield


def test_a_chunk_waits_for_a_commit_that_an_earlier_run_delivered(source, copy, alter_system):
    source.run(table_of(6), table_of(1, "a"))
    copy.options["tables"] = "a"
    copy.run()
    copy.options["tables"] = "a, t"
    copy.load_one_chunk(2)
    with held_commit(source, alter_system, "UPDATE t SET n = 1, body = 'new' WHERE id = 30"):
        running = copy.start()
        running.wait_until_confirmed(source, copy.slot)
        running.stop()
        running = copy.start()
        source.run("INSERT INTO a VALUES (2)")
        running.wait_until(lambda: len(copy.rows("a")) == 2, "the stream goes on")
        assert {row["id"] for row in copy.rows("t")} == {"10", "20", "30"}
    running.wait_until(lambda: copy.scanned() == 0, "the load ends")
    running.stop()
    copy.assert_equal("t")


def test_a_fetch_waits_for_the_commit_of_its_event(source, copy, alter_system):
    source.run(table_of(2))
    copy.options["tables"] = "t WHERE (id > 10)"
    copy.run()
    with held_commit(source, alter_system, "UPDATE t SET id = 11 WHERE id = 10"):
        running = copy.start()
        waits = "SELECT FROM pg_stat_activity WHERE query ~ 'read_unchanged' AND wait_event = %s"
        running.wait_until(lambda: source.rows(waits, "transactionid"), "the fetch waits")
    running.wait_until_confirmed(source, copy.slot)
    running.stop()
    copy.assert_equal("t")


@pytest.mark.parametrize("has_key", [True, False])
def test_a_chunk_that_sees_a_later_commit_but_not_an_earlier_one(
    source, copy, alter_system, has_key
):
    """The earlier one updates one of its rows, without the large value. The later one's row must
    not end up there twice."""
    source.run(table_of(1, key="int PRIMARY KEY" if has_key else "int"))
    source.run(f"ALTER TABLE t REPLICA IDENTITY {'DEFAULT' if has_key else 'FULL'}")
    copy.run()
    waits = (
        "SELECT query_start FROM pg_stat_activity WHERE query ~ 'read_chunk' AND wait_event = %s"
    )
    with (
        holder(source, alter_system, "INSERT INTO t VALUES (1)") as (hold_first, release_first),
        holder(source, alter_system, "UPDATE t SET n = 1 WHERE id = 10") as (
            hold_earlier,
            release_earlier,
        ),
    ):
        hold_first()
        running, attempts = copy.start("--reload", "t"), set()

        def has_patience():
            attempts.update(source.column(waits, "transactionid"))
            return len(attempts) >= 4

        # By its fourth attempt, the chunk waits long enough for these steps.
        running.wait_until(has_patience, "the chunk waits for the first commit")
        hold_earlier()
        source.run("INSERT INTO t VALUES (3)")
        release_first()
        running.wait_until(lambda: "reloading" in running.stderr(), "the chunk is placed")
        release_earlier()
    running.stop()
    copy.run()
    copy.assert_equal("t")


def test_a_transaction_that_is_open_during_the_whole_load_holds_nothing_up(source, copy):
    source.run(table_of(6), table_of(3, "keyless", "int"))
    source.run("ALTER TABLE keyless REPLICA IDENTITY FULL")
    copy.run()
    writer = source.connect()
    writer.run("BEGIN", "UPDATE t SET id = id + 1", "DELETE FROM keyless WHERE id = 10")
    copy.run("--reload", "t", "--reload", "keyless", "--chunk-rows", 2)
    copy.assert_equal("t")
    writer.run("COMMIT")
    copy.run()
    copy.assert_equal("t")
    copy.assert_equal("keyless")


@pytest.mark.parametrize(
    ("option", "value", "statement"),
    [
        ("publications", "chosen", "ALTER PUBLICATION chosen ADD TABLE t"),
        ("feed", "chosen", "UPDATE walfeed.feeds SET tables = 'a, t'"),
    ],
)
def test_a_writer_that_is_open_when_its_table_enters(source, copy, option, value, statement):
    source.run(table_of(2), table_of(1, "a"), "CREATE PUBLICATION chosen FOR TABLE a")
    source.run("INSERT INTO walfeed.feeds VALUES ('chosen', 'a')")
    source.create_slot(copy.slot, two_phase=True)
    copy.options[option] = value
    copy.run()
    running = copy.start()
    source.run("BEGIN", "UPDATE t SET n = 1", "PREPARE TRANSACTION 'open'", statement)
    has_asked = (
        "SELECT FROM pg_stat_activity WHERE query ~ '^SET LOCAL.*read_chunk' AND state = 'idle'"
    )
    running.wait_until(lambda: copy.rows("t") or source.rows(has_asked), "it has tried a chunk")
    source.run("INSERT INTO a VALUES (1)")
    running.wait_until(lambda: len(copy.rows("a")) == 2, "the stream goes on")
    source.run("COMMIT PREPARED 'open'")
    running.stop()
    copy.run()
    copy.assert_equal("t")


def test_a_locked_table_waits_while_the_others_go_on(source, copy):
    source.run(table_of(3), table_of(3, "u"))
    copy.run()
    locker = source.connect()
    locker.run("BEGIN", "LOCK t", "DELETE FROM t WHERE id = 10")
    running = copy.start("--reload", "t", "--reload", "u")
    running.wait_until(lambda: 'reloading table "public.u"' in running.stderr(), "u is loaded")
    source.run("INSERT INTO u VALUES (1)")
    running.wait_until(lambda: len(copy.rows("u")) == 4, "the stream goes on")
    locker.run("COMMIT")
    running.wait_until(lambda: 'reloading table "public.t"' in running.stderr(), "t is loaded")
    running.stop()
    copy.run()
    copy.assert_equal("t")


def test_no_change_to_a_table_without_a_key_comes_between_its_markers(source, file):
    source.run(table_of(4, key="int"), "ALTER TABLE t REPLICA IDENTITY FULL", table_of(0, "a"))
    running = file.start("--load-rate", 1)
    running.wait_until(lambda: file.rows("t"), "the piece has begun")
    source.run("INSERT INTO a VALUES (1)", "DELETE FROM t WHERE id = 40")
    running.wait_until_confirmed(source, file.slot)
    running.stop()
    steps = [
        (each["op"], each["table"])
        for each in file.events()
        if each["op"] != "relation" and "table" in each
    ]
    assert (
        steps.index(("insert", "a")) < steps.index(("load_end", "t")) < steps.index(("delete", "t"))
    )
    file.assert_equal("t")


@pytest.mark.since(16)
def test_loads_from_a_standby(source, copy):
    source.run(table_of(6), table_of(2, "keyless", "int"))
    with Server(standby_of=source.server, settings={"hot_standby_feedback": "on"}) as standby:
        copy.dsn = standby.dsn(source.name)
        running = copy.start("--chunk-rows", 2, "--load-rate", 2)

        def has_begun():
            source.run("SELECT pg_log_standby_snapshot()")
            return copy.scanned()

        running.wait_until(has_begun, "a chunk is stored")
        source.run("UPDATE t SET id = 15 WHERE id = 50", "INSERT INTO keyless VALUES (1)")
        running.wait_until(lambda: len(copy.rows("keyless")) == 3, "the standby has that")
        running.stop()
        copy.run()
        copy.assert_equal("t")
        copy.assert_equal("keyless")
