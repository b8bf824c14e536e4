"""A backend's memory, as the kernel sees it."""

import re
from contextlib import contextmanager, suppress
from pathlib import Path

from scripts.scratch.commands import CommandError, run, server_account

MB = 1 << 20


def private_bytes(pid):
    """Resident memory, without the shared buffers and files that the process has touched."""
    return _status(pid, "RssAnon")


@contextmanager
def memory_limit(pid, room):
    """During the block, the process can map only so many more bytes."""

    def set_limit(limit):
        run("prlimit", f"--pid={pid}", f"--as={limit}:", **server_account())

    set_limit(_status(pid, "VmSize") + room)
    try:
        yield
    finally:
        with suppress(CommandError):  # If it has crashed, that is the failure to show.
            set_limit("unlimited")


def _status(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024
