"""Incremental loads to a file: their time, and what they cost the stream and the server."""

import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench import report
from bench.database import Database, start_database
from bench.errors import BenchError
from bench.options import Options
from bench.processes import most_resident_bytes, seconds_to_run
from bench.targets import at_most, print_targets
from bench.waiting import wait_for
from bench.workloads import scaled

_SIZES = (1_000_000, 10_000_000)
_CHUNK_ROWS = 10_000
_SLOT = "loader"
_INCREMENTAL = "--snapshot=incremental"
_QUIET_SECONDS = 3

_TABLE = """
CREATE TABLE large AS SELECT g::bigint AS id, 100 + g % 200 AS tenant, md5(g::text)::uuid AS buyer,
    (g % 1000000 / 100.0)::numeric(12,2) AS amount, g % 2 = 0 AS paid,
    timestamptz '2026-01-01 00:00+00' + g * interval '1.234567 s' AS created_at,
    'leave parcel ' || g || ' at the side door, ring twice' AS note
FROM generate_series(1, {rows}) g;
ALTER TABLE large ADD PRIMARY KEY (id);
CREATE TABLE beats (id int PRIMARY KEY, pad text)"""
# How far the slot's confirmed position is behind. The server moves `restart_lsn` after it, at each
# snapshot of running transactions, so that adds the same 15 s of log whatever the reader does.
_UNCONFIRMED = """SELECT pg_current_wal_lsn() - confirmed_flush_lsn
                  FROM pg_replication_slots WHERE slot_name = %s"""


@dataclass
class _Traffic:
    """Small transactions in another table, timed from their commit until the file has them."""

    delays: list[float] = field(default_factory=list)
    most_unconfirmed: int = 0

    @property
    def p99(self) -> float:
        return statistics.quantiles(self.delays, n=100, method="inclusive")[-1]


@dataclass
class _Figures:
    rows: int
    bare: float
    incremental: float
    quiet: _Traffic
    loading: _Traffic
    chunk_seconds: float
    memory: int
    chunks_again: float


def run(options: Options) -> None:
    small, large = (_measure(scaled(rows, options.scale), options.rounds) for rows in _SIZES)
    report.heading("Incremental loads")
    report.paragraph("One table to a file. The delays are those of changes to another table.")
    header = [
        "rows",
        "bare, s",
        "incremental, s",
        "a chunk, ms",
        "p99 quiet, ms",
        "p99 loading, ms",
    ]
    lines, targets = [], []
    for each in (small, large):
        times = [each.chunk_seconds, each.quiet.p99, each.loading.p99]
        lines.append(
            [f"{each.rows:,}", f"{each.bare:.2f}", f"{each.incremental:.2f}"]
            + [f"{seconds * 1000:.1f}" for seconds in times]
            + [report.megabytes(each.memory), f"{each.loading.most_unconfirmed / 1e3:,.0f}"]
        )
        growth = (each.loading.p99 - each.quiet.p99) / each.chunk_seconds
        targets += [
            at_most(
                f"time over a bare snapshot's, {each.rows:,}", each.incremental / each.bare, 1.5
            ),
            at_most(f"growth of p99 in chunks, {each.rows:,}", growth, 3),
            at_most(f"chunks written again after a kill, {each.rows:,}", each.chunks_again, 3),
        ]
    report.table([*header, "memory, MB", "unconfirmed log, kB"], lines, labels=0)
    retained = large.loading.most_unconfirmed / small.loading.most_unconfirmed
    targets += [
        at_most("memory at ten times the rows", large.memory / small.memory, 1.25),
        at_most("unconfirmed log at ten times the rows", retained, 2),
    ]
    print_targets(targets)


