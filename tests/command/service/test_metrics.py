"""Each metric against what the server or the destination says, and /healthz in each state."""

import subprocess
from collections import Counter

import pytest

from command.service.instance import get
from command.service.prometheus import promtool
from support.tailing import insert, read_files

STATES = ("following", "loading", "stale")


def tables(metrics):
    return [metrics[f'tables{{state="{state}"}}'] for state in STATES]


def test_events_are_counted_by_op(db, tail, serve, path, walfeed_command):
    instance = serve(tail.command("--file", path))
    db.run(insert(1, 7), "UPDATE t SET note = 'y' WHERE id < 6", "DELETE FROM t WHERE id < 4")
    db.run("TRUNCATE t", *["SELECT pg_logical_emit_message(true, 'p', 'text')"] * 2)
    instance.wait_until_confirmed(db)

    written = Counter(event["op"] for event in read_files(path))
    assert written.keys() >= {"insert", "update", "delete", "truncate", "message"}
    metrics = instance.metrics()
    counted = {
        name.split('"')[1]: count
        for name, count in metrics.items()
        if name.startswith("events_total") and count
    }
    assert counted == written

    version = subprocess.check_output([walfeed_command, "--version"], text=True).split()[1]
    assert metrics[f'info{{slot="{db.slot}",version="{version}"}}'] == 1
    assert [metrics[name] for name in ("connected", "healthy", "standby")] == [1, 1, 0]
    assert [metrics[name] for name in ("reconnects_total", "dead_letters_total")] == [0, 0]
    promtool("check", "metrics", input=get(instance.port, "/metrics")[1])


def test_bytes_are_those_of_the_slot_while_a_destination_stalls(db, tail, serve):
    instance = serve(tail.command(), stdout=subprocess.PIPE)
    instance.wait_until_confirmed(db)
    assert instance.health() == (200, "streaming")
    db.run(insert(1, 5000, width=1000))

    assert "standard output" in instance.wait_for_health(503)
    behind, kept = db.rows(
        """SELECT (pg_current_wal_lsn() - confirmed_flush_lsn)::int8,
                  (pg_current_wal_lsn() - restart_lsn)::int8
           FROM pg_replication_slots WHERE slot_name = %s""",
        db.slot,
    )[0]
    metrics = instance.metrics()
    assert behind > 5_000_000 and [metrics["connected"], metrics["healthy"]] == [1, 0]
    assert metrics["lag_bytes"] == pytest.approx(behind, abs=20_000)
    assert metrics["retained_bytes"] == pytest.approx(kept, abs=20_000)

    # An open transaction keeps the WAL after it has been delivered, which tells the two apart.
    db.connect().run("BEGIN", insert(0))
    db.run(insert(5001, 7000, width=1000))
    with subprocess.Popen(["cat"], stdin=instance.process.stdout, stdout=subprocess.DEVNULL):
        try:
            metrics = instance.wait_for_metric("lag_bytes", 0)
            assert metrics["retained_bytes"] > 2_000_000
            instance.wait_for_health(200, "streaming")
        finally:
            instance.kill()


def test_outages_of_the_source(source, make_proxy, make_pipeline, serve):
    proxy = make_proxy(source)
    instance = serve(make_pipeline("file", proxy.dsn).command("--create", "--receive-timeout=20s"))
    instance.wait_for_health(200, "streaming")

    source.stop()
    instance.wait_for_health(503, "connect")
    metrics = instance.wait_for_metric("connected", 0)
    assert metrics["healthy"] == 0
    source.start()
    instance.wait_for_health(200, "streaming")
    proxy.inject("cut")
    instance.wait_for_metric("reconnects_total", 2)
    instance.wait_for_health(200, "streaming")
    assert instance.stderr().count("connected again") == 2
    assert instance.metrics()["connected"] == 1

    # The silence shows well before the connection is given up.
    proxy.inject("freeze")
    assert "source" in instance.wait_for_health(503)
    assert "has been silent" not in instance.stderr()


def test_before_the_first_connection(source, make_proxy, make_pipeline, serve):
    proxy = make_proxy(source)
    proxy.freezes_new_links = True
    instance = serve(make_pipeline("file", proxy.dsn).command("--create"))
    metrics = instance.metrics()
    assert instance.health()[0] == 503 and [metrics["connected"], metrics["healthy"]] == [0, 0]
    assert not metrics.keys() & {"lag_seconds", "lag_bytes"}


