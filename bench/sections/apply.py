"""Catching up: walfeed apply beside a built-in subscription, from one server to another."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from bench import report
from bench.contenders import PGOUTPUT, PUBLICATION, WALFEED
from bench.database import Database, Recording, start_database
from bench.errors import BenchError
from bench.options import Options
from bench.processes import most_resident_bytes
from bench.session import Session
from bench.targets import at_least, at_most, print_targets
from bench.waiting import wait_for
from bench.workloads import Workload

# The targets are for these. The others are only reported.
_HEADLINE = ("orders", "oltp")
_MEMORY_LIMIT_MB = 64

_TABLES = """
SELECT array_agg(oid::regclass::text ORDER BY relname) FROM pg_class
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""
_HAS_APPLIED = "SELECT bool_or(remote_lsn >= %s) FROM pg_replication_origin_status"
_LAST_COMMIT = "SELECT max(lsn) FROM pg_logical_slot_peek_changes(%s, NULL, NULL, 'tables', '*')"


def run(options: Options) -> None:
    command = os.environ["WALFEED_COMMAND"]
    lines = []
    targets = []
    for workload in options.workloads:
        ours, theirs, memory = _measure(command, workload, options.rounds)
        figures = [f"{ours:.3f}", f"{theirs:.3f}", f"{workload.rows / ours:,.0f}"]
        lines.append([workload.name, f"{workload.rows:,}", *figures, report.megabytes(memory)])
        if workload.name in _HEADLINE:
            targets += [
                at_least(f"apply's speed over a subscription's, {workload.name}", theirs / ours, 1),
                at_most(f"apply's memory in MB, {workload.name}", memory / 1e6, _MEMORY_LIMIT_MB),
            ]
    report.heading("Apply")
    report.paragraph(
        "Catching up on a workload, from one server to another on this machine. Apply is timed "
        "from its start to its exit, and the subscription from when its worker has the slot."
    )
    header = ["workload", "rows", "apply, s", "subscription, s", "apply, rows a second"]
    report.table([*header, "apply's memory, MB"], lines)
    print_targets(targets)


def _measure(command: str, workload: Workload, rounds: int) -> tuple[float, float, int]:
    """The best seconds of apply and of a subscription, and the most bytes that apply held."""
    # The launcher starts a subscription's worker no sooner than this after the last.
    with start_database() as source, start_database(wal_retrieve_retry_interval="100ms") as target:
        recording = source.record_workload(workload)
        last_commit = _last_commit(source, recording)
        ours, theirs = [], []
        for _ in range(rounds):
            report.progress(f"{workload.name}: apply and a subscription")
            with (
                _fresh_copy(source, target, workload),
                source.slot_copy(recording, WALFEED) as slot,
            ):
                ours.append(_apply(command, source, slot, target))
            with (
                _fresh_copy(source, target, workload) as copy,
                source.slot_copy(recording, PGOUTPUT) as slot,
            ):
                theirs.append(_subscribe(source, slot, copy, last_commit))
    return min(seconds for seconds, _ in ours), min(theirs), max(memory for _, memory in ours)


def _last_commit(source: Database, recording: Recording) -> str:
    with source.slot_copy(recording, WALFEED) as slot:
        return str(source.session.value(_LAST_COMMIT, slot))


@contextmanager
def _fresh_copy(source: Database, target: Database, workload: Workload) -> Iterator[Session]:
    """The tables as they were before the load. After the block they must equal the source's."""
    target.session.execute("CREATE DATABASE copy")
    with closing(Session(_copy_dsn(target))) as copy:
        copy.execute(workload.schema)
        target.settle()
        yield copy
        for table in source.session.value(_TABLES):
            digest = f"SELECT (count(*), sum(hashtext(t::text)))::text FROM {table} t"
            if copy.value(digest) != source.session.value(digest):
                raise BenchError(f"the copy of {table} differs from the source")
    target.session.execute("DROP DATABASE copy WITH (FORCE)")
    target.session.execute("SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin")


def _copy_dsn(target: Database) -> str:
    return f"{target.dsn} dbname=copy"


def _apply(command: str, source: Database, slot: str, target: Database) -> tuple[float, int]:
    arguments = ["-d", source.dsn, "-S", slot, "--target", _copy_dsn(target), "--until-caught-up"]
    start = time.perf_counter()
    peak = 0
    # Linux shares the processors out by session, and each server process has its own.
    with subprocess.Popen([command, "apply", *arguments], start_new_session=True) as process:

        def has_ended() -> bool:
            nonlocal peak
            peak = max(peak, most_resident_bytes(process.pid))
            return process.poll() is not None

        try:
            wait_for("walfeed apply", has_ended, interval=0.02)
        finally:
            process.kill()
    if process.returncode:
        raise BenchError(f"walfeed apply ended with status {process.returncode}")
    return time.perf_counter() - start, peak


def _subscribe(source: Database, slot: str, copy: Session, last_commit: str) -> float:
    copy.execute(
        f"CREATE SUBSCRIPTION {slot} CONNECTION %s PUBLICATION {PUBLICATION} "
        "WITH (create_slot = false, copy_data = false)",
        source.dsn,
    )
    wait_for("the subscription to start", lambda: source.slot_reader(slot))
    start = time.perf_counter()
    wait_for("the subscription", lambda: copy.value(_HAS_APPLIED, last_commit), interval=0.02)
    seconds = time.perf_counter() - start
    copy.execute(f"ALTER SUBSCRIPTION {slot} DISABLE")
    copy.execute(f"ALTER SUBSCRIPTION {slot} SET (slot_name = NONE)")
    copy.execute(f"DROP SUBSCRIPTION {slot}")
    return seconds
