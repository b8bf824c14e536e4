"""Entry point of `python -m bench`."""

import os
import signal
import subprocess
import sys
import time

import psycopg2

from bench import report
from bench.database import start_database
from bench.errors import BenchError
from bench.hold import hold
from bench.machine import describe_machine
from bench.options import SECTIONS, Options, parse_options
from bench.sections import (
    apply,
    catalog,
    filtering,
    incremental,
    kafka,
    mixed,
    peek,
    release,
    scaling,
    selected,
    snapshot,
    speed,
    streaming,
    tail,
    unselected,
    wal2json,
)
from scripts.scratch import CommandError

RUNNERS = {
    "speed": speed.run,
    "release": release.run,
    "filter": filtering.run,
    "unselected": unselected.run,
    "mixed": mixed.run,
    "selected": selected.run,
    "streaming": streaming.run,
    "scaling": scaling.run,
    "catalog": catalog.run,
    "snapshot": snapshot.run,
    "incremental": incremental.run,
    "peek": peek.run,
    "tail": tail.run,
    "kafka": kafka.run,
    "apply": apply.run,
    "wal2json": wal2json.run,
}


def print_report(options: Options) -> None:
    with start_database() as database:
        version = database.session.value("SHOW server_version")
        has_extension = snapshot.has_extension(database)
    if "snapshot" in options.sections and not has_extension:
        raise BenchError(
            "the snapshot section needs the walfeed extension, "
            "which this server does not list in pg_available_extensions"
        )
    sections = options.sections or [
        section for section in SECTIONS if section != "snapshot" or has_extension
    ]

    report.heading("walfeed benchmark", level=1)
    report.paragraph(f"PostgreSQL {version} on {describe_machine()}. Best of {options.rounds}.")
    if options.scale != 1:
        report.paragraph(f"**At scale {options.scale:g}: fixed costs distort these figures.**")
    durations = []
    for section in sections:
        start = time.perf_counter()
        RUNNERS[section](options)
        durations.append([section, f"{time.perf_counter() - start:,.0f}"])
    report.heading("How long this took")
    report.table(["section", "seconds"], durations)


def main() -> None:
    options = parse_options()
    if not os.environ.get("WALFEED_LIBRARY"):
        sys.exit("bench: set WALFEED_LIBRARY to the built plugin, or run `make bench`")
    needs_command = not options.hold and {"tail", "kafka", "apply", "incremental"} & set(
        options.sections or SECTIONS
    )
    if needs_command and not os.environ.get("WALFEED_COMMAND"):
        sys.exit("bench: set WALFEED_COMMAND to the built command, or run `make bench`")
    try:
        if options.hold:
            hold(options)
        else:
            print_report(options)
    except (BenchError, CommandError, OSError, psycopg2.Error, subprocess.TimeoutExpired) as error:
        sys.exit(f"bench: {str(error).strip()}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
