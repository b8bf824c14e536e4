"""Transactions that send nothing must still let the slot and the server move on."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ops, parse_lsn, wait_until
from support.database import format_lsn

NOISE = "INSERT INTO noise VALUES (1)"


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE t (a int); CREATE TABLE noise (a int)")


def test_a_transaction_with_nothing_to_send_sends_nothing(db, reader):
    db.run("SELECT pg_current_xact_id()", "ANALYZE t", "DELETE FROM t", "CREATE SEQUENCE s")
    db.run("SELECT nextval('s')", "CREATE UNLOGGED TABLE u AS SELECT 1")
    assert reader.frames(peek=True, relations=True) == []
    db.run(NOISE, "TRUNCATE noise")
    assert reader.frames(exclude_tables="noise", relations=True) == []


def test_at_most_one_progress_event_per_interval(db, reader):
    db.run(*[NOISE] * 20)
    [frame] = reader.frames(tables="t", progress_interval="1h", batch_bytes="64kB")
    [event] = frame.events()
    assert event == {"op": "progress", "end_lsn": format_lsn(frame.lsn)}


def test_a_transaction_that_sent_something_needs_no_progress_event(db, reader):
    reader.frames()
    db.run("INSERT INTO t VALUES (1)")
    assert ops(reader.events(progress_interval="1ms")) == ["begin", "insert", "commit"]


def test_progress_events_keep_coming_and_are_safe_to_confirm(db, walsender):
    other = db.connect()
    other.run("BEGIN", "INSERT INTO t VALUES (1)")
    with walsender.stream(tables="t", progress_interval="1ms") as stream:
        events = []

        def make_noise():
            db.run(NOISE)
            events.extend(stream.events())
            return len(events) >= 3

        wait_until(make_noise, "three progress events have come")
        assert set(ops(events)) == {"progress"}
        positions = [parse_lsn(event["end_lsn"]) for event in events]
        assert positions == sorted(set(positions))
        stream.confirm(positions[-1])
    other.run("COMMIT")
    assert walsender.new_rows(tables="t") == [{"a": 1}]


def test_a_filtered_synchronous_commit_returns(db, walsender, alter_system):
    alter_system("synchronous_standby_names = 'feed'")
    walsender.settings = {"application_name": "feed", "wal_sender_timeout": "0"}
    writer = db.connect()
    writer.run("SET synchronous_commit = on")
    with walsender.stream(tables="t") as stream, ThreadPoolExecutor() as pool:
        stream.frames()
        stream.confirm(stream.position)
        state = "SELECT sync_state FROM pg_stat_replication WHERE pid = %s"
        wait_until(lambda: db.value(state, stream.pid) == "sync", "the reader is synchronous")
        commit = pool.submit(writer.run, NOISE)

        def confirm_what_the_server_volunteers():
            assert stream.cursor.read_message() is None
            stream.cursor.send_feedback(flush_lsn=stream.cursor.wal_end, force=True)
            return commit.done()

        try:
            wait_until(confirm_what_the_server_volunteers, "the commit returns")
        finally:
            writer.raw.cancel()
        commit.result()


@pytest.mark.parametrize(
    ("plugin", "row"), [("walfeed", '"new":{"a":0}'), ("walfeed_wal2json", '"columnvalues":[0]')]
)
def test_a_long_filtered_transaction_does_not_time_the_walsender_out(db, plugin, row):
    slot = db.create_slot(f"{db.name}_slow", plugin)
    # A costly filter keeps the walsender silent for seconds, with few rows to write.
    db.run("INSERT INTO t SELECT generate_series(1, 4000); INSERT INTO t VALUES (0)")
    slow_filter = "md5(repeat(repeat($$x$$, 1000), 600 + a % 2)) IS NULL OR a = 0"
    output = db.server.run(
        "pg_recvlogical",
        f"--dbname=dbname={db.name} options=-cwal_sender_timeout=2s",
        f"--slot={slot}",
        f"--endpos={format_lsn(db.flush_wal())}",
        f"--option=tables=t WHERE ({slow_filter})",
        *("--start", "--no-loop", "--file=-", "--status-interval=0", "--fsync-interval=0"),
    )
    db.wait_for_release(slot)
    assert row in output
    assert "replication timeout" not in db.log()
