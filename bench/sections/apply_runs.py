"""Timed runs of the command and of a subscription, each into a database of its own."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from bench.contenders import PUBLICATION
from bench.database import Database
from bench.errors import BenchError
from bench.processes import most_resident_bytes
from bench.session import Session
from bench.waiting import wait_for

_TABLES = """
SELECT array_agg(oid::regclass::text ORDER BY relname) FROM pg_class
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int


def best(runs: Sequence[Run]) -> Run:
    """The least time, with the most memory."""
    return Run(min(run.seconds for run in runs), max(run.peak_bytes for run in runs))


def tables(source: Database) -> list[str]:
    return list(source.session.value(_TABLES))


@contextmanager
def fresh_copy(source: Database, target: Database, schema: str) -> Iterator[Session]:
    """A database made by `schema`. After the block its tables must equal the source's."""
    target.session.execute("CREATE DATABASE copy")
    with closing(Session(_copy_dsn(target))) as copy:
        copy.execute(schema)
        target.settle()
        yield copy
        for table in tables(source):
            digest = f"SELECT (count(*), sum(hashtext(t::text)))::text FROM {table} t"
            if copy.value(digest) != source.session.value(digest):
                raise BenchError(f"the copy of {table} differs from the source")
    target.session.execute("DROP DATABASE copy WITH (FORCE)")
    target.session.execute("SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin")


def run_command(name: str, source: Database, slot: str, target: Database, *flags: str) -> Run:
    """`walfeed NAME`, from its start to its exit."""
    places = ["-d", source.dsn, "-S", slot, "--target", _copy_dsn(target)]
    words = [os.environ["WALFEED_COMMAND"], name, *places, *flags]
    start = time.perf_counter()
    peak = 0
    # Linux shares the processors out by session, and each server process has its own.
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, start_new_session=True) as process:

        def has_ended() -> bool:
            nonlocal peak
            peak = max(peak, most_resident_bytes(process.pid))
            return process.poll() is not None

        try:
            wait_for(f"walfeed {name}", has_ended, interval=_POLL_SECONDS)
        finally:
            process.kill()
    if process.returncode:
        raise BenchError(f"walfeed {name} ended with status {process.returncode}")
    return Run(time.perf_counter() - start, peak)


def run_subscription(
    source: Database, slot: str, copy: Session, is_done: str, *, copy_data: bool
) -> float:
    """The seconds from when its worker has the slot until the query `is_done` holds."""
    copy.execute(
        f"CREATE SUBSCRIPTION {slot} CONNECTION %s PUBLICATION {PUBLICATION} "
        f"WITH (create_slot = false, copy_data = {copy_data})",
        source.dsn,
    )
    wait_for("the subscription to start", lambda: source.slot_reader(slot))
    start = time.perf_counter()
    wait_for("the subscription", lambda: copy.value(is_done), interval=_POLL_SECONDS)
    seconds = time.perf_counter() - start
    copy.execute(f"ALTER SUBSCRIPTION {slot} DISABLE")
    copy.execute(f"ALTER SUBSCRIPTION {slot} SET (slot_name = NONE)")
    copy.execute(f"DROP SUBSCRIPTION {slot}")
    return seconds


def _copy_dsn(target: Database) -> str:
    return f"{target.dsn} dbname=copy"
