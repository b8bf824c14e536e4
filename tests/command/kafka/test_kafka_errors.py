"""Errors that pass, and brokers that are away. These need librdkafka's mock cluster."""

import time
from collections import defaultdict

import pytest

from support.kafka_cluster import (
    NOT_AUTHORIZED,
    NOT_ENOUGH_REPLICAS,
    NOT_LEADER,
    TIMED_OUT,
    UNKNOWN_TOPIC,
)
from support.tailing import ids, insert, unconfirmed_ids, wait_for_statuses

UNKNOWN_SERVER_ERROR = -1


@pytest.fixture
def kafka(mock_kafka):
    return mock_kafka


def delivered(kafka, topic="public.t"):
    return ids(record.value for record in kafka.read(topic))


@pytest.mark.parametrize(
    "errors",
    [[NOT_LEADER, TIMED_OUT, NOT_ENOUGH_REPLICAS] * 4, [0, 0, 0, 0, 0, UNKNOWN_SERVER_ERROR] * 2],
    ids=["retried by librdkafka", "fatal to a producer"],
)
def test_passing_errors_keep_the_order_of_each_key(db, tail, kafka, errors):
    kafka.fail_next_requests(*errors)
    db.run(insert(1, 20), *(f"UPDATE t SET note = {step}" for step in range(20)))
    tail.run(*kafka.flags, "-X", "batch.num.messages=10")
    notes = defaultdict(list)
    for record in kafka.read("public.t"):
        notes[record.key["id"]].append(record.value["new"]["note"])
    assert notes == {key: ["x", *map(str, range(20))] for key in range(1, 21)}


def test_a_permanent_error_stops_it_and_loses_nothing(db, tail, kafka):
    kafka.fail_next_requests(NOT_AUTHORIZED)
    db.run(insert(1))
    error = tail.fails(*kafka.flags)
    assert "authorization failed" in error and "gapless" not in error
    assert "hint: Allow this client to write to the topic" in error
    tail.run(*kafka.flags)
    assert delivered(kafka) == [1]


@pytest.mark.parametrize("is_known", [False, True], ids=["at the start", "later"])
def test_a_topic_that_is_unknown_for_a_while(db, tail, kafka, is_known):
    kafka.create_topic("public.t", 1)
    db.run(insert(1))
    if not is_known:
        kafka.fail_metadata("public.t", UNKNOWN_TOPIC)
    running = tail.start(*kafka.flags, "-X", "topic.metadata.refresh.interval.ms=100")
    if is_known:
        running.wait_until_confirmed(db)
        kafka.fail_metadata("public.t", UNKNOWN_TOPIC)
    for number in range(2, 32):
        db.run(insert(number))
        time.sleep(0.1)
    kafka.fail_metadata("public.t", 0)
    running.wait_until_confirmed(db)
    assert delivered(kafka) == list(range(1, 32))


def test_one_unacknowledged_record_holds_back_all_after_it(db, tail, kafka):
    kafka.create_topic("public.t", 1, leader=1)
    kafka.create_topic("public.slow", 1, leader=2)
    tail.dsn += " options=-cwal_sender_timeout=2s"
    db.run("CREATE TABLE slow (id int)", insert(1), "INSERT INTO slow VALUES (1)")
    running = tail.start(*kafka.flags)
    running.wait_until_confirmed(db)
    kafka.stop([2])
    db.run("BEGIN", insert(2), "INSERT INTO slow VALUES (2)", "COMMIT", insert(3))
    running.wait_until(lambda: len(kafka.read("public.t")) == 3, "the later row is in Kafka")
    wait_for_statuses(db, running, 2)
    assert unconfirmed_ids(db) == [2, 2, 3]
    kafka.start()
    running.wait_until_confirmed(db)
    assert delivered(kafka, "public.slow") == [1, 2]


def test_it_waits_for_brokers_with_a_full_queue(db, tail, kafka):
    tail.dsn += " options=-cwal_sender_timeout=2s"
    db.run(insert(1, 20))
    running = tail.start(*kafka.flags, "-X", "queue.buffering.max.messages=50")
    running.wait_until_confirmed(db)
    kafka.stop()
    db.run(insert(21, 300))
    wait_for_statuses(db, running, 2)
    assert len(unconfirmed_ids(db)) == 280
    running.wait_until(lambda: "Kafka: " in running.stderr(), "it says why it waits")
    kafka.start()
    running.wait_until_confirmed(db)
    assert sorted(delivered(kafka)) == list(range(1, 301))
