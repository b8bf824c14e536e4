"""A large transaction comes in blocks while it runs."""

import pytest

from plugin.streaming.consumer import Consumer, committed
from plugin.streaming.steps import (
    LARGE,
    ONLY_T,
    current_xid,
    emit,
    fill,
    numbers,
    only,
    spilled_xids,
)
from support import ops, parse_event, parse_lsn, pg_recvlogical, raises_sqlstate, wait_until

ALL = list(range(1, LARGE + 1))


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE t (a int); CREATE TABLE noise (a int)")


def test_rows_come_before_the_commit(db, walsender):
    with walsender.stream(streaming=True) as stream:
        db.run("BEGIN", fill())
        xid = current_xid(db)
        early = stream.events()
        assert spilled_xids(db) == set()
        db.run("COMMIT")
        late = stream.events()
    assert early[:2] == [
        {"op": "stream_start", "xid": xid, "first": True},
        {"op": "insert", "xid": xid, "schema": "public", "table": "t", "new": {"a": 1}},
    ]
    assert early[-1] == {"op": "stream_stop", "xid": xid}
    assert len(only(early, "stream_start")) > 1
    assert numbers(committed(early + late)) == ALL


def test_stream_commit_has_the_fields_of_commit(db, reader):
    db.run(fill())
    commit = reader.events(peek=True)[-1]
    last = reader.frames(streaming=True)[-1]
    assert last.events() == [{**commit, "op": "stream_commit"}]
    assert last.lsn == parse_lsn(commit["end_lsn"])


@pytest.mark.parametrize("options", [{}, {"streaming": False}], ids=["default", "off"])
def test_without_the_option_the_server_spills(db, walsender, options):
    with walsender.stream(**options) as stream:
        db.run("BEGIN", fill(), "SAVEPOINT s", fill(first=5000), emit("lost"))
        assert stream.events() == []
        assert current_xid(db) in spilled_xids(db)
        db.run("ROLLBACK TO s", "COMMIT", "BEGIN", fill(), "ROLLBACK")
        assert ops(stream.events()) == ["begin", *["insert"] * LARGE, "commit"]


def test_a_small_transaction_passes_a_large_one(db, reader):
    db.run("BEGIN", fill())
    db.connect().run("INSERT INTO t VALUES (0)")
    db.run(fill(first=LARGE + 1), "COMMIT")
    events = reader.events(streaming=True)
    small = ops(events).index("begin")
    assert ops(events[small - 1 : small + 4]) == [
        *("stream_stop", "begin", "insert", "commit", "stream_start")
    ]
    assert "xid" not in events[small + 1]
    assert numbers(committed(events)) == list(range(2 * LARGE + 1))


def test_two_large_transactions_interleave(db, reader):
    other = db.connect()
    db.run("BEGIN", fill(first=LARGE + 1))
    other.run("BEGIN", fill())
    db.run(fill(first=2 * LARGE + 1))
    outer, inner = current_xid(db), current_xid(other)
    other.run("COMMIT")
    db.run("COMMIT")
    events = reader.events(streaming=True)
    blocks = [event["xid"] for event in only(events, "stream_start")]
    assert blocks[0] == blocks[-1] == outer and inner in blocks
    assert numbers(committed(events)) == list(range(1, 3 * LARGE + 1))


def test_truncates_and_messages_are_streamed(db, reader):
    db.run("BEGIN", "TRUNCATE t", emit("inside"), emit("outside", False), fill())
    xid = current_xid(db)
    db.run("COMMIT")
    events = reader.events(streaming=True)
    assert ops(events[:4]) == ["message", "stream_start", "truncate", "message"]
    assert events[0]["text"] == "outside" and "xid" not in events[0]
    assert events[2]["xid"] == xid and events[2]["tables"] == [{"schema": "public", "table": "t"}]
    assert events[3] == {
        "op": "message",
        "xid": xid,
        "transactional": True,
        "prefix": "p",
        "text": "inside",
    }


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_transaction_with_nothing_to_send_sends_nothing(db, walsender, ending):
    with walsender.stream(streaming=True, **ONLY_T, relations=True) as stream:
        db.run("BEGIN", fill("noise"), "SAVEPOINT s", fill("noise"))
        assert stream.frames() == []
        db.run("ROLLBACK TO s", ending)
        assert stream.frames() == []
    blocks = "SELECT stream_count FROM pg_stat_replication_slots WHERE slot_name = %s"
    wait_until(lambda: db.value(blocks, db.slot) > 0, "the server has counted its blocks")