def _measure(rows: int, rounds: int) -> _Figures:
    with start_database() as database:
        report.progress(f"incremental: loading {rows:,} rows")
        database.session.execute("CREATE EXTENSION walfeed; SELECT walfeed.capture_ddl(true)")
        database.session.execute(_TABLE.format(rows=rows))
        database.session.execute("VACUUM (FREEZE, ANALYZE)")
        database.settle()
        times = [
            (_seconds(database, "--snapshot", rows), _seconds(database, _INCREMENTAL, rows))
            for _ in range(rounds)
        ]
        bare, incremental = map(min, zip(*times, strict=True))
        chunks_again = _rows_written_again(database, rows, incremental / 2) / _CHUNK_ROWS
        with _output(database) as path, _running(database, path) as process:
            wait_for("the load to begin", lambda: path.exists() and path.stat().st_size)
            start = time.perf_counter()
            with _traffic(database, path) as loading:
                wait_for("the load to end", lambda: _rows_stored(path) is None, interval=0.02)
            chunk_seconds = (time.perf_counter() - start) * _CHUNK_ROWS / rows
            with _traffic(database, path) as quiet:
                time.sleep(_QUIET_SECONDS)
            memory = most_resident_bytes(process.pid)
    return _Figures(rows, bare, incremental, quiet, loading, chunk_seconds, memory, chunks_again)


@contextmanager
def _output(database: Database) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=database.output_directory) as folder:
        yield Path(folder, "output")
    wait_for("the slot to be released", lambda: not database.slot_reader(_SLOT))
    database.session.execute("SELECT pg_drop_replication_slot(%s)", _SLOT)


def _tail(database: Database, path: Path, *flags: str) -> list[str]:
    program = os.environ["WALFEED_COMMAND"]
    return [program, "tail", "-d", database.dsn, "-S", _SLOT, f"--file={path}", "-oddl", *flags]


@contextmanager
def _running(database: Database, path: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(
        _tail(database, path, _INCREMENTAL), stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _seconds(database: Database, flag: str, rows: int) -> float:
    with _output(database) as path:
        seconds = seconds_to_run(_tail(database, path, flag, "--until-caught-up"), flag)
        _check_rows(path, rows)
    return seconds


def _count_reads(path: Path) -> int:
    with path.open("rb") as lines:
        return sum(line.startswith(b'{"op":"read","schema":"public","table":"l') for line in lines)


def _check_rows(path: Path, rows: int) -> None:
    if (found := _count_reads(path)) != rows:
        raise BenchError(f"the file has {found:,} rows, not {rows:,}")


def _rows_stored(path: Path) -> int | None:
    """What the state says has been loaded of the large table; `None` once that is all."""
    stored: int | None = 0
    for line in Path(f"{path}.state").read_text().split("\n")[:-1]:
        for name, entry in json.loads(line).get("loads", []):
            if name["table"] == "large":
                load = entry.get("load")
                stored = load.get("progress", {}).get("rows", 0) if load else None
    return stored


def _rows_written_again(database: Database, rows: int, kill_after: float) -> int:
    with _output(database) as path:
        with _running(database, path):
            time.sleep(kill_after)
        written, stored = _count_reads(path), _rows_stored(path)
        if not stored:
            raise BenchError("the kill did not come during the load")
        seconds_to_run(_tail(database, path, _INCREMENTAL, "--until-caught-up"), "the resumed load")
        _check_rows(path, rows)
    return written - stored


@contextmanager
def _traffic(database: Database, path: Path) -> Iterator[_Traffic]:
    traffic, done = _Traffic(), threading.Event()
    first = database.session.value("SELECT coalesce(max(id), 0) + 1 FROM beats")

    def write() -> None:
        with closing(database.connect()) as session, path.open("rb", buffering=0) as file:
            number = first
            while not done.wait(0.002):
                offset = file.seek(0, os.SEEK_END)
                session.execute("INSERT INTO beats VALUES (%s, repeat('x', 1000))", number)
                start, mark = time.perf_counter(), b'"beats","new":{"id":%d,' % number
                while mark not in (text := os.pread(file.fileno(), 1 << 20, offset)):
                    offset += max(0, len(text) - len(mark))
                    if len(text) < 1 << 20:
                        time.sleep(0.0005)
                traffic.delays.append(time.perf_counter() - start)
                unconfirmed = int(session.value(_UNCONFIRMED, _SLOT))
                traffic.most_unconfirmed = max(traffic.most_unconfirmed, unconfirmed)
                number += 1

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield traffic
    finally:
        done.set()
        writer.join()
