"""The time and memory that processes take, mostly from Linux's /proc."""

import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.errors import BenchError
from bench.waiting import DEADLINE_SECONDS, wait_for

# Fields of /proc/PID/stat, counted from the one after the command name.
_PARENT = 1
_REAPED_USER_TICKS = 13
_REAPED_SYSTEM_TICKS = 14

_MEMORY_SAMPLE_SECONDS = 0.005


@dataclass
class CpuTime:
    seconds: float = 0.0


@dataclass
class PeakMemory:
    bytes: int = 0


def seconds_to_run(command: list[str], subject: str) -> float:
    start = time.perf_counter()
    result = subprocess.run(
        command, stderr=subprocess.PIPE, text=True, timeout=DEADLINE_SECONDS, check=False
    )
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        raise BenchError(f"{subject}: {result.stderr.strip()}")
    return seconds


@contextmanager
def backend_cpu_time(postmaster: int) -> Iterator[CpuTime]:
    """User and system time of the backends that start and end inside the block.

    A walsender exits with its client, too soon to be asked. The kernel adds its whole time to
    the postmaster's account when that reaps it, so nothing has to be polled during the run.
    """
    cpu = CpuTime()
    children = _children(postmaster)
    before = _reaped_seconds(postmaster)
    yield cpu
    wait_for("the backend to exit", lambda: _children(postmaster) <= children)
    cpu.seconds = _reaped_seconds(postmaster) - before


@contextmanager
def peak_private_memory(pid: int) -> Iterator[PeakMemory]:
    """The most anonymous memory that the process holds, which leaves shared buffers out.

    The kernel's own high-water mark includes them, so this one is sampled.
    """
    peak = PeakMemory(_private_bytes(pid))
    done = threading.Event()

    def sample() -> None:
        # If the process dies, its client has the reason and reports it.
        with suppress(OSError):
            while not done.wait(_MEMORY_SAMPLE_SECONDS):
                peak.bytes = max(peak.bytes, _private_bytes(pid))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
    peak.bytes = max(peak.bytes, _private_bytes(pid))


def most_resident_bytes(pid: int) -> int:
    """The kernel's high-water mark, libraries included; 0 once the process has exited."""
    return _memory(pid, "VmHWM:") or 0


def _private_bytes(pid: int) -> int:
    size = _memory(pid, "RssAnon:")
    if size is None:
        raise ProcessLookupError(f"process {pid} has exited")
    return size


def _memory(pid: int, label: str) -> int | None:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(label):
            return int(line.split()[1]) * 1024
    return None


def _stat(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _reaped_seconds(pid: int) -> float:
    fields = _stat(pid)
    ticks = int(fields[_REAPED_USER_TICKS]) + int(fields[_REAPED_SYSTEM_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def _children(parent: int) -> set[int]:
    children = set()
    for entry in Path("/proc").glob("[0-9]*"):
        # Any process may exit between the listing and the read.
        with suppress(OSError):
            if int(_stat(int(entry.name))[_PARENT]) == parent:
                children.add(int(entry.name))
    return children
