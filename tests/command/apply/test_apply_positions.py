"""Exactly once: what commits together, and where it starts again."""

from contextlib import closing

from command.apply.applying import PlainDatabase
from scripts.scratch import Server
from support import parse_lsn

# Without a key, a row that came twice would show.
TABLE = "CREATE TABLE t (id int, note text)"


def insert(first, last):
    return f"INSERT INTO t SELECT generate_series({first}, {last}), repeat('x', 200)"


def test_the_position_commits_with_the_rows(source, target, apply):
    source.run(TABLE)
    apply.run()
    source.rows("SELECT pg_copy_logical_replication_slot(%s, 'earlier')", apply.slot)
    # Later commits advance the position again, so a trigger records each xid that updates it.
    target.run(
        "CREATE TABLE moves ()",
        """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN INSERT INTO moves DEFAULT VALUES; RETURN NULL; END'""",
        "CREATE TRIGGER note AFTER UPDATE ON walfeed_apply.sources EXECUTE FUNCTION note()",
        "ALTER TABLE walfeed_apply.sources ENABLE ALWAYS TRIGGER note",
    )
    source.run(insert(1, 3))
    apply.run()
    [(origin, position)] = target.rows("SELECT origin, position FROM walfeed_apply.sources")
    assert target.value("SELECT pg_replication_origin_progress(%s, false)", origin) == position
    [xid] = target.column("SELECT DISTINCT xmin::text FROM t")
    assert xid in target.column("SELECT xmin::text FROM moves")
    assert source.confirmed_lsn(apply.slot) >= parse_lsn(position)
    # As after a crash of the source, which forgets what was confirmed.
    source.drop_slot(apply.slot)
    source.rows("SELECT pg_copy_logical_replication_slot('earlier', %s)", apply.slot)
    source.run(insert(4, 5))
    apply.run()
    apply.assert_copied("t")


def test_a_large_transaction_is_neither_split_nor_confirmed_early(source, target, apply):
    source.run(TABLE, "CREATE TABLE last (id int)")
    apply.run()
    blocker = target.connect()
    blocker.run("BEGIN", "LOCK last IN SHARE MODE")
    source.run(insert(0, 0), f"{insert(1, 20000)}; INSERT INTO last VALUES (1)")
    end = source.flush_wal()
    apply.start()
    apply.wait_until(lambda: target.rows("SELECT FROM pg_locks WHERE NOT granted"), "it waits")
    assert target.column("SELECT id FROM t") == [0]
    assert source.confirmed_lsn(apply.slot) < end
    apply.kill()
    blocker.run("ROLLBACK")
    apply.run()
    apply.assert_copied("t", "last")


def test_streamed_and_prepared_transactions_apply_at_their_commit(source, target, make_apply):
    source.run(TABLE, f"ALTER DATABASE {source.name} SET logical_decoding_work_mem = '64kB'")
    target.run(TABLE)
    apply = make_apply(source, target, "--create", "-o", "streaming", "-o", "two-phase")
    apply.run()
    source.run("BEGIN", insert(1, 1000), "SAVEPOINT s", insert(1, 1000), "ROLLBACK TO s")
    source.run("PREPARE TRANSACTION 'p'", insert(0, 0))
    apply.run()
    assert target.column("SELECT id FROM t") == [0]
    source.run("COMMIT PREPARED 'p'")
    apply.run()
    apply.assert_copied("t")


def test_a_lost_slot_needs_a_new_snapshot(source, target, make_apply):
    source.run(TABLE, insert(1, 3))
    apply = make_apply(source, target)
    apply.run("--snapshot")
    source.drop_slot(apply.slot)
    source.run(insert(4, 5))
    assert "--snapshot" in apply.fails("--create")
    apply.run("--snapshot")
    apply.assert_copied("t")


def test_two_databases_feed_each_other_without_a_loop(source, target, make_apply):
    for db in (source, target):
        db.run(TABLE)
    options = ["--create", "-o", "origins=none"]
    both = [make_apply(source, target, *options), make_apply(target, source, *options)]
    for apply in both:
        apply.run()
    source.run(insert(1, 1))
    target.run(insert(2, 2))
    for apply in both * 2:
        apply.run()
    for db in (source, target):
        assert db.column("SELECT id FROM t ORDER BY id") == [1, 2]


def test_the_slot_stays_behind_the_target_after_work_that_changed_nothing(source, make_apply):
    source.run(TABLE, "CREATE TABLE other (id int)")
    # In the source's cluster, the target's own commits would move the position on.
    with Server() as server, closing(PlainDatabase(server)) as target:
        apply = make_apply(source, target, "--snapshot", "-o", "tables=t")
        apply.run()
        apply.start("-o", "progress-interval=1ms")
        for _ in range(3):
            end = source.value("INSERT INTO other VALUES (1) RETURNING pg_current_wal_insert_lsn()")
            apply.wait_until_confirmed(parse_lsn(end) + 1)
            confirmed = source.confirmed_lsn(apply.slot)
            stored = target.value("SELECT position FROM walfeed_apply.sources")
            assert confirmed <= parse_lsn(stored)


def test_a_first_load_of_no_tables_counts_as_one(apply):
    apply.run()
    apply.run()


def test_the_metadata_of_a_later_release_is_refused(source, target, apply):
    source.run(TABLE)
    apply.run()
    target.run(
        "UPDATE walfeed_apply.format SET version = version + 1",
        "ALTER TABLE walfeed_apply.sources RENAME TO something_else",
    )
    assert "has version 2" in apply.fails()
