"""What a granted reader's calls cost."""

import time
from contextlib import closing
from typing import NamedTuple

from bench import report
from bench.database import Database, start_database
from bench.errors import BenchError
from bench.options import Options
from bench.processes import peak_private_memory
from bench.session import Session
from bench.workloads import read_workloads

_GRANT = "SELECT walfeed.grant_reader(%s, 'analyst')"
_PEEK = "SELECT max(lsn) || ' ' || count(*) FROM walfeed.peek(%s, %s)"
_REREAD = """
SELECT (confirmed_flush_lsn - restart_lsn)::bigint FROM pg_replication_slots WHERE slot_name = %s
"""
_ALL = 2**31 - 1
_LIMITS = (1_000, 10_000, 100_000, _ALL)


class Peek(NamedTuple):
    reached: str
    events: int
    seconds: float
    memory: int


def run(options: Options) -> None:
    orders = read_workloads(options.scale)["orders"]
    lines: list[list[str]] = []

    def measure(case: str, slot: str, limit: int) -> Peek:
        peeks = (_peek(database, slot, limit) for _ in range(options.rounds))
        best = min(peeks, key=lambda each: each.seconds)
        reread = report.megabytes(database.session.value(_REREAD, slot))
        figures = [f"{best.events:,}", reread, f"{best.seconds * 1000:,.1f}"]
        lines.append([case, *figures, report.megabytes(best.memory)])
        return best

    with start_database() as database, closing(database.connect()) as holder:
        session = database.session
        session.execute(f"CREATE EXTENSION walfeed; CREATE ROLE analyst; {orders.schema}")
        session.execute(_GRANT, "behind")
        # An open transaction keeps restart_lsn at its first record.
        holder.execute("BEGIN; CREATE TABLE held ()")
        session.execute(orders.load)
        database.settle()
        for limit in _LIMITS:
            last = measure("all" if limit == _ALL else f"max_events {limit:,}", "behind", limit)
        if last.events < orders.rows:
            raise BenchError(f"peek gave {last.events:,} events for {orders.rows:,} rows")
        session.execute("SELECT walfeed.confirm('behind', %s)", last.reached)
        measure("nothing new, behind an open transaction", "behind", _ALL)
        holder.execute("ROLLBACK")
        session.execute(_GRANT, "level")
        measure("nothing new", "level", _ALL)

    report.heading("Granted readers")
    report.paragraph(
        f"`walfeed.peek` on a backlog of {orders.rows:,} orders, counted on the server. Each call "
        "is the second of its session. Memory is the backend's own at its peak."
    )
    report.table(["case", "events", "read again, MB", "ms", "memory, MB"], lines)


def _peek(database: Database, slot: str, limit: int) -> Peek:
    with closing(database.connect()) as session:
        session.execute("SET SESSION AUTHORIZATION analyst")
        _call(session, slot, 1)
        with peak_private_memory(session.value("SELECT pg_backend_pid()")) as memory:
            start = time.perf_counter()
            reached, events = _call(session, slot, limit)
            seconds = time.perf_counter() - start
    return Peek(reached, int(events), seconds, memory.bytes)


def _call(session: Session, slot: str, limit: int) -> list[str]:
    return str(session.value(_PEEK, slot, limit)).split()
