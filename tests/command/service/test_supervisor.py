"""What a supervisor hears through NOTIFY_SOCKET, and what SIGHUP does."""

import os
import pty
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import closing, suppress
from itertools import pairwise

import pytest

from support import wait_until
from support.tailing import insert
from support.waiting import PATIENCE_SECONDS

WATCHDOG_SECONDS = 3


class Supervisor:
    """A datagram socket that stands for systemd's. A name that starts with @ is abstract."""

    def __init__(self, name):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(name.replace("@", "\0"))
        self.environment = os.environ | {
            "NOTIFY_SOCKET": name,
            "WATCHDOG_USEC": str(WATCHDOG_SECONDS * 1_000_000),
        }
        self._heard = []
        threading.Thread(target=self._listen, daemon=True).start()

    def lines(self):
        return [line for _, line in self._heard]

    def status(self):
        return [line for line in ["STATUS=", *self.lines()] if line.startswith("STATUS=")][-1]

    def longest_silence(self):
        """Between signs of life, from READY=1 until now."""
        times = [when for when, line in self._heard if line in ("READY=1", "WATCHDOG=1")]
        return max(later - earlier for earlier, later in pairwise([*times, time.monotonic()]))

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _listen(self):
        with suppress(OSError):
            while message := self._socket.recv(65536):
                self._heard += [(time.monotonic(), line) for line in message.decode().splitlines()]


@pytest.fixture
def supervisor():
    # pytest's folder can be too long for a socket.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        closing(Supervisor(f"{folder}/notify")) as supervisor,
    ):
        yield supervisor


def wait_for_line(instance, supervisor, line):
    instance.poll(lambda: line in supervisor.lines(), f"it sends {line}")


def test_from_start_to_stop(source, make_pipeline, connect, serve, supervisor):
    # As at a boot, the source is not up yet. Then a transaction holds up the new slot.
    source.psql(f"BEGIN; {insert(1)}; PREPARE TRANSACTION 'g'")
    source.stop()
    command = make_pipeline("stdout", source.dsn()).command("--create")
    instance = serve(command, env=supervisor.environment, stdout=subprocess.PIPE)
    instance.poll(lambda: "connect" in supervisor.status(), "its status has the cause")
    source.start()
    creating = "SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid'"
    watcher = connect(source)
    instance.poll(lambda: watcher.rows(creating), "the slot waits for the transaction")
    assert "READY=1" not in supervisor.lines()
    watcher.run("COMMIT PREPARED 'g'")
    wait_for_line(instance, supervisor, "READY=1")
    instance.poll(lambda: "streaming" in supervisor.status(), "its status says so")

    # Neither an outage nor a stalled destination is a hang, which a restart would mend.
    source.stop()
    instance.poll(lambda: "connect" in supervisor.status(), "its status has the outage")
    time.sleep(WATCHDOG_SECONDS)
    source.start()
    source.psql(insert(2, width=300_000))
    instance.poll(lambda: "standard output" in supervisor.status(), "its status has the wait")
    assert supervisor.longest_silence() < WATCHDOG_SECONDS

    threading.Thread(target=instance.process.stdout.read, daemon=True).start()
    instance.poll(lambda: "streaming" in supervisor.status(), "it goes on")
    assert "STOPPING=1" not in supervisor.lines()
    instance.stop()
    wait_until(lambda: "STOPPING=1" in supervisor.lines(), "it has sent STOPPING=1")
    assert supervisor.lines().count("READY=1") == 1


def test_an_idle_reader_and_a_standby_are_ready_and_alive(tail, serve, supervisor):
    active = serve(tail.command(), env=supervisor.environment)
    wait_for_line(active, supervisor, "READY=1")
    with closing(Supervisor(f"@walfeed-test-{uuid.uuid4().hex}")) as second:
        standby = serve(tail.command("--standby"), env=second.environment)
        wait_for_line(standby, second, "READY=1")
        time.sleep(WATCHDOG_SECONDS + 0.5)
        assert "standing by" in second.status()
        assert max(second.longest_silence(), supervisor.longest_silence()) < WATCHDOG_SECONDS


def test_a_reader_that_hangs_does_not_feed_the_watchdog(db, tail, serve, supervisor, tmp_path):
    flags = ["--file", tmp_path / "events.jsonl", "-o", "tables=t (id)"]
    db.run(insert(1))
    tail.run(*flags)
    # A pipe blocks the thread that reads it, and no other, in a place where no wait is expected.
    pipe = tmp_path / "events.jsonl.selection"
    selection = pipe.read_text()
    pipe.unlink()
    os.mkfifo(pipe)
    instance = serve(tail.command(*flags), env=supervisor.environment | {"WATCHDOG_USEC": "400000"})
    with pipe.open("w") as writer:
        instance.wait_for_health(503, "starting")
        time.sleep(1)
        # One may be on its way for the work before.
        fed = supervisor.lines().count("WATCHDOG=1") + 1
        time.sleep(1)
        assert supervisor.lines().count("WATCHDOG=1") <= fed
        writer.write(selection)
    instance.poll(lambda: supervisor.lines().count("WATCHDOG=1") > fed + 1, "it is fed again")


def test_a_failed_start_is_never_ready(tail, supervisor):
    tail.slot = "missing"
    assert "missing" in tail.fails(env=supervisor.environment)
    assert "READY=1" not in supervisor.lines()


def test_a_supervisor_that_is_gone_or_deaf_stops_nothing(db, tail, serve):
    name = f"walfeed-test-{uuid.uuid4().hex}"
    environment = os.environ | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "200000"}
    instance = serve(tail.command(), env=environment)
    instance.wait_for_health(200, "streaming")
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as deaf,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as filler,
    ):
        deaf.bind(f"\0{name}")
        filler.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                filler.sendto(b"x", f"\0{name}")
        db.run(insert(1))
        instance.wait_for_metric('events_total{op="insert"}', 1)
        instance.stop()


def test_sighup_is_logged_and_ignored(db, tail, serve):
    instance = serve(tail.command())
    instance.wait_for_health(200, "streaming")
    instance.process.send_signal(signal.SIGHUP)
    instance.wait_for_message("SIGHUP")
    db.run(insert(1))
    assert instance.wait_for_metric('events_total{op="insert"}', 1)["reconnects_total"] == 0
    instance.stop()


@pytest.mark.parametrize("by_hand", [True, False], ids=["tail", "run"])
def test_sighup_on_a_terminal(db, tail, stack, tmp_path, by_hand):
    file = tmp_path / "pipeline.toml"
    file.write_text(f'command = "tail"\ndbname = "{db.dsn}"\nslot = "{db.slot}"\n')
    command = tail.command() if by_hand else [tail.program, "run", file]
    # Tests that run under nohup would pass on that SIGHUP is ignored.
    command = ["env", "--default-signal=HUP", *command]
    master, terminal = pty.openpty()
    stack.callback(os.close, master)
    stack.callback(os.close, terminal)
    process = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal)
    )
    stack.callback(process.kill)

    def reads_on():
        end = db.flush_wal()
        wait_until(lambda: process.poll() is not None or db.confirmed_lsn() >= end, "it reads")
        return process.poll() is None

    assert reads_on()
    process.send_signal(signal.SIGHUP)
    if by_hand:
        assert process.wait(PATIENCE_SECONDS) in (0, -signal.SIGHUP)
    else:
        wait_until(lambda: b"SIGHUP" in os.read(master, 4096), "it says so")
        assert reads_on()
