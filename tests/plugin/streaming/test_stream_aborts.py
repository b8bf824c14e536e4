"""What was streamed and then rolled back never looks committed."""

import pytest

from plugin.streaming.consumer import committed
from plugin.streaming.steps import (
    LARGE,
    ONLY_T,
    current_xid,
    emit,
    fill,
    numbers,
    only,
    spilled_xids,
    xid_of_row,
)
from support import ReplicationReader


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE t (a int); CREATE TABLE noise (a int)")


def texts(events):
    return [event["text"] for event in only(events, "message")]


def test_a_rollback_aborts_the_whole_transaction(db, walsender):
    with walsender.stream(streaming=True) as stream:
        db.run("BEGIN", fill())
        xid = current_xid(db)
        assert numbers(stream.events())
        db.run("ROLLBACK")
        assert stream.events() == [{"op": "stream_abort", "xid": xid}]


def test_a_rolled_back_savepoint_spares_the_rest(db, reader):
    db.run("BEGIN", fill(), "SAVEPOINT s", fill(first=LARGE + 1))
    xid, subxid = current_xid(db), xid_of_row(db, LARGE + 1)
    db.run("ROLLBACK TO s", "INSERT INTO t VALUES (0)", "COMMIT")
    events = reader.events(streaming=True)
    assert only(events, "stream_abort") == [{"op": "stream_abort", "xid": xid, "subxid": subxid}]
    assert numbers(committed(events)) == [*range(1, LARGE + 1), 0]


def test_each_nested_savepoint_that_sent_something_has_its_own_abort(db, walsender):
    with walsender.stream(streaming=True, **ONLY_T) as stream:
        db.run("BEGIN", "SAVEPOINT kept", "INSERT INTO t VALUES (1)", "RELEASE kept")
        db.run("SAVEPOINT lost", "INSERT INTO t VALUES (2)")
        db.run("SAVEPOINT released", "INSERT INTO t VALUES (3)", "RELEASE released")
        db.run("SAVEPOINT nested", "INSERT INTO t VALUES (4)", "SAVEPOINT silent", fill("noise"))
        writers = [xid_of_row(db, a) for a in (1, 2, 3, 4)]
        events = stream.events()
        assert [event["subxid"] for event in only(events, "insert")] == writers
        db.run("ROLLBACK TO lost", "COMMIT")
        events += stream.events()
    assert sorted(event["subxid"] for event in only(events, "stream_abort")) == writers[1:]
    assert numbers(committed(events)) == [1]


def test_an_exception_block_is_a_subtransaction(db, walsender):
    with walsender.stream(streaming=True) as stream:
        db.run("BEGIN", "INSERT INTO t VALUES (0)", fill("noise"))
        events = stream.events()
        db.run(f"DO $$ BEGIN {fill('noise')}; RAISE 'no'; EXCEPTION WHEN OTHERS THEN END $$")
        db.run("COMMIT")
        events += stream.events()
    assert len(only(events, "stream_abort")) == 1
    assert numbers(committed(events)) == list(range(LARGE + 1))


def test_a_truncate_in_a_rolled_back_savepoint_is_dropped(db, walsender):
    with walsender.stream(streaming=True, **ONLY_T) as stream:
        db.run("BEGIN", "INSERT INTO t VALUES (1)", "SAVEPOINT s", "TRUNCATE t", fill("noise"))
        events = stream.events()
        db.run("ROLLBACK TO s", "COMMIT")
        events += stream.events()
    assert only(events, "truncate")
    assert [event["op"] for event in committed(events)] == ["insert"]


@pytest.mark.parametrize("live", [True, False], ids=["live", "afterwards"])
def test_a_message_first_in_a_rolled_back_savepoint_is_dropped(db, walsender, live):
    def write(catch_up):
        db.run("BEGIN", emit("top"), "INSERT INTO noise VALUES (0)")
        db.run("SAVEPOINT a", emit("released"), "RELEASE a")
        db.run("SAVEPOINT b", emit("lost"), "SAVEPOINT c", emit("lost inside"), fill("noise"))
        early = catch_up()
        db.run("ROLLBACK TO b", emit("after"), "COMMIT")
        return early

    options = {"streaming": True, **ONLY_T, "messages": "*"}
    if live:
        with walsender.stream(**options) as stream:
            events = write(stream.events) + stream.events()
    else:
        events = write(list) + walsender.events(**options)
    assert texts(events) == ["top", "released", "lost", "lost inside", "after"]
    assert texts(committed(events)) == ["top", "released", "after"]
    # Once a subtransaction has committed, its messages no longer name it.
    assert ["subxid" in event for event in only(events, "message")[:4]] == [False, live, True, True]


def test_a_message_in_a_released_savepoint_falls_with_its_parent(db, reader):
    db.run("BEGIN", "INSERT INTO t VALUES (0)", "SAVEPOINT parent", "SAVEPOINT child")
    db.run(emit("lost"), "RELEASE child", fill(), "ROLLBACK TO parent", "COMMIT")
    events = reader.events(streaming=True)
    assert texts(events) == ["lost"]
    assert [event["op"] for event in committed(events)] == ["insert"]


def spill_then_stream(db, reader, options, change):
    """A savepoint spills behind the confirmed position, is streamed, and then rolls back."""
    db.run("BEGIN", "INSERT INTO t VALUES (0)", "SAVEPOINT s", "INSERT INTO t VALUES (-1)", change)
    subxid = xid_of_row(db, -1)
    reader.frames()
    with reader.stream(**options) as stream:
        assert stream.frames() == []
        assert subxid in spilled_xids(db, reader.slot)
        db.run("INSERT INTO t VALUES (-2)")
        frames = stream.frames()
        db.run("ROLLBACK TO s", "COMMIT")
        return frames + stream.frames()


@pytest.mark.parametrize(
    "change",
    [
        fill(count=3000),
        fill(count=5000),
        "SELECT pg_logical_emit_message(true, 'p', '') FROM generate_series(1, 5000)",
    ],
    ids=["3000 rows", "5000 rows", "5000 messages"],
)
def test_a_savepoint_that_spilled_before_it_was_streamed_has_its_abort(db, walsender, change):
    frames = spill_then_stream(db, walsender, {"streaming": True}, change)
    events = [event for frame in frames for event in frame.events()]
    assert len(only(events, "insert", "message")) > 3000
    assert committed(events) == [
        {"op": "insert", "schema": "public", "table": "t", "new": {"a": 0}}
    ]


def test_the_server_alone_omits_that_abort_past_4096_changes(db):
    """Shows that the test above meets the defect that it guards against."""
    reader = ReplicationReader(db, db.create_slot("plain", "test_decoding"))

    def is_abort_reported(rows):
        db.run("DELETE FROM t")
        frames = spill_then_stream(db, reader, {"stream_changes": True}, fill(count=rows))
        assert frames[-1].payload.startswith(b"committing streamed")
        return any(frame.payload.startswith(b"aborting streamed") for frame in frames)

    assert is_abort_reported(3000)
    if is_abort_reported(5000):
        pytest.skip("this server reports the abort by itself")
