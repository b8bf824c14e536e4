"""walfeed_lag_seconds, against the age of a commit that the test has timed."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from support import Connection
from support.tailing import insert

# Longer than the 3 s for which unread WAL does not count.
QUIET_SECONDS = 4.5
# How far a figure may trail: the source is sampled once a second, on a busy machine.
SLACK_SECONDS = 3
HOURS = [0, 5, -5]


class Commit:
    """A commit whose time is known to lie between two readings of the clock."""

    def __init__(self, connection, statement):
        self._before = time.monotonic()
        connection.run(statement)
        self._after = time.monotonic()

    def age(self):
        return time.monotonic() - self._after

    def assert_is_the_lag(self, instance):
        least = self.age() - SLACK_SECONDS
        lag = instance.metrics()["lag_seconds"]
        assert least <= lag <= time.monotonic() - self._before + 0.5


@pytest.fixture
def start_with_clocks(db, tail, serve):
    """Starts a reader for each of HOURS, whose clock is that far ahead of the source's."""
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    slots = [db.create_slot(f"{db.slot}_{number}") for number in range(len(HOURS))]

    def start(**options):
        instances = []
        for tail.slot, hours in zip(slots, HOURS, strict=True):
            faked = {
                "LD_PRELOAD": str(library),
                "FAKETIME": f"{hours:+}h",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            }
            environment = os.environ | (faked if hours else {})
            instances.append(serve(tail.command("--log-format=json"), env=environment, **options))
        for instance, hours in zip(instances, HOURS, strict=True):
            instance.wait_for_metric("connected", 1)
            logged = datetime.fromisoformat(json.loads(instance.stderr().split("\n")[0])["time"])
            assert round((logged.timestamp() - time.time()) / 3600) == hours
        return instances

    return start


def assert_no_lag(instances, meanwhile=lambda: None):
    for first in instances[0].watch(QUIET_SECONDS):
        scrapes = [first, *(instance.metrics() for instance in instances[1:])]
        assert [metrics["lag_seconds"] for metrics in scrapes] == [0] * len(instances)
        meanwhile()


def drain(instance):
    threading.Thread(target=instance.process.stdout.read, daemon=True).start()


def test_there_is_none_while_no_commit_is_owed(db, make_db, start_with_clocks):
    other, writer = make_db(has_slot=False), db.connect()
    other.run("CREATE TABLE t (id int, note text)")
    instances = start_with_clocks()
    db.run(insert(1))
    for instance in instances:
        instance.wait_for_metric('events_total{op="insert"}', 1)
        instance.wait_for_metric("lag_seconds", 0)
    assert_no_lag(instances)

    # An open transaction's WAL is flushed and read along with the other database's.
    writer.run("BEGIN", insert(2, 1000))
    assert_no_lag(instances, lambda: other.run(insert(1, 100)))


def test_it_is_the_age_of_the_oldest_commit_that_a_stalled_destination_lacks(db, start_with_clocks):
    oldest = Commit(db, insert(1, width=300_000))
    # A backlog that is older than the reader, which nothing but the commit's time can tell.
    time.sleep(SLACK_SECONDS + 2)
    instances = start_with_clocks(stdout=subprocess.PIPE)
    for instance in instances:
        instance.wait_for_metric("lag_seconds", bool)
        oldest.assert_is_the_lag(instance)

    db.run(insert(2))
    for _ in instances[0].watch(SLACK_SECONDS + 1):
        for instance in instances:
            oldest.assert_is_the_lag(instance)

    for instance in instances:
        drain(instance)
    for instance in instances:
        instance.wait_for_metric('events_total{op="insert"}', 2)
        instance.wait_for_metric("lag_seconds", 0)


def test_it_grows_while_the_stream_is_not_read(db, start_with_clocks):
    instances = start_with_clocks()
    for instance in instances:
        instance.wait_for_health(200, "streaming")
    senders = db.column("SELECT active_pid FROM pg_replication_slots WHERE active")
    assert len(senders) == len(instances)
    try:
        for sender in senders:
            os.kill(sender, signal.SIGSTOP)
        unsent = Commit(db, insert(1))
        for instance in instances:
            instance.wait_for_metric("lag_seconds", lambda lag: lag > SLACK_SECONDS + 1)
            # Any WAL may hold a commit, and the server logs its running transactions now and then.
            assert instance.metrics()["lag_seconds"] == pytest.approx(
                unsent.age(), abs=SLACK_SECONDS
            )
    finally:
        for sender in senders:
            os.kill(sender, signal.SIGCONT)
    for instance in instances:
        instance.wait_for_metric("lag_seconds", 0)


def test_a_long_transaction_counts_from_its_commit(source, make_proxy, make_pipeline, serve):
    proxy = make_proxy(source)
    pipeline = make_pipeline("file", proxy.dsn)
    instance = serve(pipeline.command("--create"))
    instance.wait_for_health(200, "streaming")
    with closing(Connection(source.dsn())) as writer:
        writer.run("BEGIN", insert(1, 3000, width=1000))
        instance.wait_for_metric("lag_seconds", 0)
        assert_no_lag([instance])
        proxy.bytes_per_second = 100_000
        commit = Commit(writer, "COMMIT")

    while commit.age() < SLACK_SECONDS + 2:
        commit.assert_is_the_lag(instance)
        time.sleep(0.1)
    proxy.bytes_per_second = None
    instance.wait_for_metric("lag_seconds", 0)
    pipeline.assert_has_all_of(source)
