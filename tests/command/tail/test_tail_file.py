"""--file: each transaction exactly once."""

import json
import os
import resource
from pathlib import Path

import pytest

from support import ops
from support.tailing import ids, insert, parse_lines, read_files, transactions


@pytest.fixture
def state(path):
    return path.with_name(f"{path.name}.state")


def edit_state(state, **changes):
    state.write_text(json.dumps(json.loads(state.read_text()) | changes))


@pytest.fixture
def rewind(db, tail, state):
    """Makes it look as if tail had died before it saved or confirmed what it wrote after this."""

    def mark():
        saved = state.read_bytes()
        db.rows("SELECT pg_copy_logical_replication_slot(%s, 'saved')", db.slot)

        def go_back():
            state.write_bytes(saved)
            db.drop_slot(db.slot)
            db.rows("SELECT pg_copy_logical_replication_slot('saved', %s)", db.slot)

        return go_back

    return mark


DAMAGE = {
    "none": lambda text: text,
    "line break missing": lambda text: text[:-1],
    "commit torn": lambda text: text[:-30],
    "commit missing": lambda text: text[: text.rindex(b'{"op":"commit"')],
    "hole": lambda text: text.replace(b'"id":3', b"\0" * 6),
    "zeros at the end": lambda text: text + b"\0" * 100,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_it_resumes_after_the_last_whole_transaction(db, tail, path, rewind, damage):
    db.run(insert(1))
    tail.run("--file", path)
    go_back = rewind()
    db.run(insert(2), "SELECT pg_logical_emit_message(false, 'p', 'alone')", insert(3, 4))
    tail.run("--file", path)
    whole = path.read_bytes()
    assert ids(read_files(path)) == [1, 2, 3, 4]
    go_back()
    path.write_bytes(DAMAGE[damage](whole))
    tail.run("--file", path)
    assert path.read_bytes() == whole


def test_rotation_keeps_transactions_whole(db, tail, path):
    db.run(*(insert(first, first + 9, width=50) for first in range(1, 100, 10)))
    tail.run("--file", path, "--rotate-size", "3kB")
    rotated = list(path.parent.glob(f"{path.name}.0*"))
    assert len(rotated) == 3
    for file in rotated:
        assert len(transactions(parse_lines(file.read_text()))) == 3
    assert ids(read_files(path)) == list(range(1, 101))


@pytest.mark.parametrize("progress", ["not renamed", "renamed", "taken away"])
def test_an_interrupted_rotation_is_finished(db, tail, path, state, progress):
    db.run(insert(1))
    tail.run("--file", path)
    edit_state(state, phase="rotating")
    if progress != "not renamed":
        path.rename(path.with_name(f"{path.name}.0" if progress == "renamed" else "elsewhere"))
    db.run(insert(2))
    tail.run("--file", path)
    assert ids(parse_lines(path.read_text())) == [2]
    assert ids(read_files(path)) == ([2] if progress == "taken away" else [1, 2])


def test_it_refuses_a_file_that_it_cannot_continue(db, tail, path, state):
    db.run(insert(1))
    tail.run("--file", path)
    events, saved = path.read_bytes(), state.read_bytes()
    db.run(insert(2))
    for harm, message in [
        (lambda: edit_state(state, system=1), "of another server"),
        (lambda: edit_state(state, slot="other"), 'came from slot "other"'),
        (lambda: edit_state(state, version=3), "has version 3"),
        (lambda: edit_state(state, position="FF/0"), "not in this server's history"),
        (lambda: state.write_text("{"), "could not read"),
        (state.unlink, "has no state"),
        (lambda: path.write_bytes(events[:-1]), "removed, cut or replaced"),
        (lambda: path.write_bytes(b"other\n" * 100), "removed, cut or replaced"),
    ]:
        harm()
        before = path.read_bytes()
        assert message in tail.fails("--file", path)
        assert path.read_bytes() == before
        path.write_bytes(events)
        state.write_bytes(saved)
    tail.run("--file", path)
    assert ids(read_files(path)) == [1, 2]


def test_it_refuses_a_slot_that_moved_on_or_went(db, tail, path):
    tail.run("--file", path)
    db.run(insert(1))
    tail.run()
    assert "has moved past" in tail.fails("--file", path)
    db.drop_slot(db.slot)
    for flag in ("--create", "--snapshot"):
        assert "no longer exists" in tail.fails("--file", path, flag)
    assert not db.rows("SELECT FROM pg_replication_slots WHERE database = %s", db.name)


def test_two_commands_cannot_share_a_file(db, tail, path):
    tail.start("--file", path).wait_until_confirmed(db)
    tail.slot = db.create_slot(f"{db.slot}_second")
    assert "another walfeed is using" in tail.fails("--file", path)


def test_mistakes_are_named(tail, path):
    assert "No such file or directory" in tail.fails("--file", path / "missing")
    assert '"transactions" off' in tail.fails("--file", path, "-o", "transactions=off")


@pytest.mark.parametrize(
    "make, ending, words",
    [
        (Path.mkdir, "", "names a directory"),
        (lambda _: None, "/", "names a directory"),
        (os.mkfifo, "", "is not a regular file"),
        (lambda path: path.write_text("mine"), "", "is not an empty file"),
    ],
    ids=["directory", "slash", "pipe", "content"],
)
def test_a_path_that_will_not_do_is_named_and_gets_no_state(tail, path, state, make, ending, words):
    make(path)
    assert words in tail.fails("--file", f"{path}{ending}")
    assert not state.exists()


def test_a_write_that_fails_loses_nothing(db, tail, path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    db.run(*(insert(first, first + 9, width=1000) for first in range(1, 100, 10)))
    # Python ignores SIGXFSZ. If the command does too, the write fails as on a full disk.
    error = tail.fails("--file", path, preexec_fn=limit_file_size, restore_signals=False)
    assert f"could not write {path}" in error
    tail.run("--file", path)
    assert ids(read_files(path)) == list(range(1, 101))


@pytest.mark.parametrize("streaming", ["off", "on"])
def test_a_transaction_need_not_fit_in_memory(db, tail, path, streaming):
    tail.dsn += " options=-clogical_decoding_work_mem=64kB"
    db.run(insert(1, 800, width=100_000))
    running = tail.start("--file", path, "-o", f"streaming={streaming}")
    running.wait_until_confirmed(db)
    status = Path(f"/proc/{running.process.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 64_000 < path.stat().st_size / 1024
    path.unlink()


def test_an_event_larger_than_the_buffer_is_whole(db, tail, path):
    db.run(insert(1), insert(2, width=1_000_000), insert(3))
    tail.run("--file", path)
    events = read_files(path)
    assert ops(events) == ["begin", "insert", "commit"] * 3
    assert events[4]["new"]["note"] == "x" * 1_000_000
