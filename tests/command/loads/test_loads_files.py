"""The state of `tail`'s loads, and what it shows of their progress."""

import os
import pty
import subprocess

import pytest

from command.loads.copies import INCREMENTAL, table_of
from support import ops
from support.tailing import ids, read_terminal


def test_a_chunk_that_the_state_lacks_is_cut_from_the_file(source, file):
    source.run(table_of(6))
    file.load_one_chunk(2)
    state = file.state.read_bytes()
    with file.path.open("a") as events:
        events.write('{"op":"read","schema":"public","table":"t","key":{"id":"30"},"new":{}}\n')
    file.state.write_bytes(state + state.splitlines()[-1][:-20])
    assert "cut" in file.run()
    assert ids(file.events()) == ["10", "20", "30", "40", "50", "60"]


def test_files_that_are_rotated_while_the_position_stands_keep_their_order(source, file):
    source.run(table_of(12))
    file.run("--chunk-rows", 1, "--rotate-size", "1kB")
    source.run("INSERT INTO t VALUES (121, 0, repeat('x', 1024))")
    file.run("--reload", "t", "--chunk-rows", 5, "--rotate-size", "1kB")
    assert ids(file.events()) == [
        *map(str, range(10, 121, 10)),
        "121",
        *map(str, range(10, 121, 10)),
        "121",
    ]


def test_the_state_does_not_grow_with_the_chunks(source, file):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 600)"
    )
    file.run("--chunk-rows", 1)
    assert len(ids(file.events())) == 600 and file.state.stat().st_size < 70_000


@pytest.mark.parametrize("sink", ["stdout", "file"])
def test_a_state_as_an_editor_saves_it(source, make_copy, sink):
    copy = make_copy(sink, source)
    source.run(table_of(4))
    copy.load_one_chunk(2)
    copy.state.write_bytes(b"\xef\xbb\xbf" + copy.state.read_bytes().replace(b"\n", b" \r\n\r\n"))
    copy.run()
    copy.run()
    assert ids(copy.events()) == ["10", "20", "30", "40"]


def test_a_state_that_does_not_fit_is_refused(source, stdout, file):
    source.run(table_of(1))
    stdout.run()
    file.run()
    own, stdout.state = stdout.state, file.state
    assert "is the state of a file" in stdout.fails()
    stdout.state = own.parent
    assert "not a regular file" in stdout.fails()
    stdout.state, saved = own, own.read_text()
    own.write_text(saved + "# a note\n" + saved)
    assert f"line {saved.count(chr(10)) + 1} " in stdout.fails()
    own.write_text(saved)
    source.run("DELETE FROM t")
    source.wait_for_release(stdout.slot)
    source.rows("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", stdout.slot)
    log = stdout.fails()
    assert "has moved past that" in log and f"remove {own}" in log
    own.unlink()
    stdout.run()
    stdout.assert_equal("t")


def test_standard_output_needs_a_state_but_for_one_reload(source, tail):
    source.run("INSERT INTO t VALUES (1)")
    assert "--state PATH" in tail.fails(INCREMENTAL)
    assert ops(tail.run("--reload", "t"))[-3:] == ["load_begin", "read", "load_end"]
    assert (
        'no table is sent under the name "public.typo"' in tail.attempt("--reload", "typo").stderr
    )
    for flags in (["--chunk-rows", "0"], ["--load-rate", "-1"], ["--snapshot=other"]):
        tail.fails(*flags, status=2)


def test_a_terminal_gets_a_bar_with_the_time_left(source, file):
    source.run(table_of(6), "ANALYZE t")
    master, terminal = pty.openpty()
    command = file.command("--until-caught-up", "--chunk-rows", 2, "--load-rate", 10)
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stderr=terminal, env=environment, check=True)
    os.close(terminal)
    shown = read_terminal(master).decode()
    assert "of about 6 rows" in shown and " left" in shown
    assert 'table "public.t": 6 rows read' in shown


def test_a_log_gets_a_line_now_and_then(source, file):
    source.run(table_of(100), "ANALYZE t")
    running = file.start("--load-rate", 2)
    line = 'loading table "public.t": '
    running.wait_until(lambda: line in running.stderr(), "it reports")
    assert "of about 100 rows" in running.stderr()
