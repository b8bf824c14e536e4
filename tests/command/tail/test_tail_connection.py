"""Slots, connections and signals."""

import os
import re
import signal
import subprocess

import pytest

from scripts.scratch import Server
from support import wait_until
from support.tailing import ids, insert, parse_lines, read_files, wait_for_statuses


def test_the_slot_advances_while_only_others_write(db, tail, path):
    db.run("CREATE TABLE other (a int)")
    running = tail.start("--file", path, "-o", "tables=t")
    db.run("INSERT INTO other SELECT generate_series(1, 1000)")
    running.wait_until_confirmed(db)  # The last WAL record is from another database.
    running.kill()
    assert read_files(path) == []
    db.run(insert(1))
    tail.run("--file", path, "-o", "tables=t")
    assert ids(read_files(path)) == [1]


def test_catching_up_includes_commits_that_are_not_yet_flushed(db, tail, alter_system):
    alter_system("wal_writer_delay = '500ms'")
    db.run("SET synchronous_commit = off")
    for number in range(5):
        db.run(insert(number))
        assert ids(tail.run()) == [number]


def test_catching_up_does_not_wait_for_an_open_transaction(db, tail):
    db.run(insert(1))
    db.connect().run("BEGIN", insert(2))
    result = tail.attempt()
    assert (result.returncode, result.stderr) == (0, "")
    assert ids(parse_lines(result.stdout)) == [1]


def test_the_problems_of_the_options_are_shown_at_the_start(db, tail):
    def warnings(*arguments):
        result = tail.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stderr.splitlines()

    [warning] = warnings("-o", "ddl=on")
    assert "CREATE EXTENSION walfeed" in warning
    db.run("CREATE EXTENSION walfeed")
    [warning] = warnings("-o", "ddl=on")
    assert "DDL capture is off" in warning and "walfeed.capture_ddl(true)" in warning
    db.run("SELECT walfeed.capture_ddl(true)")
    assert warnings("-o", "ddl=on") == []

    db.run(*(f'CREATE TABLE "k\n{number}" (id int PRIMARY KEY, a int)' for number in range(25)))
    *shown, rest = warnings("-o", "tables=k* WHERE (a > 0)")
    assert len(shown) == 20 and "lists 5 more" in rest
    assert all("warning: " in line and "outside the replica identity" in line for line in shown)


def test_create_makes_the_slot_once(db, tail):
    tail.slot += "_new"
    assert f'slot "{tail.slot}" does not exist\nhint: Add --create' in tail.fails()
    assert tail.run("--create") == []
    db.run(insert(1))
    assert ids(tail.run("--create")) == [1]
    db.rows("SELECT pg_drop_replication_slot(%s)", tail.slot)  # Fails if it is still active.


def test_a_slot_in_use_is_named(db, tail):
    first = tail.start()
    first.wait_until_confirmed(db)
    pid = db.value("SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s", db.slot)
    assert f"is in use by server process {pid}" in tail.fails()


def test_a_slot_of_another_plugin_or_database_is_refused(db, tail):
    dsn, tail.dsn = tail.dsn, db.server.dsn()
    error = tail.fails()
    assert f'belongs to database "{db.name}"' in error and "give -S another name" in error
    tail.dsn, tail.slot = dsn, db.create_slot(f"{db.slot}_other", "pgoutput")
    assert "is for pgoutput" in tail.fails()


@pytest.mark.parametrize("plugin", ["walfeed_wal2json", "pgoutput"])
def test_the_hint_for_another_plugin_keeps_the_pending_changes(db, tail, plugin):
    tail.slot = db.create_slot(db.slot.ljust(63, "x"), plugin)
    db.run(insert(1))
    copy, tail.slot = re.search(r"run (SELECT .*); .* -S (\w+)", tail.fails()).groups()
    db.run(copy)
    assert ids(tail.run()) == [1]


@pytest.fixture
def password_role(db):
    rules = db.server.datadir / "pg_hba.conf"
    original = rules.read_text()
    db.run("SET password_encryption = 'scram-sha-256'")
    db.run("CREATE ROLE guarded LOGIN REPLICATION PASSWORD 'right'")
    rules.write_text(f"local all guarded scram-sha-256\n{original}")
    db.run("SELECT pg_reload_conf()")
    psql = [db.server.program("psql"), "-Xwc", "", f"{db.dsn} user=guarded"]
    wait_until(lambda: subprocess.run(psql, capture_output=True).returncode, "it needs a password")
    yield "guarded"
    rules.write_text(original)
    db.run("DROP ROLE guarded", "SELECT pg_reload_conf()")


