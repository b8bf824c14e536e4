"""Running `walfeed tail`, and reading what it wrote."""

import json
import os
import signal
import subprocess
from contextlib import suppress

from support import wait_until
from support.schema import check_if_native
from support.waiting import PATIENCE_SECONDS


class Tail:
    def __init__(self, program, dsn, slot, folder):
        self.program, self.dsn, self.slot = program, dsn, slot
        self._folder = folder
        self._started = []

    def command(self, *arguments):
        return [self.program, "tail", "-d", self.dsn, "-S", self.slot, *map(str, arguments)]

    def attempt(self, *arguments, **options):
        """Run until caught up, whatever the outcome."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = self.command("--until-caught-up", *arguments)
        return subprocess.run(command, encoding="utf-8", timeout=PATIENCE_SECONDS, **options)

    def run(self, *arguments, **options):
        """Run until caught up, and return the events on standard output."""
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return parse_lines(result.stdout or "")

    def fails(self, *arguments, status=1, **options):
        """Expect an error, and return its text."""
        result = self.attempt(*arguments, **options)
        assert result.returncode == status, result.stderr
        return result.stderr

    def start(self, *arguments, **options):
        log = self._folder / f"stderr-{len(self._started)}"
        self._started.append(Running(self.command(*arguments), log, **options))
        return self._started[-1]

    def kill_all(self):
        for running in self._started:
            running.kill()


class Running:
    """A program in the background."""

    def __init__(self, command, log, stdout=subprocess.DEVNULL, **options):
        self._log = log
        with log.open("wb") as stderr:
            self.process = subprocess.Popen(command, stdout=stdout, stderr=stderr, **options)

    def stderr(self):
        return self._log.read_text()

    def wait_until(self, condition, what):
        def reached():
            assert self.process.poll() is None, self.stderr()
            return condition()

        try:
            return wait_until(reached, what)
        except AssertionError as error:
            error.add_note(f"The command's last words:\n{self.stderr()[-2000:]}")
            raise

    def wait_until_confirmed(self, db, slot=None):
        """Waits until the slot has confirmed all WAL that is written so far."""
        end = db.flush_wal()
        self.wait_until(lambda: db.confirmed_lsn(slot) >= end, "the slot reaches the log's end")

    def wait(self):
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.wait() == 0, self.stderr()

    def kill(self):
        self.process.kill()
        self.wait()


def parse_lines(text):
    assert text == "" or text.endswith("\n"), f"a torn line: {text[-200:]}"
    return [check_if_native(json.loads(line)) for line in text.split("\n")[:-1]]


def read_files(path):
    """The events of the rotated files and then the current one."""
    files = [*sorted(path.parent.glob(f"{path.name}.[0-9A-F]*")), path]
    return [event for file in files for event in parse_lines(file.read_text())]


def read_terminal(master):
    """All that was shown on a pseudo-terminal whose other end is closed."""
    shown = b""
    with suppress(OSError):  # Linux reports the end of a terminal as an error.
        while more := os.read(master, 4096):
            shown += more
    os.close(master)
    return shown


def ids(events):
    return [event["new"]["id"] for event in events if event["op"] in ("insert", "read")]


def transactions(events):
    """The events between each `begin` and its `commit`, which must alternate."""
    found, begin = [], None
    for event in events:
        if event["op"] == "begin":
            assert begin is None, f"{begin} has no commit"
            begin = event
            found.append([])
        elif event["op"] == "commit":
            assert begin and begin["commit_lsn"] == event["commit_lsn"]
            begin = None
        else:
            assert begin, f"{event} is outside a transaction"
            found[-1].append(event)
    assert begin is None, f"{begin} has no commit"
    return found


def insert(first, last=None, width=1):
    """SQL that inserts a range of ids into `t`."""
    series = f"generate_series({first}, {last or first})"
    return f"INSERT INTO t SELECT {series}, repeat('x', {width})"


def unconfirmed_ids(db):
    """The rows that the server would send again, if the reader died now."""
    db.rows("SELECT pg_copy_logical_replication_slot(%s, 'unconfirmed', true)", db.slot)
    query = "SELECT data::json FROM pg_logical_slot_peek_changes('unconfirmed', NULL, NULL)"
    return ids(db.column(query))


def wait_for_statuses(db, running, count):
    """Waits until the reader has sent `count` more standby status updates."""
    query = """SELECT max(reply_time) FROM pg_stat_replication
               JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = %s"""
    seen = {None, db.value(query, db.slot)}
    goal = len(seen) + count

    def has_enough():
        seen.add(db.value(query, db.slot))
        return len(seen) >= goal

    running.wait_until(has_enough, "the server has had the statuses")
