"""Loaded servers that stay up, with commands to run under a profiler."""

import shlex
import signal
from contextlib import ExitStack

from bench import recvlogical, report
from bench.contenders import Contender
from bench.database import COPY_SLOT, Database, Recording, start_database
from bench.interfaces import PEEK, SQL, peek_arguments
from bench.options import Options

_SLOT = "profile"
_DROP_SLOT = (
    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
)


def hold(options: Options) -> None:
    with ExitStack() as servers:
        for workload in options.workloads:
            database = servers.enter_context(start_database())
            recording = database.record_workload(workload)
            report.heading(f"{workload.name}: {recording.rows:,} rows")
            report.paragraph(
                f"Connect with `{database.dsn}`. The postmaster is process {database.postmaster}. "
                "Each command works on a new copy of the slot, so it can be repeated."
            )
            for contender in database.installed(options.contenders):
                _print_commands(database, recording, contender)
        report.paragraph(
            "The work is done by a child of the postmaster, not by the client: record it with "
            "`perf record -g -p POSTMASTER` while a command runs. Ctrl-C removes the servers."
        )
        signal.pause()


def _print_commands(database: Database, recording: Recording, contender: Contender) -> None:
    render = database.session.render
    psql = [str(database.program("psql")), "-XAtq", database.dsn]
    new_slot = [
        *psql,
        *("-o", "/dev/null"),
        *("-c", render(_DROP_SLOT, _SLOT)),
        *("-c", render(COPY_SLOT, recording.slot, _SLOT, contender.plugin)),
    ]
    output = database.output_directory / "output"
    read = recvlogical.command(database, _SLOT, contender, output, recording.end_lsn)
    scripts = {"pg_recvlogical": [new_slot, ["rm", "-f", str(output)], read]}
    if SQL.serves(contender):
        query = f"SELECT count(*), sum(octet_length(data)) FROM {PEEK}"
        arguments = peek_arguments(_SLOT, recording, contender)
        scripts["SQL"] = [new_slot, [*psql, "-c", render(query, *arguments)]]
    for interface, commands in scripts.items():
        line = " && ".join(map(shlex.join, commands))
        report.paragraph(f"```sh\n# {recording.slot}, {contender.name}, {interface}\n{line}\n```")
