"""--snapshot: the existing rows, and then the stream from exactly there."""

import fcntl
import os
import pty
import resource
import struct
import subprocess
import termios

import pytest

from support import ops, parse_lsn, wait_until
from support.tailing import ids, insert, parse_lines, read_files, read_terminal


@pytest.fixture(autouse=True)
def _no_slot_yet(db, tail):
    db.run("CREATE EXTENSION walfeed")
    db.drop_slot(db.slot)


def slots(db):
    return db.column("SELECT slot_name FROM pg_replication_slots WHERE database = %s", db.name)


def test_rows_come_through_the_options_and_only_once(db, tail):
    db.run(r"INSERT INTO t VALUES (1, E'it''s \\ é\n'), (2, 'other')")
    flags = ("--snapshot", "-o", r"tables=t WHERE (note LIKE 'it''s \\%')", "-o", "streaming")
    events = tail.run(*flags)
    assert ops(events) == ["snapshot_begin", "read", "snapshot_end"]
    assert events[1]["new"] == {"id": 1, "note": "it's \\ é\n"}
    assert tail.run(*flags) == []
    assert slots(db) == [db.slot]


@pytest.mark.parametrize("to_file", [False, True], ids=["stdout", "file"])
def test_a_mistyped_table_is_loaded_by_following_the_advice(db, tail, path, to_file):
    def run(table, *flags):
        done = tail.attempt(
            "--snapshot", "-o", f"tables={table}", *flags, *["--file", path] * to_file
        )
        assert done.returncode == 0, done.stderr
        events = read_files(path) if to_file else parse_lines(done.stdout)
        return ids(events), done.stderr.splitlines()

    advice = "run once with --reload TABLE"
    db.run(insert(1))
    rows, lines = run("typo")
    assert not rows and "warning: the options select no table" in lines[-1] and advice in lines[-1]
    rows, [*changed, line] = run("t")
    assert len(changed) == to_file and all("is selected too" in each for each in changed)
    assert not rows and "--snapshot loads nothing" in line and advice in line
    assert run("t", "--reload", "t")[0] == [1]


def test_an_empty_table_is_no_mistake(tail):
    assert tail.attempt("--snapshot").stderr == ""


@pytest.mark.parametrize("has_slot", [False, True])
def test_connecting_again_does_not_repeat_that_nothing_is_loaded(db, tail, has_slot):
    if has_slot:
        db.create_slot(db.slot)
    running = tail.start("--snapshot")
    running.wait_until(lambda: db.slot in slots(db), "the slot exists")
    running.wait_until_confirmed(db)
    db.rows(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = %s",
        db.slot,
    )
    running.wait_until(lambda: "connected again" in running.stderr(), "it is back")
    assert running.stderr().count("loads nothing") == has_slot


def test_it_meets_the_stream_exactly_under_load(db, tail, path, tmp_path):
    db.run("CREATE SEQUENCE numbers START 5001", insert(1, 5000))
    script = tmp_path / "script"
    script.write_text("INSERT INTO t VALUES (nextval('numbers'))")
    pgbench = [db.server.program("pgbench"), "-n", "-c2", "-R1000", "-T600", "-f", script, db.dsn]
    with subprocess.Popen(pgbench) as load:
        try:
            wait_until(lambda: db.value("SELECT max(id) > 5000 FROM t"), "the load runs")
            running = tail.start("--snapshot", "--file", path)
            running.wait_until(lambda: path.exists() and b'"commit"' in path.read_bytes(), "stream")
        finally:
            load.kill()
    clients = "SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'"
    wait_until(lambda: not db.rows(clients), "the load has ended")
    running.wait_until_confirmed(db)
    assert sorted(ids(read_files(path))) == db.column("SELECT id FROM t ORDER BY id")


def test_an_interrupted_snapshot_starts_over(db, tail, path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    db.run(insert(1, 1000, width=1000))
    flags = ("--file", path, "--rotate-size=1kB")
    assert tail.attempt("--snapshot", *flags, preexec_fn=limit_file_size).returncode < 0  # Killed.
    assert path.stat().st_size == 300_000
    wait_until(lambda: not slots(db), "the temporary slot is gone")
    assert "interrupted snapshot" in tail.fails("--create", *flags)
    db.run("DELETE FROM t WHERE id > 2")
    tail.run("--snapshot", *flags)
    db.run(insert(3))
    tail.run("--snapshot", *flags)
    assert ids(read_files(path)) == [1, 2, 3]


def test_a_whole_snapshot_without_its_slot_starts_over(db, tail, path):
    db.run(insert(1, 2))
    tail.run("--snapshot", "--file", path)
    state = path.with_name(f"{path.name}.state")
    state.write_text(state.read_text().replace('"streaming"', '"snapshot"'))
    db.drop_slot(db.slot)
    tail.run("--snapshot", "--file", path)
    assert ids(read_files(path)) == [1, 2]


def test_a_lost_connection_starts_it_over(db, tail):
    db.run(insert(1, 2000, width=1000))
    running = tail.start("--snapshot", "--until-caught-up", stdout=subprocess.PIPE, text=True)
    first = running.process.stdout.readline()
    db.run("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
              WHERE application_name = 'walfeed'""")
    events = parse_lines(first + running.process.stdout.read())
    assert running.wait() == 0, running.stderr()
    again = ops(events).index("snapshot_begin", 1)
    assert "snapshot_end" not in ops(events[:again])
    assert ids(events[again:]) == list(range(1, 2001))


def test_what_prevents_a_snapshot_is_named(db, tail, path):
    assert "nope" in tail.fails("--snapshot", "-o", "tables=t (nope)")
    db.run("DROP EXTENSION walfeed")
    assert "CREATE EXTENSION walfeed" in tail.fails("--snapshot")
    wait_until(lambda: not slots(db), "no slot is left")
    db.create_slot(db.slot)
    assert "exists, so it has no snapshot" in tail.fails("--snapshot", "--file", path)
    assert not list(path.parent.glob(f"{path.name}*"))


def test_a_terminal_shows_progress(db, tail, path):
    db.run(insert(1, 1234), "ANALYZE t")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    tail.run("--snapshot", "--file", path, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    assert b"1,234 of about 1,234 rows" in read_terminal(ours)


def test_kafka_gets_keyed_rows_between_the_markers(db, tail, kafka):
    db.run(insert(1, 50))
    tail.run("--snapshot", *kafka.flags)
    db.run(insert(51))
    tail.run("--snapshot", *kafka.flags)
    records = kafka.read("public.t")
    for partition in kafka.partitions("public.t"):
        events = [record.value for record in records if record.partition == partition]
        first, *rows, last = [op for op in ops(events) if op != "insert"]
        assert (first, set(rows), last) == ("snapshot_begin", {"read"}, "snapshot_end")
        order = [(parse_lsn(event["commit_lsn"]), event["seq"]) for event in events]
        assert order == sorted(set(order))
    assert sorted(record.key["id"] for record in records if "new" in record.value) == [
        *range(1, 52)
    ]
