"""Prepared transactions: their events, and which slots and options send them."""

import pytest

from plugin.streaming.consumer import Consumer, committed
from plugin.streaming.steps import LARGE, ONLY_T, current_xid, emit, fill, numbers, only
from support import ops, parse_event, parse_lsn, pg_recvlogical, raises_sqlstate

EARLY = ["begin_prepare", "insert", "prepare", "commit_prepared"]
LATE = ["begin", "insert", "commit"]

two_phase_slot = pytest.mark.database(two_phase=True)


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE t (a int); CREATE TABLE noise (a int)")


def prepare(db, *statements, gid="g"):
    db.run("BEGIN", *statements)
    xid = current_xid(db)
    db.rows("PREPARE TRANSACTION %s", gid)
    return xid


def commit_a_prepared_row(db):
    prepare(db, "INSERT INTO t VALUES (1)")
    db.run("COMMIT PREPARED 'g'")


def is_two_phase(db):
    return db.value("SELECT two_phase FROM pg_replication_slots WHERE slot_name = %s", db.slot)


@two_phase_slot
def test_the_events_of_a_commit(db, reader):
    plain = type(reader)(db, db.create_slot("plain"))
    xid = prepare(db, "INSERT INTO t VALUES (1)", emit("m"))
    frames = reader.frames()
    begin, row, message, end = (frame.events()[0] for frame in frames)
    assert list(begin) == ["op", "xid", "gid", "prepare_lsn", "time"]
    assert (begin["op"], begin["xid"], begin["gid"]) == ("begin_prepare", xid, "g")
    assert end == {**begin, "op": "prepare", "end_lsn": end["end_lsn"]}
    assert parse_lsn(end["prepare_lsn"]) < parse_lsn(end["end_lsn"]) == frames[-1].lsn
    assert db.value("SELECT prepared = %s FROM pg_prepared_xacts", end["time"])

    db.run("COMMIT PREPARED 'g'")
    [frame] = reader.frames()
    _, *changes, commit = plain.events()
    assert [row, message] == changes
    assert frame.events() == [{**commit, "op": "commit_prepared", "gid": "g"}]
    assert frame.lsn == parse_lsn(commit["end_lsn"])


@two_phase_slot
def test_a_rollback_names_its_prepare_since_a_gid_can_be_reused(db, reader):
    gid = 'g"1\\\n\u2028é'
    ends = []
    for _ in range(2):
        prepare(db, "INSERT INTO t VALUES (1)", gid=gid)
        end = reader.events()[-1]
        db.rows("ROLLBACK PREPARED %s", gid)
        [frame] = reader.frames()
        [rollback] = frame.events()
        assert frame.lsn == parse_lsn(rollback.pop("end_lsn")) > parse_lsn(end["end_lsn"])
        assert rollback.pop("time") > end["time"]
        assert rollback == {
            "op": "rollback_prepared",
            "xid": end["xid"],
            "gid": gid,
            "prepare_end_lsn": end["end_lsn"],
            "prepare_time": end["time"],
        }
        ends.append(end["end_lsn"])
    assert ends[0] != ends[1]


@pytest.mark.database(encoding="LATIN1", two_phase=True)
def test_a_gid_is_utf8_in_any_database(db, reader):
    prepare(db, "INSERT INTO t VALUES (1)", gid="café")
    db.run("COMMIT PREPARED 'café'")
    assert [event["gid"] for event in reader.events() if "gid" in event] == ["café"] * 3


@pytest.mark.database(encoding="SQL_ASCII", two_phase=True)
def test_an_invalid_gid_does_not_stop_the_stream(db, reader):
    db.run("BEGIN", "INSERT INTO t VALUES (1)", r"PREPARE TRANSACTION E'g\xff'")
    db.run(r"COMMIT PREPARED E'g\xff'")
    assert [event["gid"] for event in reader.events() if "gid" in event] == ["g\ufffd"] * 3


@two_phase_slot
@pytest.mark.parametrize("streaming", [False, True], ids=["spilled", "streamed"])
def test_a_prepared_transaction_is_sent_even_when_filtered_empty(db, reader, streaming):
    prepare(db, fill("noise"))
    db.run("COMMIT PREPARED 'g'")
    begin, end, commit = reader.events(streaming=streaming, **ONLY_T)
    assert begin["op"] == "begin_prepare" and commit["op"] == "commit_prepared"
    assert end == {**begin, "op": "prepare", "end_lsn": end["end_lsn"]}


@two_phase_slot
@pytest.mark.parametrize("outcome", ["commit", "rollback"])
@pytest.mark.parametrize("statement", ["SELECT", "SELECT FROM t FOR UPDATE"])
def test_a_transaction_with_nothing_to_decode(db, reader, statement, outcome):
    """Servers report nothing, its outcome, or a bare prepare too. test_decoding tells which."""
    db.run("INSERT INTO t VALUES (1)")
    reader.frames()
    oracle = type(reader)(db, db.create_slot("oracle", "test_decoding", two_phase=True))
    prepare(db, statement)
    db.run(f"{outcome} PREPARED 'g'", "INSERT INTO t VALUES (2)")
    events = reader.events()
    reported = [frame.payload.split()[0].decode().lower() for frame in oracle.frames()]
    if reported[0] == "prepare":
        reported.insert(0, "begin")
    assert [op.split("_")[0] for op in ops(events[:-3])] == reported[:-3]
    assert numbers(committed(events)) == [2]


