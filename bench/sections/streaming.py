"""One large transaction with a reader connected, streamed and not."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.contenders import WALFEED
from bench.database import Database, scaled_work_mem, start_database
from bench.errors import BenchError
from bench.options import Options
from bench.processes import peak_private_memory
from bench.recvlogical import follow
from bench.targets import at_most, print_targets
from bench.waiting import wait_for
from bench.workloads import scaled

_ROWS = 2_000_000

_SLOT = "large"
_SCHEMA = "CREATE TABLE readings (id bigint PRIMARY KEY, sensor int, level float8, label text)"
_LOAD = """
INSERT INTO readings SELECT g, g %% 1000, g / 7.0::float8, 'reading ' || g
FROM generate_series(1, %s) g
"""
_COMMIT_EVENTS = (b'{"op":"commit"', b'{"op":"stream_commit"')
_TAIL_BYTES = 512


@dataclass(frozen=True)
class Outcome:
    write_seconds: float
    delay_seconds: float
    spilled_bytes: int
    streamed_bytes: int
    peak_memory_bytes: int


def run(options: Options) -> None:
    rows = scaled(_ROWS, options.scale)
    work_mem = scaled_work_mem(options.scale)
    outcomes = {}
    for streaming in ("off", "on"):
        report.progress(f"one transaction of {rows:,} rows, streaming {streaming}")
        with start_database(logical_decoding_work_mem=work_mem) as database:
            outcomes[streaming] = _measure(database, rows, streaming)

    report.heading("Streaming")
    report.paragraph(
        f"One transaction of {rows:,} rows, read by a connected `pg_recvlogical`, with "
        f"`logical_decoding_work_mem={work_mem}`. One run each. "
        "Memory is the walsender's own, without shared buffers."
    )
    report.table(
        [
            "streaming",
            "writing, s",
            "commit to last event, s",
            "spilled, MB",
            "streamed, MB",
            "peak memory, MB",
        ],
        [
            [
                streaming,
                f"{outcome.write_seconds:.2f}",
                f"{outcome.delay_seconds:.2f}",
                report.megabytes(outcome.spilled_bytes),
                report.megabytes(outcome.streamed_bytes),
                report.megabytes(outcome.peak_memory_bytes),
            ]
            for streaming, outcome in outcomes.items()
        ],
    )
    print_targets([at_most("bytes spilled with streaming on", outcomes["on"].spilled_bytes, 0)])


def _measure(database: Database, rows: int, streaming: str) -> Outcome:
    session = database.session
    contender = WALFEED.variant(f"streaming={streaming}", {"streaming": streaming})
    session.execute(_SCHEMA)
    database.create_slot(_SLOT, contender.plugin)
    with follow(database, _SLOT, contender) as follower:
        with peak_private_memory(database.slot_reader(_SLOT)) as peak:
            start = time.perf_counter()
            session.execute(_LOAD, rows)
            committed = time.perf_counter()
            follower.wait_for("the commit event", lambda: _ends_with_commit(follower.output))
            received = time.perf_counter()
        delivered = contender.format.count_rows(follower.output.read_bytes())
    if delivered != rows:
        raise BenchError(f"{contender.name} delivered {delivered:,} rows, not {rows:,}")

    def statistic(name: str) -> int:
        query = f"SELECT {name} FROM pg_stat_replication_slots WHERE slot_name = %s"
        return int(session.value(query, _SLOT))

    # The walsender reports after it has sent the commit, and the view lags behind the report.
    wait_for("the walsender to exit", lambda: not database.slot_reader(_SLOT))
    wait_for("the slot's statistics", lambda: statistic("total_txns"))
    return Outcome(
        write_seconds=committed - start,
        delay_seconds=received - committed,
        spilled_bytes=statistic("spill_bytes"),
        streamed_bytes=statistic("stream_bytes"),
        peak_memory_bytes=peak.bytes,
    )


def _ends_with_commit(output: Path) -> bool:
    with output.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last_line = file.read().rstrip(b"\n").rpartition(b"\n")[2]
    return last_line.startswith(_COMMIT_EVENTS)
