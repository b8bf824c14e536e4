"""Runs the command with any sink, in the background or until it has caught up."""

import subprocess

from support.tailing import Running
from support.waiting import PATIENCE_SECONDS


class Runner:
    """A subclass gives the words, through `command(*arguments)`."""

    def __init__(self, sink, folder):
        self.sink, self.running = sink, None
        self.path, self._log = folder / "events.jsonl", folder / "stderr"
        folder.mkdir()

    def start(self, *arguments):
        with self._stdout() as stdout:
            self.running = Running(self.command(*arguments), self._log, stdout=stdout)
        return self.running

    def attempt(self, *arguments):
        with self._stdout() as stdout:
            return subprocess.run(
                self.command("--until-caught-up", *arguments),
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                timeout=PATIENCE_SECONDS,
            )

    def run(self, *arguments):
        """Run until caught up, and return its standard error."""
        result = self.attempt(*arguments)
        assert result.returncode == 0, f"{self.sink}: {result.stderr}"
        return result.stderr

    def fails(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 1, f"{self.sink}: {result.stderr}"
        return result.stderr

    def _stdout(self):
        return open(self.path if self.sink == "stdout" else "/dev/null", "a")
