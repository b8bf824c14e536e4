"""Runs the pg_regress suite, or the tests named as arguments, on a scratch server."""

import subprocess
import sys

from scripts.scratch import CHECKOUT, Server

SUITE = CHECKOUT / "regress"


def main() -> int:
    tests = sys.argv[1:] or sorted(path.stem for path in SUITE.glob("sql/*.sql"))
    with Server(settings={"autovacuum": "off"}) as server:
        status = subprocess.call(
            [
                server.installation.pg_regress,
                f"--bindir={server.installation.bindir}",
                f"--inputdir={SUITE}",
                f"--outputdir={SUITE}",
                *tests,
            ],
            env=server.environment(),
        )
    differences = SUITE / "regression.diffs"
    if status != 0 and differences.exists():
        print(differences.read_text())
    return status


if __name__ == "__main__":
    sys.exit(main())
