"""Standard output: a pipe, a file and a terminal."""

import os
import pty
import re
import subprocess

import pytest

from support import ops, parse_lsn
from support.tailing import (
    ids,
    insert,
    parse_lines,
    read_terminal,
    unconfirmed_ids,
    wait_for_statuses,
)


def test_it_prints_the_plugins_events_once(db, tail):
    db.run(insert(1, 3), "SELECT pg_logical_emit_message(false, 'p', 'é')", "DELETE FROM t")
    query = "SELECT data FROM pg_logical_slot_peek_changes(%s, NULL, NULL)"
    expected = db.column(query, db.slot)
    assert tail.attempt().stdout.splitlines() == expected
    assert tail.run() == []


def test_options_reach_the_plugin_as_typed(db, tail):
    db.run(r"INSERT INTO t VALUES (1, 'it''s \ é=\"'), (2, 'other')")
    events = tail.run("-o", r"tables=t WHERE (note = 'it''s \ é=\"')", "-o", "relations")
    assert ops(events) == ["begin", "relation", "insert", "commit"]
    assert ids(events) == [1]


def test_without_framing_it_still_confirms(db, tail):
    db.run(insert(1), insert(2))
    assert ops(tail.run("-o", "Transactions=f")) == ["insert", "insert"]
    assert tail.run() == []


def test_the_environment_can_name_the_database(db, tail):
    db.run(insert(1))
    command = [tail.program, "tail", "-S", db.slot, "--until-caught-up"]
    output = subprocess.check_output(command, env=db.server.environment(db.name), text=True)
    assert ids(parse_lines(output)) == [1]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_the_same_json_in_colour(db, tail, no_color):
    db.run(r"""INSERT INTO t VALUES (1, 'a\":\')""")
    ours, theirs = pty.openpty()
    tail.run(stdout=theirs, env={**os.environ, "NO_COLOR": no_color})
    os.close(theirs)
    plain, colours = re.subn(r"\x1b\[[0-9;]*m", "", read_terminal(ours).decode())
    assert bool(colours) == (not no_color)
    assert parse_lines(plain)[1]["new"] == {"id": 1, "note": 'a\\":\\'}


def test_a_closed_pipe_confirms_nothing_more(db, tail):
    running = tail.start(stdout=subprocess.PIPE, text=True)
    db.run(insert(1))
    *_, commit = parse_lines("".join(running.process.stdout.readline() for _ in range(3)))
    running.wait_until(lambda: db.confirmed_lsn() >= parse_lsn(commit["end_lsn"]), "confirmed")
    db.run(insert(2))
    wait_for_statuses(db, running, 1)
    running.process.stdout.close()
    assert running.wait() == 1
    assert "standard output was closed" in running.stderr()
    assert ids(tail.run()) == [2]


def test_a_stalled_pipe_keeps_its_connection_and_loses_nothing(db, tail):
    tail.dsn += " options=-cwal_sender_timeout=2s"
    db.run(insert(1, 2000, width=500))
    running = tail.start("--until-caught-up", stdout=subprocess.PIPE, text=True)
    wait_for_statuses(db, running, 6)  # Longer than the timeout, in which it sends four.
    assert len(unconfirmed_ids(db)) == 2000
    assert ids(parse_lines(running.process.stdout.read())) == list(range(1, 2001))
    assert (running.wait(), running.stderr()) == (0, "")


def test_a_full_disk_is_an_error_and_loses_nothing(db, tail):
    db.run(insert(1))
    with open("/dev/full", "w") as full:
        assert "No space left on device" in tail.fails(stdout=full)
    assert ids(tail.run()) == [1]


@pytest.mark.parametrize("ending", ["", "\n"], ids=["torn", "whole"])
def test_appending_to_a_file_begins_on_a_new_line(db, tail, path, ending):
    db.run(insert(1))
    path.write_text('{"op":"ins' + ending)
    with path.open("a") as file:
        tail.run(stdout=file)
    first, _, rest = path.read_text().partition("\n")
    assert first == '{"op":"ins'
    assert ops(parse_lines(rest)) == ["begin", "insert", "commit"]


def test_a_failed_first_run_says_that_its_slot_stays(db, tail):
    tail.slot = f"{db.slot}_new"
    assert f"pg_drop_replication_slot('{tail.slot}')" in tail.fails("--create", "-o", "tabels=t")
    assert "was created" not in tail.fails("--create", "-o", "tabels=t")


@pytest.mark.parametrize("redirection", [">&-", ">&- 2>&- <&-", "1</dev/null"])
def test_an_output_that_cannot_be_written_confirms_nothing(db, tail, redirection):
    db.run(insert(1))
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *tail.command("--until-caught-up")]
    result = subprocess.run(shell, capture_output=True, text=True)
    assert result.returncode == 1
    assert "standard output" in result.stderr or "2>&-" in redirection
    assert ids(tail.run()) == [1]


def test_events_may_be_discarded_on_purpose(db, tail):
    db.run(insert(1))
    tail.run(stdout=subprocess.DEVNULL)
    assert tail.run() == []
