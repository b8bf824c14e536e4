"""Logical messages, and the options `messages` and `json-messages`."""

import base64

import pytest

from support import ops, parse_exact, parse_lsn


def emit(db, prefix, content, transactional=True):
    data = content.encode() if isinstance(content, str) else content
    return db.value("SELECT pg_logical_emit_message(%s, %s, %s)", transactional, prefix, data)


@pytest.mark.parametrize("transactional", [True, False])
def test_content_is_text_or_else_base64(db, reader, transactional):
    texts = ["a fairly long one", "hi", "", 'é "%s"\n\u2028😀', '{"not":"asked for"}']
    blobs = [b"A\0B\0\xff", b"\0", b"\xff", b"cut \xc3", b"\xed\xa0\x80", bytes(range(256)) * 9]
    for content in texts + blobs:
        emit(db, 'p"é', content, transactional)
    expected = [{"text": text} for text in texts]
    expected += [{"base64": base64.b64encode(blob).decode()} for blob in blobs]

    events = reader.changes()
    assert all(("end_lsn" in event) != transactional for event in events)
    head = {"op": "message", "transactional": transactional, "prefix": 'p"é'}
    for event in events:
        event.pop("end_lsn", None)
    assert events == [{**head, **content} for content in expected]


def test_a_non_transactional_message_stands_alone_and_survives_a_rollback(db, reader):
    db.run("CREATE TABLE t (a int)", "BEGIN", "INSERT INTO t VALUES (1)")
    position = emit(db, "p", "during", transactional=False)
    db.run("COMMIT", "BEGIN")
    emit(db, "p", "undone")
    emit(db, "p", "survives", transactional=False)
    db.run("ROLLBACK")

    frames = reader.frames()
    events = [event for frame in frames for event in frame.events()]
    assert ops(events) == ["message", "begin", "insert", "commit", "message"]
    assert (events[0]["text"], events[-1]["text"]) == ("during", "survives")
    assert events[0]["end_lsn"] == position
    assert frames[0].lsn == parse_lsn(position)


def test_prefixes_are_selected_by_pattern(db, reader):
    prefixes = ["outbox", "outbox.orders", "audit", "Audit", "my.outbox", ""]
    for prefix in prefixes:
        emit(db, prefix, "in")
        emit(db, prefix, "out", transactional=False)
    for option, expected in {
        "*": prefixes,
        "outbox": ["outbox"],
        "outbox*": ["outbox", "outbox.orders"],
        "*outbox": ["outbox", "my.outbox"],
        "o*x.*s": ["outbox.orders"],
        " audit ,\n outbox, ": ["outbox", "audit"],
        "": [],
    }.items():
        events = reader.events(peek=True, messages=option)
        assert ops(events) == ["begin", "message", "commit", "message"] * len(expected), option
        assert [event["prefix"] for event in events[1::4]] == expected


def test_naming_tables_turns_messages_off_unless_asked_for(db, reader):
    db.run("CREATE TABLE t (a int)")
    emit(db, "p", "m")
    assert reader.events(peek=True, tables="t") == []
    assert ops(reader.changes(tables="t", messages="p")) == ["message"]


@pytest.mark.parametrize("transactional", [True, False])
def test_valid_json_is_embedded_with_every_digit(db, reader, transactional):
    valid = ['{ "a" :\n[1.10, 1e400, 123456789012345678901234567890], "a": "\u2028 é" }']
    valid += ["null", " 7 ", '"\\ud83d\\ude00"']
    invalid = ["", "{", "NaN", "01", "[1,]", "{} {}", '"a\nb"', '"\\x"', '1,"op":"commit"']
    invalid += ["[" * 100_000]
    for content in valid + invalid + [b'"\xff"', b"1\0"]:
        emit(db, "doc.a", content, transactional)
    emit(db, "other", "{}", transactional)

    lines = reader.lines(json_messages="doc.*", transactions=False)
    contents = [
        [pair for pair in parse_exact(line) if pair[0] in ("json", "text", "base64")]
        for line in lines
    ]
    assert contents == [
        *([("json", parse_exact(content))] for content in valid),
        *([("text", content)] for content in invalid),
        [("base64", "Iv8i")],
        [("base64", "MQA=")],
        [("text", "{}")],
    ]


def test_oversize_content_is_left_out(db, reader):
    emit(db, "p", "x" * 100)
    emit(db, "p", "x" * 101)
    within, over = reader.changes(max_value_bytes=100)
    assert within["text"] == "x" * 100
    assert over == {"op": "message", "transactional": True, "prefix": "p", "oversize": ["content"]}


def test_a_huge_prefix_is_cut(db, reader):
    db.run("SELECT pg_logical_emit_message(true, repeat('p', 2000000), 'x')")
    [message] = reader.changes()
    assert (message["prefix"], message["text"]) == ("p" * 2**20, "x")
