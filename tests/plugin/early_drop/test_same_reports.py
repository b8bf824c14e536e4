"""What the replay of an unwanted row brings about must still happen, and at the same place."""

import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from extension.calls import outline, set_feed
from plugin.early_drop.comparing import LONG, WAL2JSON, agreed, create_table, start_here
from plugin.filtering.checks import case
from plugin.streaming.steps import fill
from support import ops, wait_until


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE EXTENSION walfeed", *map(create_table, ["wanted", "bulk", "other"]))
    db.run("CREATE PUBLICATION p FOR TABLE wanted")
    set_feed(db, "wanted")
    start_here(db)


def noise(first, table="bulk"):
    return fill(table, first, 5)


def test_a_progress_event_ends_a_transaction_that_was_dropped_whole(db, walsender):
    with walsender.stream(tables="wanted", progress_interval="1ms") as stream:
        for first in (10, 20, 30):
            db.run("SELECT pg_sleep(0.002)", noise(first))
            assert ops(stream.events()) == ["progress"]


def test_wal2json_still_sends_the_empty_transaction(db, reader):
    db.run(noise(10), noise(20), noise(30))
    sent = agreed(reader, **WAL2JSON, add_tables="public.wanted")
    assert [event["action"] for event in sent.events] == ["B", "C"] * 3


def test_keepalives_pass_a_dropped_load_unasked(db, walsender):
    db.run(noise(-10))
    with walsender.stream(tables="wanted") as stream:
        db.run("BEGIN", fill("bulk"))
        end = db.flush_wal()

        def has_passed():
            select.select([stream.cursor], [], [], 0.1)
            assert stream.cursor.read_message() is None
            return stream.cursor.wal_end >= end

        wait_until(has_passed, "a keepalive names the end of the load")
        db.run("COMMIT")


def test_a_synchronous_commit_that_was_dropped_whole_returns(db, walsender, alter_system):
    db.run(noise(-10))
    writer = db.connect()
    writer.run("SET synchronous_commit = on")
    alter_system("synchronous_standby_names = '*'")
    with walsender.stream(tables="wanted") as stream, ThreadPoolExecutor() as pool:
        commit = pool.submit(writer.run, fill("bulk"))

        def confirm():
            assert stream.events() == []
            stream.confirm(stream.position)
            return commit.done()

        wait_until(confirm, "the commit returns")
        commit.result()


def test_a_name_that_is_wrong_from_the_start(db, reader):
    db.run(noise(10), noise(20), "INSERT INTO wanted VALUES (1)")
    for options, sqlstate in [
        ({"tables": "wanted EXCEPT (typo)"}, "42703"),
        ({"tables": "w*, typo (id)"}, "42P01"),
        ({"publications": "p, typo"}, "42704"),
        ({"feed": "typo"}, "42704"),
    ]:
        with case(options):
            assert agreed(reader, **options).error[0] == sqlstate
    for options in [{"tables": "wanted, typo"}, {"exclude_tables": "bulk, typo"}]:
        sent = agreed(reader, **options)
        assert sent.ids() == [1] and len(sent.warnings) == 1


BREAK_NAMES = """ALTER TABLE wanted RENAME v TO w; ALTER TABLE other RENAME TO other_2;
                 DROP PUBLICATION p; DELETE FROM walfeed.feeds"""
BROKEN = [
    ({"tables": "wanted EXCEPT (v)"}, "42703"),
    ({"tables": "other*, other (id)"}, "42P01"),
    ({"publications": "p"}, "42704"),
    ({"feed": "f"}, "42704"),
]
SEQUELS = {
    "next transaction": [BREAK_NAMES, noise(20)],
    "same transaction": ["BEGIN", noise(20), BREAK_NAMES, noise(30), "COMMIT"],
    "after other DDL": ["BEGIN; TRUNCATE bulk", noise(20), BREAK_NAMES, noise(30), "COMMIT"],
    "savepoint": [BREAK_NAMES, "BEGIN; SAVEPOINT s", noise(20), "ROLLBACK TO s", noise(30), "END"],
    "upsert": [BREAK_NAMES, f"INSERT INTO bulk VALUES (20, '{LONG}') ON CONFLICT DO NOTHING"],
}


@pytest.mark.parametrize("sequel", SEQUELS)
def test_a_name_that_goes_is_reported_at_the_next_unwanted_row(db, reader, sequel):
    db.run(noise(10), *SEQUELS[sequel], noise(40))
    for options, sqlstate in BROKEN:
        with case(options):
            assert agreed(reader, **options).error[0] == sqlstate
    assert len(agreed(reader, tables="wanted, other").warnings) == 1


def test_a_row_of_another_origin_does_not_stand_in_for_the_next(db, reader):
    """A name is matched at the replay, which then passes over the row without any check."""
    origin = db.name
    db.run(f"SELECT pg_replication_origin_create('{origin}')", noise(10), BREAK_NAMES, "BEGIN")
    db.run(f"SELECT pg_replication_origin_session_setup('{origin}')", noise(20))
    db.run("SELECT pg_replication_origin_session_reset()", noise(30), "COMMIT", noise(40))
    assert agreed(reader, tables="wanted EXCEPT (v)", exclude_origins=origin).error[0] == "42703"
    db.run(f"SELECT pg_replication_origin_drop('{origin}')")


def test_a_name_that_only_an_unfinished_transaction_has_put_right(db, reader):
    db.run(noise(10), "ALTER TABLE wanted RENAME v TO w")
    mender = db.connect()
    mender.run("BEGIN", "ALTER TABLE wanted RENAME w TO v", fill("wanted"))
    db.run(noise(20), noise(30))
    assert agreed(reader, tables="wanted EXCEPT (v)", streaming=True).error[0] == "42703"


@pytest.mark.parametrize("savepoint", [False, True])
def test_a_transaction_that_an_edit_overtook_asks_for_a_reload(db, reader, savepoint):
    db.run(noise(10), noise(10, "other"))
    writer = db.connect()
    writer.run("BEGIN")
    if savepoint:
        writer.run("SAVEPOINT s", noise(20), "ROLLBACK TO s")
    writer.run(noise(30, "other"), noise(30))
    set_feed(db, "wanted, bulk, other")
    writer.run("COMMIT")
    events = agreed(reader, feed="f").events
    assert outline(events) == [
        f"resync {table}: feed" for table in ("bulk", "other", "other", "bulk")
    ]
