"""--outbox and --outbox-table."""

import json

import pytest

from support.tailing import insert

PAYLOAD = '{"total": 1.10, "note": "é"}'
HEADERS = '{"type": "paid", "attempt": 2, "trace": null}'
EXPECTED_HEADERS = [("type", b"paid"), ("attempt", b"2"), ("trace", None)]
FORMATS = {
    "native": [],
    "as text": ["-ovalues=text", "-ojson-messages=Outbox"],
    "debezium": ["--format=debezium", "--debezium=topic.prefix=shop"],
    "exactly once": ["--exactly-once"],
}


def emit(db, *contents, prefix="Outbox"):
    for content in contents:
        db.rows(
            "SELECT pg_logical_emit_message(true, %s, %s::bytea)",
            prefix,
            content if isinstance(content, bytes) else content.encode(),
        )


@pytest.fixture(params=FORMATS)
def flags(request, kafka):
    return *kafka.table_flags, "--create-topics=1", *FORMATS[request.param]


def test_from_messages(db, tail, kafka, flags):
    emit(db, f'{{"topic": "orders", "key": "né", "headers": {HEADERS}, "payload": {PAYLOAD}}}')
    emit(db, '{"topic": "orders", "key": {"id":7}, "payload": "plain"}')
    emit(db, '{"topic": "orders", "key": 7, "payload": null}', '{"topic": "a b", "payload": []}')
    emit(db, '{"topic": "orders", "payload": 1}', prefix="other")
    db.run("BEGIN")
    emit(db, '{"topic": "orders", "payload": "rolled back"}')
    db.run("ROLLBACK", insert(1))
    tail.run(*flags, "--outbox=Outbox", "-otables=t")
    whole, plain, tombstone = kafka.read("/outbox.orders")
    assert (whole.raw_key.decode(), whole.headers) == ("né", EXPECTED_HEADERS)
    assert whole.raw_value.decode().replace(" ", "") == PAYLOAD.replace(" ", "")
    assert (plain.raw_key, plain.raw_value) == (b'{"id":7}', b"plain")
    assert (tombstone.raw_key, tombstone.raw_value) == (b"7", None)
    [keyless] = kafka.read("/outbox.a_20b")
    assert (keyless.raw_key, keyless.raw_value, len(kafka.read("public.t"))) == (None, b"[]", 1)


@pytest.mark.parametrize("kind", ["jsonb", "json", "text", "bytea"])
def test_from_a_table(db, tail, kafka, flags, kind):
    db.run(f"""CREATE EXTENSION walfeed;
               CREATE TABLE events (id serial PRIMARY KEY, topic text, key bigint, headers jsonb,
                                    payload {kind}) PARTITION BY HASH (id);
               CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0);
               INSERT INTO events (topic, payload) VALUES ('orders', '0')""")
    db.drop_slot(db.slot)
    flags = (
        *flags,
        "--outbox-table=events",
        f"--message-topic={kafka.prefix}.to.{{topic}}",
        "--snapshot",
    )
    tail.run(*flags)
    db.rows("INSERT INTO events VALUES (DEFAULT, 'orders', 7, %s, %s)", HEADERS, PAYLOAD)
    db.run("UPDATE events SET key = 8", "DELETE FROM events", "TRUNCATE events")
    tail.run(*flags)
    [record] = kafka.read("to.orders")
    assert (record.raw_key, dict(record.headers)) == (b"7", dict(EXPECTED_HEADERS))
    assert record.value == json.loads(PAYLOAD)
    assert not [topic for topic in kafka.topics() if "events" in topic]


def test_a_table_that_is_not_sent_is_refused(db, tail, kafka):
    db.run("CREATE TABLE events (topic text, payload text)")
    for more in (["--outbox-table=evnets"], ["--outbox-table=events", "-otables=t"]):
        assert "no events are sent under the name" in tail.fails(*kafka.table_flags, *more)
    assert "--outbox" in tail.fails(*kafka.table_flags, "--message-topic={topic}")


MALFORMED = [
    "",
    "not JSON",
    b"\xff\x00",
    "[]",
    '{"payload": 1}',
    '{"topic": "", "payload": 1}',
    '{"topic": "orders"}',
    '{"topic": "orders", "payload": 1} more',
    '{"topic": "orders", "payload": 1, "headers": [1]}',
    '{"topic": "orders", "payload": 1, "headers": {"a\\u0000": ""}}',
    '{"topic": "orders", "payload": "\\ud800"}',
    '{"topic": "orders", "payload": "' + "x" * 1_100_000 + '"}',
    '{"topic": "public.t", "payload": {"op": "delete"}}',
    '{"topic": "walfeed.state", "key": "a", "payload": 1}',
]


@pytest.mark.parametrize("has_letters", [False, True], ids=["warning", "dead letter"])
def test_what_is_malformed_stops_nothing(db, tail, kafka, path, has_letters):
    emit(db, *MALFORMED)
    deep = "[" * 100_000 + "]" * 100_000
    emit(db, f'{{"topic": "orders", "payload": {deep}, "headers": {{"": ""}}}}')
    flags = ["--kafka", kafka.brokers, "--outbox=Outbox", "--message-topic={topic}"]
    log = tail.attempt(*flags, *["--dead-letter", path] * has_letters)
    assert log.returncode == 0 and log.stderr.count("could not send") == len(MALFORMED), log.stderr
    assert [each.raw_value for each in kafka.read("/orders")] == [deep.encode()]
    assert kafka.read("/public.t") == kafka.read("/walfeed.state") == []
    assert not has_letters or len(path.read_text().splitlines()) == len(MALFORMED)


def test_a_table_that_has_been_renamed(db, tail, kafka, flags):
    db.run(
        "CREATE TABLE old (topic text, payload text)",
        "INSERT INTO old VALUES ('orders', 'a')",
        "ALTER TABLE old RENAME TO new",
        "INSERT INTO new VALUES ('orders', 'b')",
    )
    tail.run(*flags, "--outbox-table=new")
    assert [each.raw_value for each in kafka.read("/outbox.orders")] == [b"a", b"b"]
    assert kafka.topics() == []
