"""One running command, as its supervisor and its monitoring see it."""

import re
import time
from contextlib import closing
from functools import cached_property
from http.client import HTTPConnection

from support.tailing import Running

# Prometheus's default.
SCRAPE_TIMEOUT = 10


def get(port, path):
    """The status and the body."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=SCRAPE_TIMEOUT)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Instance(Running):
    def __init__(self, command, log, port=0, **options):
        super().__init__([*command, f"--listen=127.0.0.1:{port}"], log, **options)

    @cached_property
    def port(self):
        said = re.compile(r"listening on http://127\.0\.0\.1:(\d+)\D")
        return int(self.wait_until(lambda: said.search(self.stderr()), "it listens")[1])

    def health(self):
        status, body = get(self.port, "/healthz")
        return status, body.strip()

    def metrics(self):
        """By name, with the labels as they are written and without the prefix `walfeed_`."""
        status, body = get(self.port, "/metrics")
        assert status == 200, body
        samples = (line.rpartition(" ") for line in body.splitlines() if line[:1] not in "#")
        return {name.removeprefix("walfeed_"): float(value) for name, _, value in samples}

    def poll(self, condition, what):
        """`wait_until`, at a pace that leaves the processor to the command."""
        try:
            return self.wait_until(lambda: condition() or time.sleep(0.05), what)
        except AssertionError as error:
            error.add_note(self.stderr()[-3000:])
            raise

    def wait_for_message(self, words):
        self.poll(lambda: words in self.stderr(), f"it says {words!r}")

    def wait_for_health(self, status, words=""):
        def matches():
            found = self.health()
            return found[0] == status and words in found[1] and found

        return self.poll(matches, f"/healthz gives {status} {words}")[1]

    def wait_for_metric(self, name, wanted):
        """`wanted` is a value or a predicate. Returns all metrics of the scrape that has it."""
        accepts = wanted if callable(wanted) else lambda value: value == wanted
        found = {}

        def matches():
            found.clear()
            found.update(self.metrics())
            return name in found and accepts(found[name])

        try:
            self.poll(matches, f"{name} is as wanted")
        except AssertionError as error:
            error.add_note(f"last seen: {found}")
            raise
        return found

    def watch(self, seconds):
        """The metrics of one scrape after another, for what must hold all the time."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            yield self.metrics()
            time.sleep(0.1)
