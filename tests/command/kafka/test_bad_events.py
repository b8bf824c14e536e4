"""An event that the brokers will never take."""

import json
import re

import pytest

from command.kafka.consumer import without_repeats
from support.tailing import ids, insert, unconfirmed_ids

LIMIT = 20_000
MODES = {"at least once": [], "exactly once": ["--exactly-once"]}


@pytest.fixture(params=MODES)
def flags(request, kafka):
    kafka.create_topic("public.t", 3, **{"max.message.bytes": LIMIT})
    return *kafka.flags, *MODES[request.param]


def delivered(kafka):
    return sorted(ids(without_repeats(kafka.read("public.t"))))


def letters(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_all_before_it_is_delivered_and_it_is_named(db, tail, kafka, flags):
    db.run(*(insert(10 * number + 1, 10 * number + 10) for number in range(60)))
    db.run(f"{insert(601)}; {insert(0, width=LIMIT)}; {insert(602)}", insert(603))
    error = tail.fails(*flags)
    named = (
        r'insert event of table "public.t" with key {"id":0} \(commit_lsn \S+, seq 2, 20\d{3} bytes'
    )
    assert re.search(named, error) and "max.message.bytes" in error and "--dead-letter" in error
    assert "gapless" not in error
    assert unconfirmed_ids(db) == [601, 0, 602, 603]
    if "--exactly-once" in flags:
        assert delivered(kafka) == list(range(1, 601))
    else:
        assert set(delivered(kafka)) >= set(range(1, 602))
    tail.run(*flags, "-o", "max-value-bytes=1kB")
    assert delivered(kafka) == list(range(604))


def test_a_first_record_is_not_overtaken(db, tail, kafka):
    """A broker takes any sequence number from a producer that is new to a partition."""
    kafka.create_topic("public.t", 1, **{"max.message.bytes": LIMIT})
    db.run(insert(0, width=LIMIT), insert(1, 50))
    tail.fails(*kafka.flags, "-X", "batch.num.messages=1")
    assert kafka.read("public.t") == []


def test_batches_that_are_too_large_only_as_a_whole_get_through(db, tail, kafka, flags):
    db.run(insert(1, 3000, width=200))
    tail.run(*flags, "-X", "linger.ms=200")
    assert sorted(ids(each.value for each in kafka.read("public.t"))) == list(range(1, 3001))


@pytest.mark.parametrize("load", [None, "--snapshot", "--snapshot=incremental"])
def test_dead_letters_get_past_it(db, tail, kafka, flags, load, path):
    # The broker refuses the first six, and librdkafka the last.
    widths = dict.fromkeys((1, 150, 151, 152, 400, 500), LIMIT) | {300: 1_100_000}
    db.run("CREATE EXTENSION walfeed", insert(1, 500))
    if not load:
        tail.run()
        db.run("TRUNCATE t")
        tail.run()
    db.run("BEGIN; DELETE FROM t" if load else "BEGIN")
    db.run(*(insert(number, width=widths.get(number, 1)) for number in range(1, 501)), "COMMIT")
    if load:
        db.drop_slot(db.slot)
        flags = (*flags, load)
        assert 'read event of table "public.t" with key {"id":1}' in tail.fails(*flags)
    path.write_text('{"half a line')
    log = tail.attempt(*flags, "--dead-letter", path)
    assert log.returncode == 0 and f"It is in {path}" in log.stderr, log.stderr
    path.write_text(path.read_text().removeprefix('{"half a line\n'))
    assert {
        each["event"]["new"]["id"]: len(each["event"]["new"]["note"]) for each in letters(path)
    } == widths
    assert all("too large" in each["cause"] for each in letters(path))
    found = ids(each.value for each in kafka.read("public.t"))
    assert set(found) == set(range(1, 501)) - widths.keys()
    assert len(found) == len(set(found)) or "--exactly-once" not in flags


def test_a_transaction_larger_than_the_memory_is_sent_again(db, tail, kafka, path, tmp_path):
    kafka.create_topic("public.t", 1, **{"max.message.bytes": 500_000})
    db.run(f"{insert(1, 2000, width=200)}; {insert(0, width=500_000)}; {insert(2001, 2100)}")
    flags = (
        *kafka.flags,
        "--exactly-once",
        "-X",
        "queue.buffering.max.kbytes=600",
        "--dead-letter",
        path,
    )
    assert "--spool-dir" in tail.fails(*flags, "--spool-dir", tmp_path / "missing")
    tail.run(*flags)
    assert ids(each.value for each in kafka.read("public.t")) == list(range(1, 2101))


def test_a_dead_letter_that_cannot_be_written_loses_nothing(db, tail, kafka, tmp_path):
    db.run(insert(1, width=1_100_000))
    assert "not a regular file" in tail.fails(*kafka.flags, "--dead-letter=/dev/null")
    assert "could not open" in tail.fails(*kafka.flags, "--dead-letter", tmp_path / "no" / "file")
    assert unconfirmed_ids(db) == [1]


def test_a_missing_topic(db, tail, kafka, path):
    db.run(insert(1))
    flags = (
        *kafka.flags,
        "-Xallow.auto.create.topics=false",
        "-Xtopic.metadata.propagation.max.ms=300",
    )
    assert "--create-topics" in tail.fails(*flags, "--dead-letter", path)
    tail.run(*flags, "--create-topics=5")
    assert (delivered(kafka), kafka.partitions("public.t")) == ([1], list(range(5)))
    assert kafka.setting("public.t", "cleanup.policy") == "delete"
