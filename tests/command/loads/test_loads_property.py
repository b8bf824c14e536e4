"""The consumer's rule: whatever happens during loads, each copy ends equal to the selection.

$WALFEED_SEED chooses the history, and $WALFEED_SEEDS tries several.
"""

import os
from collections import Counter
from random import Random

import pytest

from command.apply.applying import prepare_source
from command.apply.random_workload import kill_and_restart
from command.kafka.consumer import by_partition
from command.loads.copies import MASK_KEY, SINKS
from command.loads.history import SCHEMA, Writers
from scripts.scratch import Server
from support import Database, wait_until

FIRST = int(os.environ.get("WALFEED_SEED", "1"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("WALFEED_SEEDS", "1")))
VICTIMS = [*range(len(SINKS) + 2)] * 2 + ["source", "target"]


@pytest.fixture(scope="module")
def servers():
    settings = {"synchronous_commit": "local", "logical_decoding_work_mem": "64kB"}
    with Server(settings=settings) as source, Server() as target:
        key = source.folder / "mask.key"
        key.write_bytes(MASK_KEY)
        key.chmod(0o644)
        source.configure({"walfeed.mask_key_file": str(key), "synchronous_standby_names": "absent"})
        source.restart()
        yield source, target


@pytest.fixture
def databases(servers):
    made = [Database(servers[0]), Database(servers[1]), Database(servers[1])]
    prepare_source(made[0]).run(SCHEMA)
    yield made
    for db in made:
        db.drop()


def chunks_read_twice(events):
    """The keys that one load has read more than once. Attached partitions come without markers."""
    reads, twice = {}, []
    for event in events:
        if event["op"] == "load_begin":
            reads[event["table"]] = Counter()
        elif event["op"] == "load_end":
            twice += [key for key, count in reads.pop(event["table"]).items() if count > 1]
        elif event["op"] == "read" and event["key"] and event["table"] in reads:
            reads[event["table"]][event["table"], str(event["key"])] += 1
    return twice


@pytest.mark.parametrize("seed", SEEDS)
def test_each_copy_ends_equal_to_the_selection(databases, make_copy, seed):
    source, *targets = databases
    random = Random(seed)
    copies = [make_copy(sink, source, targets[0] if sink == "apply" else None) for sink in SINKS]
    copies.append(make_copy("kafka", source))
    copies[-1].flags += ["--exactly-once"]
    copies.append(make_copy("apply", source, targets[1]))
    copies[-1].flags = ["--snapshot"]
    for copy in copies:
        copy.options |= {"feed": "all", "streaming": random.choice(["on", "off"])}
        copy.flags += ["--chunk-rows", random.choice([1, 4, 9])]
    copies[-1].run()
    copies[1].flags += ["--rotate-size", "1MB"]

    def has_connected(copy):
        query = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND active"
        streams = "AND active_pid IN (SELECT pid FROM pg_stat_replication WHERE state <> 'startup')"
        return source.rows(f"{query} {streams}", copy.slot)

    def start(copy):
        copy.start("--load-rate", 400, *["--reload", "items"] * (random.random() < 0.3))

    for copy in copies:
        start(copy)
    with Writers(source, seed) as writers:
        for victim in random.sample(VICTIMS, len(VICTIMS)):
            goal = writers.commits + random.randint(5, 80)
            wait_until(lambda goal=goal: writers.commits >= goal, "more has been written")
            if isinstance(victim, int):
                copies[victim].kill()
                start(copies[victim])
                continue
            # The command does not retry a server that it has never connected to.
            for copy in copies:
                copy.running.wait_until(lambda copy=copy: has_connected(copy), "it is connected")
            crashed = [source] if victim == "source" else targets
            kill_and_restart(crashed[0].server)
            for db in crashed:
                db.reconnect()
    rules = source.value("SELECT tables FROM walfeed.feeds")
    for copy in copies:
        copy.kill()
        copy.run()
        copy.assert_equal("items", f"SELECT * FROM {rules.partition(',')[0]}")
        copy.assert_equal("secrets", hashing="owner")
        copy.assert_equal("parts", "TABLE parts")
        copy.assert_equal("keyless")
    twice = chunks_read_twice(copies[1].events())
    for table in ("items", "secrets"):
        for events in by_partition(copies[-2].kafka.read(f"public.{table}")):
            twice += chunks_read_twice(events)
    assert [each for each in twice if each[0] != "parts"] == []
