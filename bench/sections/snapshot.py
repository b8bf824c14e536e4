"""The initial load: walfeed.snapshot beside to_json."""

import time

from bench import report
from bench.database import Database, start_database
from bench.errors import BenchError
from bench.options import Options
from bench.targets import at_least, print_targets

_LARGEST_TABLE = """
SELECT oid::regclass::text FROM pg_class
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
ORDER BY pg_table_size(oid) DESC LIMIT 1
"""


def has_extension(database: Database) -> bool:
    query = "SELECT count(*) FROM pg_available_extensions WHERE name = 'walfeed'"
    return bool(database.session.value(query))


def run(options: Options) -> None:
    lines = []
    targets = []
    for workload in options.workloads:
        # A snapshot is read by one process, so to_json gets no more.
        with start_database(max_parallel_workers_per_gather="0") as database:
            database.session.execute("CREATE EXTENSION walfeed")
            database.record_workload(workload)
            table = database.session.value(_LARGEST_TABLE)
            rows = database.session.value(f"SELECT count(*) FROM {table}")
            ours, theirs = _measure(database, table, rows, options.rounds)
        lines.append([table, f"{rows:,}", f"{ours:.3f}", f"{theirs:.3f}", f"{rows / ours:,.0f}"])
        targets.append(at_least(f"snapshot's speed over to_json's, {table}", theirs / ours, 1.0))
    report.heading("Snapshot")
    report.paragraph("The largest table of each workload, with the output summed on the server.")
    report.table(["table", "rows", "snapshot, s", "to_json, s", "snapshot, rows a second"], lines)
    print_targets(targets)


def _measure(database: Database, table: str, rows: int, rounds: int) -> tuple[float, float]:
    """The best seconds of walfeed.snapshot and of to_json."""
    snapshot = database.session.render("SELECT walfeed.snapshot('tables', %s) AS line", table)
    to_json = f"SELECT to_json(t)::text AS line FROM {table} t"
    delivered = database.session.value(
        f"""SELECT count(*) FROM ({snapshot}) lines WHERE starts_with(line, '{{"op":"read"')"""
    )
    if delivered != rows:
        raise BenchError(f"walfeed.snapshot delivered {delivered:,} rows of {table}, not {rows:,}")
    times = [(_seconds(database, snapshot), _seconds(database, to_json)) for _ in range(rounds)]
    return min(ours for ours, _ in times), min(theirs for _, theirs in times)


def _seconds(database: Database, query: str) -> float:
    start = time.perf_counter()
    database.session.value(f"SELECT sum(octet_length(line)) FROM ({query}) lines")
    return time.perf_counter() - start
