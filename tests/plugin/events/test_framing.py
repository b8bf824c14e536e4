"""Batches, and the positions that protocol messages carry."""

import pytest

from support import ops, parse_event, parse_lsn, pg_recvlogical

BATCH_SIZES = [0, 1, 100, 300, "1kB", "64kB", "auto"]


@pytest.fixture(autouse=True)
def _mixed_work(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, s text)",
        "INSERT INTO t VALUES (0, repeat('x', 3000))",
        "SELECT pg_logical_emit_message(false, 'p', 'alone')",
        "COPY t (id) FROM PROGRAM 'seq 300'",
        "UPDATE t SET s = 'u' WHERE id < 3; SELECT pg_logical_emit_message(true, 'p', 'inside')",
        "TRUNCATE t",
    )


def test_one_event_per_message_unless_batching_is_asked_for(sql_reader, walsender):
    rows = sql_reader.frames(peek=True)
    assert all(len(row.lines()) == 1 for row in rows)
    assert [frame.payload for frame in walsender.frames()] == [row.payload for row in rows]


def test_sql_rows_are_never_batched(sql_reader):
    rows = sql_reader.frames(peek=True)
    sql_reader.settings = {"application_name": "pg_recvlogical"}
    assert sql_reader.frames(peek=True) == rows
    assert sql_reader.frames(batch_bytes="64kB") == rows


def test_auto_batches_for_pg_recvlogical(walsender):
    single = walsender.frames(peek=True)
    batched = walsender.frames(peek=True, batch_bytes="64kB")
    assert len(batched) == 5
    walsender.settings = {"application_name": "pg_recvlogical"}
    assert walsender.frames(peek=True) == batched
    assert walsender.frames(batch_bytes=0) == single


@pytest.mark.parametrize("transactions", [True, False])
def test_the_lines_are_the_same_at_any_batch_size(sql_reader, walsender, transactions):
    options = {"peek": True, "relations": True, "transactions": transactions}
    expected = sql_reader.lines(**options)
    assert len(expected) > 300
    for size in BATCH_SIZES:
        assert walsender.lines(batch_bytes=size, **options) == expected, size


def test_the_limit_is_soft(walsender):
    frames = walsender.frames(batch_bytes=1000)
    assert len(frames) > 10
    for frame in frames:
        *earlier, last = frame.lines()
        assert len("\n".join(earlier)) < 1000
        assert len(frame.payload) >= 999 or "end_lsn" in parse_event(last)


def test_a_transactions_end_closes_its_message_and_gives_its_position(walsender):
    for size in BATCH_SIZES:
        frames = walsender.frames(peek=True, batch_bytes=size)
        ends = {parse_lsn(e["end_lsn"]) for f in frames for e in f.events() if "end_lsn" in e}
        assert len(ends) == 5
        for frame in frames:
            *earlier, last = frame.events()
            assert not any("end_lsn" in event for event in earlier)
            if "end_lsn" in last:
                assert frame.lsn == parse_lsn(last["end_lsn"])
                ends.remove(frame.lsn)
            else:
                # Confirming this position must not skip a transaction that is not yet whole.
                assert frame.lsn < min(ends)


@pytest.mark.parametrize("size", BATCH_SIZES)
def test_pg_recvlogical_stops_exactly_at_a_commit_and_resumes(db, sql_reader, size):
    lines = sql_reader.lines(peek=True)
    events = list(map(parse_event, lines))
    stop = [n for n, op in enumerate(ops(events)) if op == "commit"][1]
    endpos = parse_lsn(events[stop]["end_lsn"])
    assert pg_recvlogical(db, endpos=endpos, batch_bytes=size) == lines[: stop + 1]
    assert pg_recvlogical(db, batch_bytes=size) == lines[stop + 1 :]


@pytest.mark.parametrize("transactions", [True, False])
def test_a_batch_is_not_held_back_for_more(db, walsender, transactions):
    with walsender.stream(batch_bytes="1MB", transactions=transactions) as stream:
        stream.frames()
        db.run("INSERT INTO t VALUES (1)")
        assert "insert" in ops(stream.events())
        db.run("SELECT pg_logical_emit_message(false, 'p', 'm')")
        assert ops(stream.events()) == ["message"]


def test_only_a_records_last_message_has_a_position(db, sql_reader, walsender):
    db.run("CREATE TABLE more (a int)", "INSERT INTO more VALUES (1)")
    rows = sql_reader.frames(peek=True, relations=True)
    assert 0 not in [row.lsn for row in rows]
    assert [frame.lsn for frame in walsender.frames(relations=True)] == [
        0 if ops(row.events()) == ["relation"] else row.lsn for row in rows
    ]