def test_first_marks_the_first_block_that_is_sent(db, reader):
    db.run("BEGIN", fill("noise"), "INSERT INTO t VALUES (1)", fill("noise"), "COMMIT")
    events = reader.events(streaming=True, **ONLY_T)
    assert ops(events) == ["stream_start", "insert", "stream_stop", "stream_commit"]
    assert events[0]["first"] is True


def test_a_silent_streamed_transaction_counts_as_progress(db, reader):
    reader.frames()
    db.run(fill("noise"))
    commit = reader.events(peek=True)[-1]
    events = reader.events(streaming=True, **ONLY_T, progress_interval="1h")
    assert events == [{"op": "progress", "end_lsn": commit["end_lsn"]}]


@pytest.mark.parametrize("confirm", [False, True], ids=["unconfirmed", "confirmed"])
def test_an_open_transaction_starts_again_after_a_reconnect(db, walsender, confirm):
    db.run("BEGIN", fill())
    with walsender.stream(streaming=True) as stream:
        assert numbers(stream.events())[0] == 1
        if confirm:
            stream.confirm(stream.position)
    db.run("COMMIT")
    events = walsender.events(streaming=True)
    assert events[0]["op"] == ("begin" if confirm else "stream_start")
    assert numbers(committed(events)) == ALL


def test_each_sql_call_starts_an_open_transaction_again(db, sql_reader):
    db.run("BEGIN", fill())
    assert numbers(sql_reader.events(streaming=True))[0] == 1
    db.run(fill(first=LARGE + 1), "COMMIT")
    events = sql_reader.events(streaming=True)
    assert events[0]["first"] is True
    assert numbers(committed(events)) == list(range(1, 2 * LARGE + 1))


def test_a_value_larger_than_the_memory_spills_until_its_row_is_whole(db, walsender):
    db.run("CREATE TABLE wide (a int, s text); ALTER TABLE wide ALTER s SET STORAGE EXTERNAL")
    with walsender.stream(streaming=True) as stream:
        db.run("BEGIN", "INSERT INTO wide VALUES (1, repeat('x', 300000))")
        [row] = only(stream.events(), "insert")
    assert row["new"] == {"a": 1, "s": "x" * 300000}
    spills = "SELECT spill_count FROM pg_stat_replication_slots WHERE slot_name = %s"
    db.run("COMMIT")
    wait_until(lambda: db.value(spills, db.slot) > 0, "the server has counted the spill")


def test_a_transaction_lost_in_a_crash_never_commits(db, walsender):
    db.run("BEGIN", fill())
    db.flush_wal()
    db.server.restart("immediate")
    db.reconnect()
    db.run("INSERT INTO t VALUES (0)", "CHECKPOINT")
    assert numbers(committed(walsender.events(streaming=True))) == [0]


def test_a_batch_ends_with_its_block(db, walsender):
    db.run("BEGIN", fill(), "SAVEPOINT s", fill())
    with walsender.stream(streaming=True, batch_bytes="1MB") as stream:
        blocks = [ops(frame.events()) for frame in stream.frames()]
        db.run("ROLLBACK TO s")
        assert [ops(frame.events()) for frame in stream.frames()] == [["stream_abort"]]
    assert len(blocks) > 1
    for block in blocks:
        assert block == ["stream_start", *["insert"] * (len(block) - 2), "stream_stop"]


def test_batching_changes_no_line(db, walsender):
    db.run("BEGIN", fill(), emit("m"), "COMMIT")
    single = walsender.lines(streaming=True, peek=True)
    assert parse_event(single[-1])["op"] == "stream_commit"
    assert walsender.lines(streaming=True, batch_bytes="1kB", peek=True) == single
    assert pg_recvlogical(db, ("streaming", None)) == single


def test_confirming_the_highest_position_seen_loses_nothing(db, walsender):
    """pg_recvlogical confirms so, and may be stopped between any two messages."""
    db.run(fill())
    with walsender.stream(streaming=True) as stream:
        *blocks, commit = stream.frames()
        assert ops(commit.events()) == ["stream_commit"]
        stream.confirm(max(frame.lsn for frame in blocks))
    assert numbers(Consumer().take(walsender.events(streaming=True)).committed) == ALL


@pytest.mark.parametrize("cause", ["streaming", "two-phase"])
def test_what_needs_the_commit_is_refused(reader, cause):
    for field in ("commit_lsn", "time", "seq"):
        with raises_sqlstate("22023", cause, field):
            reader.frames((cause, "on"), include=field)
    with raises_sqlstate("22023", cause, "transactions"):
        reader.frames((cause, "on"), transactions=False)
