"""Waiting for a condition rather than for a time."""

import time

# The timeout of every wait. It is long enough to expire only when something hangs.
PATIENCE_SECONDS = 60


def wait_until(condition, what):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.002)
    return result
