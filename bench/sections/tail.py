"""`walfeed tail --file` beside pg_recvlogical, both making their file durable."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import recvlogical, report
from bench.contenders import WALFEED
from bench.database import Database, Recording, start_database
from bench.errors import BenchError
from bench.interfaces import check_rows
from bench.options import Options
from bench.processes import most_resident_bytes, seconds_to_run
from bench.targets import at_least, at_most, print_targets
from bench.waiting import wait_for
from bench.workloads import scaled

_MOST_MEMORY_MB = 64
_LARGE_TRANSACTION_ROWS = 2_000_000
_HAS_CONFIRMED = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"


def run(options: Options) -> None:
    lines = []
    targets = []
    for workload in options.workloads:
        with start_database() as database:
            recording = database.record_workload(workload)
            times = [
                (_seconds(database, recording, True), _seconds(database, recording, False))
                for _ in range(options.rounds)
            ]
        ours, theirs = map(min, zip(*times, strict=True))
        lines.append(
            [workload.name, f"{ours:.3f}", f"{theirs:.3f}", f"{workload.rows / ours:,.0f}"]
        )
        subject = f"tail's speed over pg_recvlogical's, {workload.name}"
        targets.append(at_least(subject, theirs / ours, 1.0))
    report.heading("walfeed tail")
    report.paragraph("The same slot to a file, which both programs sync before they end.")
    report.table(["workload", "tail, s", "pg_recvlogical, s", "tail, rows a second"], lines)

    rows = scaled(_LARGE_TRANSACTION_ROWS, options.scale)
    with start_database(logical_decoding_work_mem="4MB") as database:
        database.session.execute("CREATE TABLE large (id int PRIMARY KEY, note text)")
        load = f"INSERT INTO large SELECT generate_series(1, {rows}), repeat('x', 200)"
        recording = database.record("large", load, rows)
        for option in ("streaming=off", "streaming=on"):
            subject = f"tail's peak MB for one transaction of {rows:,} rows, {option}"
            peak = _peak_memory(database, recording, option) / 1e6
            targets.append(at_most(subject, peak, _MOST_MEMORY_MB))
    print_targets(targets)


@contextmanager
def _reading(database: Database, recording: Recording) -> Iterator[tuple[str, Path]]:
    """A slot and a file name. Afterwards the file must hold every row."""
    with (
        database.slot_copy(recording, WALFEED) as slot,
        tempfile.TemporaryDirectory(dir=database.output_directory) as folder,
    ):
        output = Path(folder, "output")
        yield slot, output
        check_rows(recording, WALFEED, WALFEED.format.count_rows(output.read_bytes()))


def _tail(database: Database, slot: str, output: Path, flag: str) -> list[str]:
    program = os.environ["WALFEED_COMMAND"]
    return [program, "tail", "-d", database.dsn, "-S", slot, f"--file={output}", flag]


def _seconds(database: Database, recording: Recording, is_tail: bool) -> float:
    with _reading(database, recording) as (slot, output):
        if is_tail:
            command = _tail(database, slot, output, "--until-caught-up")
        else:
            command = recvlogical.command(database, slot, WALFEED, output, recording.end_lsn)
            command.append("--fsync-interval=10")  # pg_recvlogical's default.
        return seconds_to_run(command, f"{command[0]} on {recording.slot}")


def _peak_memory(database: Database, recording: Recording, option: str) -> int:
    with (
        _reading(database, recording) as (slot, output),
        subprocess.Popen(_tail(database, slot, output, f"--option={option}")) as process,
    ):

        def has_finished() -> object:
            if process.poll() is not None:
                raise BenchError(f"walfeed tail stopped with status {process.returncode}")
            return database.session.value(_HAS_CONFIRMED, recording.end_lsn, slot)

        try:
            wait_for("tail to reach the end", has_finished, interval=0.05)
            return most_resident_bytes(process.pid)
        finally:
            process.terminate()
