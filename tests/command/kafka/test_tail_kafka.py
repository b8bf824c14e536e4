"""--kafka: which records there are, and librdkafka's settings."""

import pytest

from support import ops, parse_lsn
from support.tailing import ids, insert


def values(records):
    return [record.value for record in records]


def in_commit_order(records):
    return sorted(records, key=lambda r: (parse_lsn(r.value["commit_lsn"]), r.value["seq"]))


def test_a_row_goes_to_its_tables_topic_with_its_key(db, tail, kafka):
    db.run('CREATE TABLE "né w" (id int)', "BEGIN", insert(1), "UPDATE t SET note = 'é'")
    db.run('INSERT INTO "né w" VALUES (5)', "COMMIT", "DELETE FROM t")
    query = """SELECT data::json FROM pg_logical_slot_peek_changes(
                   %s, NULL, NULL, 'include', 'xid,commit_lsn,seq,key', 'transactions', 'off')"""
    expected = db.column(query, db.slot)
    tail.run(*kafka.flags, "-o", "include=xid, SEQ")
    rows, [keyless] = kafka.read("public.t"), kafka.read("public.n_C3_A9_20w")
    assert values(in_commit_order([*rows, keyless])) == expected
    assert ops(values(rows)) == ["insert", "update", "delete"]
    assert [record.key for record in (*rows, keyless)] == [{"id": 1}] * 3 + [None]
    assert tail.run() == []


def test_the_default_topics(db, tail, kafka):
    db.run("BEGIN", insert(1), "SELECT pg_logical_emit_message(true, 'outbox', 'a')", "COMMIT")
    db.run("SELECT pg_logical_emit_message(false, 'outbox', 'b')", insert(2))
    tail.run("--kafka", kafka.brokers)
    assert sorted(ids(values(kafka.read("/public.t")))) == [1, 2]
    inside, alone = values(kafka.read("/outbox"))
    assert (inside["text"], inside["seq"]) == ("a", 2)
    assert (alone["text"], "end_lsn" in alone, "seq" in alone) == ("b", True, False)


def test_a_truncate_reaches_every_partition_in_order(db, tail, kafka):
    db.run(insert(1, 100), "TRUNCATE t", insert(101, 200))
    tail.run(*kafka.flags)
    records = kafka.read("public.t")
    for partition in kafka.partitions("public.t"):
        events = values(record for record in records if record.partition == partition)
        index = ops(events).index("truncate")
        assert max(ids(events[:index])) <= 100 < min(ids(events[index:]))


def test_streaming_gives_the_same_records(db, tail, kafka):
    tail.dsn += " options=-clogical_decoding_work_mem=64kB"
    streamed_slot = db.create_slot(f"{db.slot}_streamed")
    db.run("BEGIN", "SAVEPOINT a", insert(1, 1000), "ROLLBACK TO a", insert(1, 1000), "COMMIT")
    tail.run(*kafka.flags)
    tail.slot = streamed_slot
    tail.run(*kafka.flags, "-o", "streaming=on")
    events = values(in_commit_order(kafka.read("public.t")))
    assert events[::2] == events[1::2]
    assert ids(events[::2]) == list(range(1, 1001))


@pytest.mark.parametrize(
    "setting, message",
    [
        ("message.max.bytes=1000", "max-value-bytes"),
        ("queue.buffering.max.kbytes=1", "max-value-bytes"),
        ("no.such=1", "no.such"),
        ("acks=1", "lost with its partition's leader"),
        ("topic.request.required.acks=0", "acks cannot be changed"),
        ("enable.idempotence=false", "cannot be changed"),
        ("enable.gapless.guarantee=false", "later ones are delivered"),
        ("retries=2", "later ones are delivered"),
        ("message.send.max.retries=2", "later ones are delivered"),
        ("delivery.timeout.ms=1000", "later ones are delivered"),
        ("partitioner=murmur2_random", "lose their order"),
        ("test.mock.num.brokers=1", "nowhere"),
        ("transactional.id=mine", "--exactly-once"),
        ("sasl.mechanisms=oauthbearer", "no source of tokens"),
        ("bare", "NAME=VALUE"),
    ],
)
def test_settings_that_cannot_work_are_named(db, tail, kafka, tmp_path, setting, message):
    db.run(insert(1, width=5000))
    assert message in tail.fails(*kafka.flags, "-X", setting)
    (tmp_path / "settings").write_text(f"# A comment\n\n{setting}\n")
    error = tail.fails(*kafka.flags, "--kafka-config", tmp_path / "settings")
    assert message in error
    assert f"{tmp_path}/settings, line 3: " in error or message == "max-value-bytes"
    assert ids(tail.run()) == [1]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_settings_are_read_however_they_were_saved(db, tail, kafka, tmp_path, encoding, line_end):
    def fails_with(*lines):
        (tmp_path / "settings").write_bytes(("\ufeff" + line_end.join(lines)).encode(encoding))
        return tail.fails(*kafka.flags, "--kafka-config", tmp_path / "settings")

    db.run(insert(1, width=5000))
    limit = " message.max.bytes\t= 1000\xa0 "
    assert "MessageSizeTooLarge" in fails_with(limit, "  # né", " ", "client.id=é")
    error = fails_with(limit, "", "secret")
    assert "settings, line 3: " in error and "secret" not in error


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16-le", 1)])
def test_settings_in_an_encoding_that_cannot_be_known(tail, kafka, tmp_path, encoding, line):
    (tmp_path / "settings").write_bytes("client.id=a\nsasl.password=né".encode(encoding))
    error = tail.fails(*kafka.flags, "--kafka-config", tmp_path / "settings")
    assert f"settings, line {line}: the text is not UTF-8" in error