def test_a_lock_in_the_target(source, target, make_pipeline, connect, serve):
    instance = serve(make_pipeline("apply", source.dsn()).command("--snapshot"))
    instance.wait_for_health(200, "streaming")
    locker = connect(target)
    locker.run("BEGIN", "LOCK t")
    source.psql(insert(1, 3))
    instance.wait_for_health(503, "a lock on public.t")
    assert instance.metrics()["lag_seconds"] >= 4
    locker.run("COMMIT")
    instance.wait_for_health(200, "streaming")
    assert instance.wait_for_metric("lag_seconds", 0)['events_total{op="insert"}'] == 3


def test_a_standby_reports_no_lag(db, tail, serve):
    active = tail.start()
    active.wait_until_confirmed(db)
    standby = serve(tail.command("--standby"))
    standby.wait_for_message("standing by")
    metrics = standby.wait_for_metric("standby", 1)
    assert standby.health() == (200, "standing by") and metrics["healthy"] == 1
    assert not metrics.keys() & {"lag_seconds", "lag_bytes"}
    promtool("check", "metrics", input=get(standby.port, "/metrics")[1])

    active.stop()
    standby.wait_for_health(200, "streaming")
    assert standby.wait_for_metric("lag_seconds", 0)["standby"] == 0


def test_dead_letters(db, tail, serve, mock_kafka, path):
    flags = *mock_kafka.flags, "-Xmessage.max.bytes=5000", "--dead-letter", path
    instance = serve(tail.command(*flags))
    db.run(insert(1, 4), insert(5, 7, width=10_000), insert(8))
    instance.wait_until_confirmed(db)
    assert instance.metrics()["dead_letters_total"] == len(path.read_text().splitlines()) == 3


def test_tables_through_their_loads(db, tail, serve, path, plain_role):
    db.run(
        "CREATE EXTENSION walfeed",
        "CREATE TABLE closed (id int PRIMARY KEY); INSERT INTO closed VALUES (1), (2)",
        insert(1, 300),
        f"ALTER ROLE {plain_role} REPLICATION; GRANT SELECT ON t TO {plain_role}",
    )
    locker = db.connect()
    tail.dsn += f" user={plain_role}"
    locker.run("BEGIN", "LOCK t")
    instance = serve(tail.command("--file", path, "--snapshot=incremental", "-otables=t, closed"))
    instance.poll(lambda: tables(instance.metrics()) == [0, 1, 1], "one waits and one is refused")
    assert instance.health() == (200, "loading")

    locker.run("COMMIT")
    instance.poll(lambda: tables(instance.metrics()) == [1, 0, 1], "one is loaded")
    assert instance.metrics()["load_rows_total"] == 300

    db.run(f"GRANT SELECT ON closed TO {plain_role}")
    instance.poll(lambda: tables(instance.metrics()) == [2, 0, 0], "both are loaded")
    instance.wait_for_health(200, "streaming")
    instance.wait_until_confirmed(db)
    reads = [event for event in read_files(path) if event["op"] == "read"]
    assert instance.metrics()["load_rows_total"] == len(reads) == 302
    instance.stop()


def test_a_resync_is_left_to_the_consumer_without_incremental_loads(db, tail, serve, path):
    db.run("CREATE EXTENSION walfeed", "SELECT walfeed.capture_ddl(true)", insert(1, 40))
    tail.slot = f"{db.slot}_new"
    instance = serve(tail.command("--file", path, "--snapshot", "-oddl=on", "-otables=t"))
    instance.wait_for_health(200, "streaming")
    metrics = instance.metrics()
    # Without incremental loads, tail keeps no list of the tables that it follows.
    assert metrics["load_rows_total"] == 40 and tables(metrics) == [0, 0, 0]
    db.run("ALTER TABLE t ALTER note TYPE int USING length(note)")
    instance.wait_until_confirmed(db, tail.slot)
    assert "resync" in [event["op"] for event in read_files(path)]
    assert tables(instance.metrics()) == [0, 0, 0]
