"""The `include` option."""

import pytest

from support import without_framing

EVERYTHING = "xid, commit_lsn, time, seq, key"


@pytest.fixture(autouse=True)
def _two_transactions(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int)")
    work = """INSERT INTO t VALUES (1, 1); UPDATE t SET v = 2; DELETE FROM t; TRUNCATE t;
              SELECT pg_logical_emit_message(true, 'p', 'm')"""
    db.run(work, work)


@pytest.mark.parametrize("field", ["xid", "commit_lsn", "time"])
def test_a_field_of_begin_is_added_to_each_change(reader, field):
    expected = []
    for event in reader.events(peek=True):
        if event["op"] == "begin":
            begin = event
        expected.append(event if event["op"] == "commit" else {**event, field: begin[field]})
    assert len(expected) == 14
    assert reader.events(include=field) == expected


def test_seq_counts_changes_from_one_in_each_transaction(reader):
    events = reader.events(include="seq", relations=True)
    framing = ("begin", "commit", "relation")
    assert [event["seq"] for event in events if event["op"] not in framing] == [1, 2, 3, 4, 5] * 2
    assert not any("seq" in event for event in events if event["op"] in framing)


def test_key_is_added_to_inserts(reader):
    plain = reader.events(peek=True)
    expected = [
        {**event, "key": {"id": 1}} if event["op"] == "insert" else event for event in plain
    ]
    assert expected != plain
    assert reader.events(include="key") == expected


def test_ids_are_unique_and_repeat_on_replay_without_framing(db, reader):
    # The rows of a COPY share one position in the WAL.
    db.run("COPY t (id) FROM PROGRAM 'seq 100'")
    first = without_framing(reader.events(include=EVERYTHING, peek=True))
    assert len({(event["commit_lsn"], event["seq"]) for event in first}) == 110
    assert reader.events(include=EVERYTHING, transactions=False) == first


def test_a_message_outside_any_transaction_gets_none_of_its_fields(db, reader):
    db.run("SELECT pg_logical_emit_message(false, 'p', 'm')")
    message = reader.events(include=EVERYTHING)[-1]
    assert set(message) == {"op", "transactional", "prefix", "text", "end_lsn"}
