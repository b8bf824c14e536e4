"""Two instances with --standby on one slot. One fault tests all destinations at once."""

import signal
import subprocess
import time
from contextlib import closing

import pytest

from command.resilience.pipelines import Pipeline
from command.service.pairs import Pair, Writer
from scripts.scratch import Server
from support import Connection
from support.kafka_cluster import Cluster
from support.tailing import insert

SINKS = {"apply": "apply", "file": "file", "kafka": "kafka", "once": "kafka"}
# It takes a second or two. This still tells it from a wait for a timeout of 30 s or more.
TAKEOVER_SECONDS = 25
ROWS = 3000


@pytest.fixture(scope="module")
def target_server():
    with Server() as server:
        yield server


@pytest.fixture
def target(target_server):
    """One server for all these tests, since making one takes longer than a takeover."""
    renew = "DROP DATABASE postgres WITH (FORCE); CREATE DATABASE postgres TEMPLATE template0"
    target_server.psql(renew, database="template1")
    return target_server


@pytest.fixture
def pairs(walfeed_command, kafka, source, target, serve, tmp_path):
    made = []
    for name, sink in SINKS.items():
        topics = Cluster(kafka.brokers) if sink == "kafka" else None
        pipeline = Pipeline(walfeed_command, sink, source.dsn(), tmp_path / name, topics, target)
        pipeline.slot = name
        pipeline.flags = ["--exactly-once"] if name == "once" else []
        made.append(Pair(name, pipeline, serve))
    yield made
    # Before `kafka` deletes their topics.
    for pair in made:
        for instance in pair.instances:
            instance.kill()


@pytest.fixture
def writer(source):
    with closing(Writer(source, first=ROWS + 1)) as writer:
        yield writer


def catch_up(pairs, source):
    """The seconds until each destination durably holds a commit that is made now."""
    start, took = time.monotonic(), {}
    with closing(Connection(source.dsn())) as connection:
        connection.value("SELECT pg_logical_emit_message(true, 'flush', '')")
        end = connection.value("SELECT pg_current_wal_flush_lsn()")

        def all_have():
            for pair in pairs:
                if pair.name not in took and pair.has_confirmed(connection, end):
                    took[pair.name] = round(time.monotonic() - start, 1)
            return len(took) == len(pairs)

        try:
            pairs[0].instances[-1].poll(all_have, "all have caught up")
        except AssertionError as error:
            for pair in (pair for pair in pairs if pair.name not in took):
                for instance in pair.instances:
                    error.add_note(f"--- {pair.name}\n{instance.stderr()[-2000:]}")
            raise
    return took


def expect_takeover(pairs, source):
    took = catch_up(pairs, source)
    print("seconds to take over:", took)
    assert max(took.values()) < TAKEOVER_SECONDS


def final_ids(pairs, source, writer):
    writer.close()
    catch_up(pairs, source)
    return list(map(int, source.psql("SELECT id FROM t ORDER BY id").split()))


def assert_complete(pairs, source, writer):
    expected = final_ids(pairs, source, writer)
    assert expected[-1] > ROWS, "nothing was written meanwhile"
    for pair in pairs:
        assert pair.delivered() == expected, pair.name
    slots = source.psql("SELECT slot_name FROM pg_replication_slots").split()
    assert sorted(slots) == sorted(SINKS)


def test_they_take_turns_under_kills_and_a_restart_of_the_source(pairs, source, writer):
    # Both start at once, and there is no slot yet.
    for pair in pairs:
        for _ in range(2):
            pair.start("--snapshot", dsn=source.dsn())
    for turn in range(3):
        catch_up(pairs, source)
        if turn == 2:
            source.restart("immediate")
            catch_up(pairs, source)
        for pair, (active, _) in [(pair, pair.settle()) for pair in pairs]:
            pair.kill(active)
        expect_takeover(pairs, source)
        for pair in pairs:
            pair.start("--snapshot", dsn=source.dsn())
    assert_complete(pairs, source, writer)


def take_over_from_frozen(frozen, pairs, source):
    for instance in frozen:
        instance.process.send_signal(signal.SIGSTOP)
    # A stopped process keeps its lock on the file, and could write at any moment.
    expect_takeover([pair for pair in pairs if pair.name != "file"], source)
    [file] = (pair for pair in pairs if pair.name == "file")
    file.instances[1].wait_for_health(503, "another walfeed is using")
    for instance in frozen:
        instance.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_fault_during_the_first_load(pairs, source, writer, make_proxy, fault):
    # A kill must need no timeout.
    flags = ["--snapshot", *["--receive-timeout=3s"] * (fault == "frozen")]
    source.psql(insert(1, ROWS, width=1000))
    proxy = make_proxy(source)
    proxy.bytes_per_second = 50_000
    loaders = [pair.start(*flags, dsn=proxy.dsn) for pair in pairs]
    for pair, loader in zip(pairs, loaders, strict=True):
        loader.wait_for_health(200, "loading")
        pair.start(*flags, dsn=source.dsn())
    if fault == "frozen":
        # A load that is merely slow keeps its place for longer than the timeout.
        time.sleep(3)
    for pair, loader in zip(pairs, loaders, strict=True):
        loader.wait_for_metric("load_rows_total", lambda rows: rows > 0)
        assert pair.settle()[0] is loader and loader.health() == (200, "loading")
    if fault == "killed":
        for pair, loader in zip(pairs, loaders, strict=True):
            pair.kill(loader)
        proxy.inject("cut")
        expect_takeover(pairs, source)
    else:
        take_over_from_frozen(loaders, pairs, source)
        proxy.bytes_per_second = None
        catch_up(pairs, source)
        for pair in pairs:
            pair.settle()
    assert_complete(pairs, source, writer)


