"""Runs the pg_regress suite, or the tests named as arguments, on a scratch server."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from scripts.scratch import CHECKOUT, Server

SUITE = CHECKOUT / "regress"
# This test always runs first: it creates functions that the others call.
SETUP = "00_setup"
SETTINGS = {"autovacuum": "off"}


def passes(server: Server, results: Path, tests: Sequence[str] = ()) -> bool:
    """Run these tests, or all, and print the differences."""
    tests = tests or [path.stem for path in SUITE.glob("sql/*.sql")]
    status = subprocess.call(
        [
            server.installation.pg_regress,
            f"--bindir={server.installation.bindir}",
            f"--inputdir={SUITE}",
            f"--outputdir={results}",
            *sorted({SETUP, *tests}),
        ],
        env=server.environment(),
    )
    differences = results / "regression.diffs"
    if status != 0 and differences.exists():
        print(differences.read_text())
    return status == 0


def main() -> int:
    with Server(settings=SETTINGS) as server:
        return 0 if passes(server, SUITE, sys.argv[1:]) else 1


if __name__ == "__main__":
    sys.exit(main())
