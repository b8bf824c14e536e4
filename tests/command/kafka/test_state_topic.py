"""The state topic, and --exactly-once."""

import signal
import time

import pytest
from confluent_kafka import Producer

from command.loads.copies import table_of
from support import wait_until
from support.tailing import ids, insert

EXACT = "--exactly-once"
INCREMENTAL = "--snapshot=incremental"


def delivered(kafka, isolation="read_committed"):
    return sorted(ids(each.value for each in kafka.read("public.t", isolation)))


def stored(kafka, db):
    states = (each for each in kafka.read("/walfeed.state") if each.key["part"] == "state")
    return [each.value for each in states if each.key["slot"] == db.slot][-1:]


def test_a_plain_run_makes_no_state_topic(db, tail, kafka):
    db.run(insert(1))
    tail.run(*kafka.flags)
    assert kafka.partitions("/walfeed.state") == []
    tail.run(*kafka.flags, EXACT)
    assert kafka.setting("/walfeed.state", "cleanup.policy") == "compact"


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_topic_that_would_lose_the_state_is_refused(db, tail, kafka, policy):
    kafka.create_topic("state", 2, **{"cleanup.policy": policy})
    db.run(insert(1))
    error = tail.fails(*kafka.flags, EXACT, "--state-topic", kafka.name("state"))
    assert f"cleanup.policy={policy}" in error and delivered(kafka) == []


def test_a_slot_that_was_set_back_repeats_nothing(db, tail, kafka):
    db.rows("SELECT pg_copy_logical_replication_slot(%s, 'behind')", db.slot)
    db.run(insert(1, 5), insert(6))
    tail.run(*kafka.flags, EXACT)
    db.drop_slot(db.slot)
    db.rows("SELECT pg_copy_logical_replication_slot('behind', %s)", db.slot)
    db.run(insert(7))
    tail.run(*kafka.flags, EXACT)
    assert delivered(kafka) == list(range(1, 8))


def test_a_slot_that_has_moved_on_is_refused(db, tail, kafka):
    tail.run(*kafka.flags, EXACT)
    db.run(insert(1))
    tail.run()
    error = tail.fails(*kafka.flags, EXACT)
    assert "has moved past that" in error and "--state-topic" in error
    tail.run(*kafka.flags, EXACT, "--state-topic", kafka.name("fresh"))


@pytest.mark.parametrize("later", [[], [INCREMENTAL], [EXACT]], ids=["plain", "loads", "exact"])
def test_a_forgotten_option_reveals_nothing(db, tail, kafka, later):
    db.run("CREATE EXTENSION walfeed", insert(1))
    tail.run(*kafka.flags, INCREMENTAL, "-otables=t (id)")
    db.run(insert(2))
    error = tail.fails(*kafka.flags, *later)
    assert "would send more than the last run's" in error
    assert not any("note" in each.value.get("new", {}) for each in kafka.read("public.t"))
    tail.run(
        *kafka.flags, *later, "--accept-selection", error.split("--accept-selection ")[1].split()[0]
    )
    assert 2 in delivered(kafka)


def test_a_state_of_a_later_release_or_a_damaged_one_is_refused(db, tail, kafka):
    tail.run(*kafka.flags, EXACT)
    producer, key = (
        Producer({"bootstrap.servers": kafka.brokers}),
        kafka.read("/walfeed.state")[0].raw_key,
    )
    for value, problem in [('{"version": 2}', "has version 2"), ("{", "is damaged")]:
        producer.produce("walfeed.state", value, key, partition=0)
        producer.flush()
        assert problem in tail.fails(*kafka.flags, EXACT)


def test_a_load_resumes_from_a_state_that_was_compacted(db, tail, kafka):
    db.run("CREATE EXTENSION walfeed; DROP TABLE t", table_of(30))
    db.drop_slot(db.slot)
    kafka.create_topic(
        "state",
        1,
        **{"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0},
    )
    flags = (
        *kafka.flags,
        INCREMENTAL,
        EXACT,
        "--state-topic",
        kafka.name("state"),
        "--chunk-rows=5",
    )
    running = tail.start(*flags, "--load-rate=10")
    running.wait_until(lambda: len(delivered(kafka)) >= 10, "two chunks are there")
    running.kill()
    tail.run(*flags)
    kafka.read_compacted("state")
    tail.run(*flags)
    assert delivered(kafka) == list(range(10, 301, 10))


def test_an_instance_without_the_slot_fences_nobody(db, tail, kafka):
    running = tail.start(*kafka.flags, EXACT)
    db.run(insert(1))
    running.wait_until_confirmed(db)
    assert "is in use" in tail.fails(*kafka.flags, EXACT)
    db.run(insert(2))
    running.wait_until_confirmed(db)
    assert "trying again" not in running.stderr() and delivered(kafka) == [1, 2]


def start_slow_transaction(db, tail, kafka, *flags):
    """Every ten records wait for `linger.ms`, so the transaction lasts for three seconds."""
    kafka.create_topic("public.t", 1)
    db.run(insert(1, 3000))
    slow = ("-Xqueue.buffering.max.messages=10", "-Xlinger.ms=10")
    running = tail.start(*kafka.flags, EXACT, *slow, *flags)
    running.wait_until(lambda: delivered(kafka, "read_uncommitted"), "the transaction has begun")
    return running


def test_an_instance_that_was_frozen_is_fenced(db, tail, kafka):
    frozen = start_slow_transaction(db, tail, kafka)
    frozen.process.send_signal(signal.SIGSTOP)
    db.rows(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = %s",
        db.slot,
    )
    db.wait_for_release()
    successor = tail.start(*kafka.flags, EXACT)
    successor.wait_until_confirmed(db)
    frozen.process.send_signal(signal.SIGCONT)
    frozen.wait_until(lambda: "is in use" in frozen.stderr(), "it waits for the slot")
    db.run(insert(3001))
    successor.wait_until_confirmed(db)
    assert "trying again" not in successor.stderr()
    successor.kill()
    db.run(insert(3002))
    frozen.wait_until_confirmed(db)
    assert delivered(kafka) == list(range(1, 3003))


def test_a_stop_within_a_transaction_commits_none_of_it(db, tail, kafka):
    start_slow_transaction(db, tail, kafka).stop()
    assert len(delivered(kafka)) in (0, 3000)
    tail.run(*kafka.flags, EXACT)
    assert delivered(kafka) == list(range(1, 3001))


@pytest.mark.parametrize("options", [[], ["-oactions=insert"]], ids=["same options", "others"])
def test_a_transaction_that_outlasts_the_timeout_is_split(db, tail, kafka, options):
    running = start_slow_transaction(db, tail, kafka, "-Xtransaction.timeout.ms=1000")
    wait_until(lambda: "split" in stored(kafka, db)[0], "a part is committed")
    time.sleep(0.2)
    running.kill()
    log = tail.attempt(*kafka.flags, EXACT, *options)
    assert log.returncode == 0 and "split" not in stored(kafka, db)[0]
    assert sorted(set(delivered(kafka))) == list(range(1, 3001))
    assert (len(delivered(kafka)) > 3000) == ("will be sent again" in log.stderr) == bool(options)


def test_a_timeout_that_the_brokers_refuse(tail, kafka):
    error = tail.fails(*kafka.flags, EXACT, "-Xtransaction.timeout.ms=2000000")
    assert "transaction.max.timeout.ms" in error
