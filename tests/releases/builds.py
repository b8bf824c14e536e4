"""The builds of walfeed that these tests compare."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from scripts.scratch import CHECKOUT, Installation
from scripts.scratch.commands import run
from support.waiting import PATIENCE_SECONDS

RELEASES = (CHECKOUT / "packaging/released/commits").read_text().split()[::2]


@dataclass(frozen=True)
class Build:
    source: Path
    library: Path
    command: Path

    @classmethod
    def released(cls, version):
        folder = Path(run(CHECKOUT / "scripts/build-release.sh", version).rstrip("\n"))
        library = folder / f"pg{Installation.find().major}/walfeed.so"
        return cls(folder / "source", library, folder / "walfeed")

    @classmethod
    def current(cls, command):
        return cls(CHECKOUT, Path(os.environ["WALFEED_LIBRARY"]), Path(command))

    @property
    def version(self):
        return run(self.command, "--version").split()[1]

    def install(self, server):
        """Replaces the installed files while the server runs. New sessions get this library."""
        server.installation.add_plugin(self.library, self.source)

    def attempt(self, *arguments):
        command = [self.command, *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=PATIENCE_SECONDS
        )

    def catch_up(self, db, command, slot, *arguments):
        """Runs `tail` or `apply` to the end of the log, and returns its standard output."""
        db.flush_wal()
        done = self.attempt(command, "-d", db.dsn, "-S", slot, "--until-caught-up", *arguments)
        assert done.returncode == 0, done.stderr
        db.wait_for_release(slot)
        return done.stdout