def test_a_wrong_password_stops_it_at_the_start_and_later(db, tail, password_role):
    tail.dsn += f" user={password_role}"
    assert "password authentication failed" in tail.fails(env={**os.environ, "PGPASSWORD": "no"})
    running = tail.start(env={**os.environ, "PGPASSWORD": "right"})
    running.wait_until_confirmed(db)
    db.run(f"ALTER ROLE {password_role} PASSWORD 'changed'")
    db.run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
    assert running.wait() == 1
    assert "password authentication failed" in running.stderr()


def test_the_plugins_error_stops_it_with_the_hint(db, tail):
    db.run(insert(1))
    assert 'hint: Did you mean "tables"?' in tail.fails("-o", "tabels=t")
    assert "nope" in tail.fails("-o", "tables=t (id, nope)")
    assert ids(tail.run()) == [1]


def test_it_outlasts_restarts_of_the_server(db, tail, tmp_path):
    output = tmp_path / "output"
    with output.open("w") as stdout:
        running = tail.start(stdout=stdout)
    for number, mode in enumerate(["fast", "immediate"], start=1):
        db.run(insert(number))
        running.wait_until_confirmed(db)
        db.server.restart(mode)  # The slot falls back to where it was last saved.
        db.reconnect()
    db.run(insert(3))
    running.wait_until_confirmed(db)
    running.stop()
    assert ids(read_files(output)) == [1, 2, 3]
    assert "trying again" in running.stderr()


def test_a_slot_that_vanishes_is_not_created_again(db, tail):
    running = tail.start("--create")
    running.wait_until_confirmed(db)
    running.process.send_signal(signal.SIGSTOP)
    db.run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
    db.drop_slot(db.slot)
    running.process.send_signal(signal.SIGCONT)
    assert running.wait() == 1
    assert "changes may be missing" in running.stderr()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_confirms_what_was_written(db, tail, tmp_path, number):
    output = tmp_path / "output"
    db.run(insert(1))
    with output.open("w") as stdout:
        running = tail.start(stdout=stdout)
    running.wait_until(lambda: '"commit"' in output.read_text(), "the row is written")
    running.stop(number)
    assert tail.run() == []


def test_a_second_signal_ends_a_stalled_stop(db, tail):
    db.run(insert(1))
    running = tail.start(stdout=subprocess.PIPE)
    wait_for_statuses(db, running, 1)
    running.process.send_signal(signal.SIGINT)
    running.process.send_signal(signal.SIGTERM)
    assert running.wait() == 1
    assert ids(tail.run()) == [1]


def test_a_file_is_refused_where_history_has_forked(db, tail, path):
    with Server(standby_of=db.server) as standby:
        standby.psql("SELECT pg_promote()")
        standby.psql(f"SELECT pg_create_logical_replication_slot('{db.slot}', 'walfeed')", db.name)
        standby.psql(insert(1, 5000), db.name)
        db.run(insert(1, 1000))
        tail.run("--file", path)
        tail.dsn = standby.dsn(db.name)
        assert "on timeline 1, which is not in this server's history" in tail.fails("--file", path)
        other = path.with_name("other")
        tail.run("--file", other)
        tail.run("--file", other)
        assert len(ids(read_files(other))) == 5000


@pytest.mark.parametrize(
    "arguments",
    [
        ["--file=x", "--kafka=x"],
        ["--rotate-size=1MB"],
        ["--file=x", "--rotate-size=0"],
        ["--file=x", "--rotate-size=99999999999TB"],
        ["--topic=x"],
        ["--kafka=x", "--topic={prefix}"],
        ["-o", "=x"],
    ],
    ids=" ".join,
)
def test_a_usage_error_has_status_2(walfeed_command, arguments):
    command = [walfeed_command, "tail", "-d", "host=/nonexistent", "-S", "s", *arguments]
    assert subprocess.run(command, capture_output=True).returncode == 2
