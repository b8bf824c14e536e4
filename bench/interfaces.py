"""One timed read of a recording, through either of the server's interfaces."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from bench import recvlogical
from bench.contenders import Contender
from bench.database import Database, Recording
from bench.errors import BenchError
from bench.formats import Format, TransactionFormat
from bench.processes import backend_cpu_time, seconds_to_run
from bench.session import Session

PEEK = "pg_logical_slot_peek_binary_changes(%s, %s, NULL, VARIADIC %s::text[])"


@dataclass(frozen=True)
class Run:
    seconds: float
    server_cpu_seconds: float
    bytes: int
    # Zero unless the recording measures it.
    spilled_bytes: int = 0


@dataclass(frozen=True)
class Interface:
    title: str
    # The last argument is the size of an output whose rows were counted already, if any. Counting
    # takes as long as the run, so the same log giving the same size again is not counted again.
    read: Callable[[Database, Recording, Contender, int | None], Run]
    is_replication: bool

    def serves(self, contender: Contender) -> bool:
        return self.is_replication or not contender.replication_only


def check_rows(recording: Recording, contender: Contender, delivered: int) -> None:
    expected = recording.rows if contender.sends_rows else 0
    if delivered != expected:
        raise BenchError(
            f"{contender.name} delivered {delivered:,} rows of {recording.slot}, not {expected:,}"
        )


def peek_arguments(
    slot: str, recording: Recording, contender: Contender
) -> tuple[str, str, list[str]]:
    return slot, recording.end_lsn, [text for pair in contender.options.items() for text in pair]


def _read_to_file(
    database: Database, recording: Recording, contender: Contender, counted_size: int | None
) -> Run:
    with (
        database.slot_copy(recording, contender) as slot,
        recvlogical.output_file(database) as output,
    ):
        command = recvlogical.command(database, slot, contender, output, recording.end_lsn)
        with backend_cpu_time(database.postmaster) as cpu:
            seconds = seconds_to_run(command, f"{contender.name} on {recording.slot}")
        size = output.stat().st_size
        spilled = database.spilled_bytes(slot) if recording.measures_spill else 0
        if size != counted_size:
            check_rows(recording, contender, contender.format.count_rows(output.read_bytes()))
    return Run(seconds, cpu.seconds, size, spilled)


def _read_through_sql(
    database: Database, recording: Recording, contender: Contender, counted_size: int | None
) -> Run:
    with database.slot_copy(recording, contender) as slot:
        arguments = peek_arguments(slot, recording, contender)
        run = _time_query(database, f"SELECT sum(octet_length(data)) FROM {PEEK}", arguments)
        # Before the rows are counted, which spills them again.
        if recording.measures_spill:
            run = replace(run, spilled_bytes=database.spilled_bytes(slot))
        if run.bytes != counted_size:
            # Awaited like a timed backend, so that its CPU time is not charged to the next run.
            with backend_cpu_time(database.postmaster), closing(database.connect()) as session:
                rows = _count_through_sql(session, contender.format, arguments)
            check_rows(recording, contender, rows)
    return run


def _count_through_sql(session: Session, format: Format, arguments: tuple[object, ...]) -> int:
    if isinstance(format, TransactionFormat):
        changes = "json_array_length(convert_from(data, 'UTF8')::json -> 'change')"
        return int(session.value(f"SELECT sum({changes}) FROM {PEEK}", *arguments) or 0)
    prefixes = list(format.row_prefixes)
    query = f"SELECT count(*) FROM {PEEK} WHERE substr(data, 1, %s) = ANY (%s)"
    return int(session.value(query, *arguments, len(prefixes[0]), prefixes))


def _time_query(database: Database, query: str, arguments: tuple[object, ...]) -> Run:
    # A new backend starts with cold caches, as a walsender does.
    with backend_cpu_time(database.postmaster) as cpu, closing(database.connect()) as session:
        start = time.perf_counter()
        size = session.value(query, *arguments)
        seconds = time.perf_counter() - start
    return Run(seconds, cpu.seconds, size or 0)


RECVLOGICAL = Interface("pg_recvlogical to a file", _read_to_file, is_replication=True)
SQL = Interface("pg_logical_slot_peek_binary_changes", _read_through_sql, is_replication=False)
INTERFACES = (RECVLOGICAL, SQL)
