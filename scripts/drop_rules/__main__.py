"""Takes each safety rule of `early-drop` out of a copy of the source, and shows that a test fails.

Any arguments are parts of the names of the rules to try. $PG_CONFIG chooses the server.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from scripts.drop_rules.rules import RULES, UNOBSERVABLE, Rule
from scripts.scratch import CHECKOUT
from scripts.scratch.installation import Installation

TESTS = "tests/plugin/early_drop"
# Apart from the usual build, which must never be one without a rule.
TARGET = CHECKOUT / "target" / "drop-rules"


def not_source(folder: str, names: list[str]) -> list[str]:
    is_top = Path(folder) == CHECKOUT
    return [name for name in names if is_top and (name == "target" or name.startswith("."))]


def build(source: Path) -> Path:
    installation = Installation.find(None)
    environment = {
        **os.environ,
        "CPATH": str(source / "scripts" / "include"),
        "PGRX_PG_CONFIG_PATH": shutil.which(os.environ.get("PG_CONFIG", "pg_config")) or "",
    }
    command = ["cargo", "build", f"--features=pg{installation.major}", f"--target-dir={TARGET}"]
    built = subprocess.run(command, cwd=source, env=environment, capture_output=True, text=True)
    if built.returncode:
        sys.exit(built.stderr)
    return TARGET / "debug" / "libwalfeed.so"


def first_failure(library: Path, keywords: str) -> str | None:
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", TESTS, "-k", keywords]
    environment = {**os.environ, "WALFEED_LIBRARY": str(library)}
    run = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True)
    if run.returncode == 0:
        return None
    if not (failed := re.search(r"^(?:FAILED|ERROR) \S*::(\w+)", run.stdout, re.MULTILINE)):
        sys.exit(run.stdout + run.stderr)
    return failed[1]


def failure_without(rule: Rule, source: Path) -> str | None:
    with ExitStack() as restore:
        for each in RULES:
            if each.name in (rule.name, rule.backed_by):
                path = source / each.file
                restore.callback(path.write_text, original := path.read_text())
                path.write_text(original.replace(each.code, each.without))
        return first_failure(build(source), rule.tests)


def main(words: list[str]) -> bool:
    rules = [rule for rule in RULES if not words or any(word in rule.name for word in words)]
    for rule in rules:
        if (CHECKOUT / rule.file).read_text().count(rule.code) != 1:
            sys.exit(f'The code of "{rule.name}" is not in {rule.file} exactly once.')
    with tempfile.TemporaryDirectory(prefix="walfeed-") as folder:
        source = Path(folder) / "source"
        # With new times, or cargo could take an earlier run's last build for this source.
        shutil.copytree(CHECKOUT, source, ignore=not_source, copy_function=shutil.copy)
        if failed := first_failure(build(source), " or ".join(f"({r.tests})" for r in rules)):
            sys.exit(f"{failed} fails with every rule in place.")
        caught = 0
        for rule in rules:
            failed = failure_without(rule, source)
            caught += bool(failed or rule.may_pass)
            print(
                f"{rule.name:<60} {failed or 'NO TEST FAILS: ' + (rule.may_pass or 'add one')}",
                flush=True,
            )
    for name, reason in UNOBSERVABLE.items():
        print(f"{name:<60} not tried: {reason}")
    return caught == len(rules)


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