@two_phase_slot
@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_a_streamed_transaction_ends_in_stream_prepare(db, reader, outcome):
    xid = prepare(db, fill(), "SAVEPOINT s", fill(), "ROLLBACK TO s")
    events = reader.events(streaming=True)
    end = events[-1]
    assert set(end) == {"op", "xid", "gid", "prepare_lsn", "end_lsn", "time"}
    assert (end["op"], end["xid"], end["gid"]) == ("stream_prepare", xid, "g")
    assert not only(events, "begin_prepare")
    db.run(f"{outcome} PREPARED 'g'")
    events += reader.events(streaming=True)
    assert ops(events[-2:]) == ["stream_prepare", f"{outcome.lower()}_prepared"]
    assert numbers(committed(events)) == list(range(1, LARGE + 1) if outcome == "COMMIT" else [])


@two_phase_slot
@pytest.mark.parametrize("confirm", [False, True], ids=["unconfirmed", "confirmed"])
def test_a_prepare_comes_again_until_it_is_confirmed(db, walsender, confirm):
    prepare(db, "INSERT INTO t VALUES (1)")
    with walsender.stream() as stream:
        early = stream.events()
        if confirm:
            stream.confirm(parse_lsn(early[-1]["end_lsn"]))
    db.run("COMMIT PREPARED 'g'")
    *repeated, commit = walsender.events()
    assert ops([*early, commit]) == EARLY
    assert repeated == ([] if confirm else early)


@two_phase_slot
def test_a_prepared_transaction_outlasts_a_crash(db, walsender):
    prepare(db, "INSERT INTO t VALUES (1)")
    consumer = Consumer().take(walsender.events())
    db.server.restart("immediate")
    db.reconnect()
    db.run("COMMIT PREPARED 'g'")
    assert numbers(consumer.take(walsender.events()).committed) == [1]


@two_phase_slot
def test_tables_are_described_again_around_a_prepared_transaction(db, reader):
    db.run("INSERT INTO t VALUES (0)")
    prepare(db, "INSERT INTO t VALUES (1)")
    db.run("INSERT INTO t VALUES (2)", "COMMIT PREPARED 'g'", "INSERT INTO t VALUES (3)")
    events = reader.events(relations=True)
    assert ops(only(events, "relation", "insert")) == ["relation", "insert"] * 4


@two_phase_slot
def test_a_batch_ends_at_the_prepare_and_at_the_outcome(db, walsender):
    commit_a_prepared_row(db)
    with walsender.stream(batch_bytes="64kB") as stream:
        frames = stream.frames()
    assert [ops(frame.events()) for frame in frames] == [EARLY[:3], EARLY[3:]]
    lines = pg_recvlogical(db, endpos=frames[0].lsn)
    assert [parse_event(line) for line in lines] == frames[0].events()


@pytest.mark.parametrize("options", [{}, {"two_phase": False}], ids=["default", "off"])
def test_a_plain_slot_waits_for_the_commit(db, reader, options):
    prepare(db, "INSERT INTO t VALUES (0)", gid="lost")
    prepare(db, "INSERT INTO t VALUES (1)")
    assert reader.events(**options) == []
    db.run("ROLLBACK PREPARED 'lost'", "COMMIT PREPARED 'g'")
    assert ops(reader.events(**options)) == LATE
    assert not is_two_phase(db)


def test_a_plain_slot_streams_a_prepared_transaction_up_to_its_outcome(db, reader):
    prepare(db, fill(first=LARGE + 1), gid="lost")
    prepare(db, fill())
    db.run("ROLLBACK PREPARED 'lost'", "COMMIT PREPARED 'g'")
    events = reader.events(streaming=True)
    assert events[-1]["op"] == "stream_commit"
    assert numbers(committed(events)) == list(range(1, LARGE + 1))


@two_phase_slot
@pytest.mark.parametrize("options", [{}, {"two_phase": True}], ids=["default", "on"])
def test_a_two_phase_slot_needs_no_option(db, reader, options):
    commit_a_prepared_row(db)
    assert ops(reader.events(**options)) == EARLY


@two_phase_slot
def test_a_two_phase_slot_refuses_what_it_cannot_do(db, reader):
    commit_a_prepared_row(db)
    for word, options in [
        ("two-phase", {"two_phase": False}),
        ("seq", {"include": "seq"}),
        ("transactions", {"transactions": False}),
    ]:
        with raises_sqlstate("22023", word, "two-phase slot"):
            reader.frames(**options)
    assert ops(reader.events()) == EARLY


def test_the_option_makes_a_slot_two_phase_for_good(db, reader):
    commit_a_prepared_row(db)
    if db.server.major == 14:
        with raises_sqlstate("22023", "two-phase") as error:
            reader.frames(two_phase=True)
        assert "pg_create_logical_replication_slot" in error.hint
        assert ops(reader.events()) == LATE
        return
    assert ops(reader.events(two_phase=True)) == EARLY
    assert is_two_phase(db)
    commit_a_prepared_row(db)
    assert ops(reader.events()) == EARLY


@pytest.mark.since(15)
def test_even_a_peek_makes_it_so_but_a_refused_read_does_not(db, sql_reader):
    with raises_sqlstate("22023"):
        sql_reader.frames(two_phase=True, include="seq")
    assert not is_two_phase(db)
    sql_reader.frames(two_phase=True, peek=True)
    assert is_two_phase(db)


@pytest.mark.since(15)
def test_a_prepare_older_than_the_option_comes_with_its_commit(db, reader):
    prepare(db, "INSERT INTO t VALUES (0)", gid="lost")
    prepare(db, "INSERT INTO t VALUES (1)")
    db.run("INSERT INTO t VALUES (2)")
    consumer = Consumer().take(reader.events())
    assert reader.events(two_phase=True) == []
    db.run("ROLLBACK PREPARED 'lost'", "COMMIT PREPARED 'g'")
    events = reader.events()
    assert ops(events) == ["rollback_prepared", *EARLY]
    assert parse_lsn(events[-2]["end_lsn"]) < consumer.position
    assert numbers(consumer.take(events).committed) == [2, 1]