def test_a_kill_during_an_incremental_load(pairs, source, writer):
    source.psql(insert(1, ROWS))
    flags = "--snapshot=incremental", "-oddl=on", "--chunk-rows=100"
    loaders = [pair.start(*flags, "--load-rate=100", dsn=source.dsn()) for pair in pairs]
    for pair, loader in zip(pairs, loaders, strict=True):
        loader.wait_for_health(200, "loading")
        pair.start(*flags, dsn=source.dsn())
    for pair, loader in zip(pairs, loaders, strict=True):
        loader.wait_for_metric("load_rows_total", lambda rows: rows >= 200)
        assert pair.settle()[0] is loader and loader.health() == (200, "loading")
    for pair, loader in zip(pairs, loaders, strict=True):
        pair.kill(loader)
    expect_takeover(pairs, source)
    for pair in pairs:
        pair.instances[0].wait_for_message("all tables are loaded")

    expected = final_ids(pairs, source, writer)
    for pair in pairs:
        # A row that is written during the load can come as an insert and as a read.
        assert sorted({*pair.delivered()}) == expected, pair.name
        if events := pair.events():
            reads = [event["new"]["id"] for event in events if event["op"] == "read"]
            assert len(reads) == len({*reads}), f"{pair.name} did not go on at its chunk"


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_an_instance_that_falls_silent_and_comes_back(pairs, source, writer, make_proxy, fault):
    flags = "--snapshot", "--receive-timeout=3s"
    proxy = make_proxy(source)
    firsts = [pair.start(*flags, dsn=proxy.dsn) for pair in pairs]
    for first in firsts:
        first.wait_for_health(200, "streaming")
    for pair in pairs:
        pair.start(*flags, dsn=source.dsn())
    for pair in pairs:
        pair.settle()

    if fault == "frozen":
        take_over_from_frozen(firsts, pairs, source)
    else:
        proxy.freezes_new_links = True
        proxy.inject("freeze")
        expect_takeover(pairs, source)
        proxy.freezes_new_links = False

    catch_up(pairs, source)
    for pair in pairs:
        pair.settle()
    assert_complete(pairs, source, writer)


def test_an_instance_that_wakes_while_it_opens_kafka(pairs, source, writer, connect):
    """It has the slot by then, and later finds a state that is past all it knew of the source."""
    [pair] = (pair for pair in pairs if pair.name == "once")
    flags, watcher = ("--snapshot", "--receive-timeout=3s"), connect(source)
    first = pair.start(*flags, dsn=source.dsn())
    streams = "SELECT FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')"
    first.wait_until(lambda: watcher.rows(streams), "it has the slot")
    first.process.send_signal(signal.SIGSTOP)
    pair.start(*flags, dsn=source.dsn())
    expect_takeover([pair], source)
    first.process.send_signal(signal.SIGCONT)
    pair.settle()
    assert final_ids([pair], source, writer) == pair.delivered()


def test_a_slot_that_was_seen_is_not_created_again(db, tail, serve):
    active = tail.start()
    active.wait_until_confirmed(db)
    standby = serve(tail.command("--standby", "--create"))
    standby.wait_for_health(200, "standing by")
    standby.process.send_signal(signal.SIGSTOP)
    active.stop()
    db.drop_slot(db.slot)
    standby.process.send_signal(signal.SIGCONT)
    assert standby.wait() == 1 and db.slot in standby.stderr().partition("error")[2]
    assert db.rows("SELECT FROM pg_replication_slots WHERE slot_name = %s", db.slot) == []


def test_a_standby_that_could_not_take_over_says_so_at_once(db, tail, walfeed_command):
    tail.start().wait_until_confirmed(db)
    assert "could not write to /no/such" in tail.fails("--standby", "--file=/no/such/out")
    words = ["apply", "-d", db.dsn, "-S", db.slot, "--standby", f"--target={db.dsn} dbname=no_such"]
    done = subprocess.run([walfeed_command, *words], capture_output=True, text=True)
    assert done.returncode == 1 and '"no_such" does not exist' in done.stderr
