"""Polling with a deadline."""

import time
from collections.abc import Callable

from bench.errors import BenchError

# Far longer than any step takes, even with an unoptimised plugin.
DEADLINE_SECONDS = 600


def wait_for(what: str, condition: Callable[[], object], interval: float = 0.005) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {DEADLINE_SECONDS} s for {what}")
        time.sleep(interval)
